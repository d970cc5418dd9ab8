"""Forged examples on disk, in DGM4's format."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich.console import Console
from rich.progress import track

from ufaformer.errors import UfaformerError
from ufaformer_trainer.example import Example
from ufaformer_trainer.forge.forge import Forge
from ufaformer_trainer.forge.settings import ForgeSettings
from ufaformer_trainer.forge.sources import Source, read_sources

SPLITS = ("train", "val")


def export(
    photos: Path, output: Path, settings: ForgeSettings, *, count: int | None, val_share: float, seed: int
) -> dict[str, Counter[str]]:
    """Writes train.jsonl, val.jsonl and their images, all or nothing. Returns each split's rows by class."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UfaformerError(f"{output} already exists and is not an empty folder: choose another --output.")
    parts = split(read_sources(photos), val_share, seed)
    draws = [len(part) for part in parts]
    if count is not None:
        held_out = min(max(round(count * val_share), 1), count - 1)
        draws = [count - held_out, held_out]
    output.mkdir(parents=True, exist_ok=True)
    tallies = {}
    with TemporaryDirectory(dir=output, prefix=".partial-") as scratch:
        for number, (name, part, total) in enumerate(zip(SPLITS, parts, draws, strict=True)):
            # Each split has a forge of its own, so that no donor face or caption crosses over.
            drawn = _draws(Forge(part, settings), total, (seed, number))
            console = Console(stderr=True)
            shown = track(drawn, f"Forging {name}", total, console=console, disable=not console.is_terminal)
            tallies[name] = write_rows(shown, Path(scratch), name)
        if not tallies["train"].keys() - {"orig"}:
            raise UfaformerError(
                f"Nothing in {photos} could be forged as {' or '.join(settings.kinds)}: face edits need faces, "
                "text swaps need several captioned photos, and sentiment flips need English captions."
            )
        for path in sorted(Path(scratch).iterdir()):
            path.rename(output / path.name)
    return tallies


def split(sources: Sequence[Source], val_share: float, seed: int) -> tuple[list[Source], list[Source]]:
    """Training and validation sources, with no person, photo or lone caption in both."""
    groups = list(dict.fromkeys(source.group for source in sources))
    if len(groups) < len(SPLITS):
        raise UfaformerError("Forging needs at least two photos, people or captions: one to train on, one to validate.")
    size = min(max(round(len(groups) * val_share), 1), len(groups) - 1)
    held_out = {groups[at] for at in np.random.default_rng(seed).choice(len(groups), size, replace=False)}
    return [s for s in sources if s.group not in held_out], [s for s in sources if s.group in held_out]


def write_rows(draws: Iterable[Sequence[Example]], folder: Path, name: str) -> Counter[str]:
    """Writes NAME.jsonl, and each image once under images/."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    tally: Counter[str] = Counter()
    with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as file:
        for number, examples in enumerate(draws):
            paths: dict[int, str] = {}
            for variant, example in enumerate(examples):
                row: dict[str, object] = {"id": f"{name}-{number}-{variant}", "text": example.text}
                if example.image is not None:
                    if id(example.image) not in paths:
                        paths[id(example.image)] = path = f"images/{row['id']}.jpg"
                        example.image.save(folder / path, quality=95)
                    row["image"] = paths[id(example.image)]
                file.write(json.dumps(row | example.label.model_dump(exclude_none=True)) + "\n")
                tally[str(example.label.fake_cls)] += 1
    return tally


def _draws(forge: Forge, total: int, seed: tuple[int, int]) -> Iterator[list[Example]]:
    order = np.random.default_rng(seed).permutation(len(forge))
    for number in range(total):
        yield forge.draw(int(order[number % len(forge)]), np.random.default_rng((*seed, number + 1)))
