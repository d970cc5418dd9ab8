"""What a user can choose about the forge."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from pydantic import BaseModel, Field

from ufaformer_schemas import KINDS, Kind


class ForgeSettings(BaseModel, frozen=True, extra="forbid"):
    kinds: Annotated[tuple[Kind, ...], Parameter(consume_multiple=True)] = Field(KINDS, min_length=1)
    """The manipulations to make."""

    face_detector: Path | None = None
    """YuNet's ONNX file, or a folder that holds it. By default it is downloaded from the Hugging Face hub."""
