"""`ufaformer forge`"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from ufaformer_trainer.forge import ForgeSettings
from ufaformer_trainer.forge.export import export


def forge(
    photos: Path,
    /,
    *,
    output: Path,
    count: Annotated[int | None, Parameter(validator=validators.Number(gte=2))] = None,
    val_share: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.1,
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    settings: Annotated[ForgeSettings | None, Parameter(name="*")] = None,
) -> None:
    """Make labelled manipulations from pristine posts, ready for `ufaformer train`.

    Args:
        photos: A file of pristine posts, or a folder of photos.
        output: A new folder for train.jsonl, val.jsonl and their images.
        count: How many posts to draw; each gives a pristine row and its forgeries. By default, every post once.
        val_share: The share of photos or people to keep for validation.
        seed: The same seed and posts give the same files.
    """
    tallies = export(photos, output, settings or ForgeSettings(), count=count, val_share=val_share, seed=seed)
    for name, tally in tallies.items():
        classes = ", ".join(f"{rows} {fake_cls}" for fake_cls, rows in tally.most_common())
        print(f"{output / name}.jsonl: {tally.total()} rows ({classes})")
