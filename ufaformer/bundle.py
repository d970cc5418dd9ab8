"""A bundle: one folder with everything needed to serve a model. Importing this loads no torch."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError
from tokenizers import Tokenizer

from ufaformer import releases
from ufaformer.errors import UfaformerError
from ufaformer.model.config import NetworkConfig
from ufaformer_schemas import Kind, ModelId

FileName = Literal["weights.safetensors", "tokenizer.json", "README.md"]
WEIGHTS: FileName = "weights.safetensors"
TOKENIZER: FileName = "tokenizer.json"
CARD: FileName = "README.md"
MANIFEST = "manifest.json"
STARTER = Path(__file__).parent / "starter"

Head = Literal[Kind, "faces", "words"]
Precision = Literal["fp32", "bf16", "int8"]


class Preprocessing(BaseModel, frozen=True, extra="forbid"):
    """How posts became tensors in training. Another resize would change the wavelet bands that the model learnt."""

    resize: Literal["bicubic-antialiased"] = "bicubic-antialiased"
    max_tokens: int = 50


class Calibration(BaseModel, frozen=True, extra="forbid"):
    """score = sigmoid(scale × logit + bias), and a post is flagged when its score reaches the threshold."""

    scale: float = Field(1.0, gt=0)
    bias: float = 0.0
    threshold: float = Field(0.5, ge=0, le=1)
    calibrated: bool = False
    note: str = ""
    histogram: list[float] = []  # the shares of the calibration data's scores in ten equal bins


class Tuning(BaseModel, frozen=True, extra="forbid"):
    """The fastest precision that `ufaformer tune` found to keep the scores on one kind of device."""

    device: str
    precision: Precision
    posts: int
    within_tolerance: float
    auc_change: float | None


class Manifest(BaseModel, frozen=True, extra="forbid"):
    format_version: Literal[1] = 1
    name: str
    network: NetworkConfig
    preprocessing: Preprocessing = Preprocessing()
    heads: list[Head]  # those that saw a positive label, besides the binary head
    languages: list[str] = ["en"]
    calibration: Calibration = Calibration()
    word_threshold: float = 0.5
    tuning: list[Tuning] = []
    metrics: dict[str, float | None] = {}  # on the validation data
    files: dict[FileName, str] = {}  # SHA-256 by name


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: str | Path) -> Self:
        """Open a bundle folder, a folder that `promote` manages, or "starter", and check that it is whole."""
        path = STARTER if model == "starter" else releases.resolve(str(model))
        try:
            manifest = Manifest.model_validate_json((path / MANIFEST).read_bytes())
            # The card is left out: people edit it.
            damaged = [name for name in (WEIGHTS, TOKENIZER) if _sha256(path / name) != manifest.files.get(name)]
        except OSError as error:
            raise UfaformerError(f"no bundle at {model}: cannot read {error.filename} ({error.strerror})") from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or MANIFEST
            raise UfaformerError(
                f"the bundle at {model} is damaged or from a newer release: {place}: {first['msg']}"
            ) from None
        if damaged:
            raise UfaformerError(f"the bundle at {model} is damaged or half copied: {damaged[0]} fails its checksum")
        return cls(path, manifest)

    @classmethod
    def create(cls, output: Path, manifest: Manifest, write: Callable[[Path], None]) -> Self:
        """Make a bundle of the weights, tokenizer and card that `write` puts in a folder. The manifest lands last."""
        require_unused(output)
        with _staging(output) as folder:
            write(folder)
            files = {name: _sha256(folder / name) for name in (WEIGHTS, TOKENIZER, CARD)}
            manifest = Manifest.model_validate(manifest.model_dump() | {"files": files})
            (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
            for name in (*files, MANIFEST):
                (folder / name).replace(output / name)
        return cls(output, manifest)

    def copy_to(self, output: Path, *, note: str, **changes: object) -> Self:
        """The same weights under a changed manifest, with a note added to the card."""

        def write(folder: Path) -> None:
            for name in (WEIGHTS, TOKENIZER):
                shutil.copyfile(self.path / name, folder / name)
            (folder / CARD).write_text(f"{self.card}\n{note}\n", encoding="utf-8")

        return self.create(output, self.manifest.model_copy(update=changes), write)

    @cached_property
    def id(self) -> ModelId:
        """Changes with anything that can change a report."""
        return ModelId(
            name=self.manifest.name, fingerprint=self._digest("heads", "languages", "calibration", "word_threshold")
        )

    @cached_property
    def weights_id(self) -> str:
        """Changes only with what can change the network's raw outputs, so a new threshold keeps the cache."""
        return self._digest()

    @property
    def card(self) -> str:
        path = self.path / CARD
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""

    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.path / TOKENIZER))

    def _digest(self, *fields: str) -> str:
        settings = self.manifest.model_dump_json(include={"network", "preprocessing", *fields})
        text = settings + self.manifest.files[WEIGHTS] + self.manifest.files[TOKENIZER]
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def require_unused(output: Path) -> None:
    """Commands that end by writing a bundle call this before their slow part."""
    if (output / MANIFEST).exists():
        raise UfaformerError(f"{output} already holds a bundle; choose another folder")
    for name in (WEIGHTS, TOKENIZER, CARD, releases.POINTER):
        if (output / name).exists():
            raise UfaformerError(f"{output} already holds a {name}; choose another folder")


@contextmanager
def _staging(output: Path) -> Iterator[Path]:
    try:
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output, prefix=".staging") as folder:
            yield Path(folder)
    except OSError as error:
        raise UfaformerError(f"cannot write a bundle to {output}: {error.strerror}") from None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
