"""Write the JSON Schemas: `python -m ufaformer_schemas [FOLDER]`, by default into schemas/json."""

import json
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ufaformer_schemas import Label, Post, Report

# Input is described as it is accepted, and output as it is written.
_MODELS: dict[type[BaseModel], Literal["validation", "serialization"]] = {
    Post: "validation",
    Label: "validation",
    Report: "serialization",
}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for model, mode in _MODELS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema(mode=mode)}
        path = folder / f"{model.__name__.lower()}.schema.json"
        path.write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1] if len(sys.argv) > 1 else "schemas/json"))
