"""Opens the data that a run's settings name."""

import re
from dataclasses import dataclass
from pathlib import Path

from ufaformer.bundle import Bundle
from ufaformer.errors import UfaformerError
from ufaformer_trainer.forge import Forge, ForgeSettings
from ufaformer_trainer.rehearsal import SHARE, Rehearsal
from ufaformer_trainer.settings import TrainSettings
from ufaformer_trainer.sources import LabelledFile, LabelledPost, Source


@dataclass(frozen=True)
class Data:
    sources: list[Source]
    weights: list[float]
    validation: list[LabelledPost]
    captioned: bool
    summary: list[str]  # a line for each file, for the model card

    @property
    def rows(self) -> int:
        return sum(map(len, self.sources))


def open_data(settings: TrainSettings, forging: ForgeSettings, parent: Bundle | None) -> Data:
    train, forge = [_weighted(text) for text in settings.train], [_weighted(text) for text in settings.forge]
    files = [LabelledFile(_split(path, "train")) for path, _ in train]
    forges = [Forge(path, forging) for path, _ in forge]
    held_out = settings.val or [path for path, _ in train if path.is_dir()]
    validation = [LabelledFile(_split(path, "val")) for path in held_out]

    sources: list[Source] = [*files, *forges]
    given = [weight for _, weight in train + forge]
    weights = [weight or 1.0 for weight in given] if any(given) else [float(len(source)) for source in sources]
    names = [_describe(file) for file in files] + [
        f"`{_short(path)}`: {len(source):,} pristine rows, forged afresh"
        for (path, _), source in zip(forge, forges, strict=True)
    ]
    rows = [row for file in files for row in file.rows]
    if not (parent or forges or any(row.label.verdict for row in rows)):
        raise UfaformerError("the training data holds no manipulated post; `--forge` makes some from pristine ones")
    if parent and rows:
        sources.append(
            Rehearsal([row for row in rows if not row.label.verdict] or rows, bool(parent.manifest.languages))
        )
        weights.append(sum(weights) * SHARE / (1 - SHARE))
        names.append("forgeries of those rows, labelled by the parent")
    summary = [
        f"Training, {weight / sum(weights):.0%} of draws: {name}" for name, weight in zip(names, weights, strict=True)
    ]
    summary += [f"Validation: {_describe(file)}" for file in validation]
    captioned = any((row.post.text or "").strip() for row in rows) or any(source.has_captions for source in forges)
    return Data(sources, weights, [row for file in validation for row in file.rows], captioned, summary)


def _weighted(text: str) -> tuple[Path, float | None]:
    match = re.fullmatch(r"(.+)=(\d*\.?\d+)", text)
    if match is None or Path(text).exists():
        return Path(text), None
    if not float(match[2]):
        raise UfaformerError(f"the weight of {match[1]} must be above 0")
    return Path(match[1]), float(match[2])


def _split(path: Path, split: str) -> Path:
    """A file itself, or one split of a folder that DGM4's authors or `forge` laid out."""
    if not path.is_dir():
        return path
    for name in (f"metadata/{split}.json", f"DGM4/metadata/{split}.json", f"{split}.jsonl"):
        if (path / name).exists():
            return path / name
    raise UfaformerError(f"{path} is a folder with neither metadata/{split}.json nor {split}.jsonl")


def _describe(file: LabelledFile) -> str:
    manipulated = sum(bool(row.label.verdict) for row in file.rows)
    return f"`{_short(file.path)}`: {len(file):,} rows, {manipulated:,} manipulated, {file.left_out:,} left out"


def _short(path: Path) -> str:
    """Cards are shared, so they hold no full path."""
    return "/".join(path.parts[-2:])
