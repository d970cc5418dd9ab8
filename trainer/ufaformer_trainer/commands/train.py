"""`ufaformer train`."""

from typing import Annotated

from cyclopts import Parameter

from ufaformer_trainer.forge.settings import ForgeSettings
from ufaformer_trainer.settings import TrainSettings


def train(
    *,
    settings: Annotated[TrainSettings, Parameter(name="*")],
    forging: Annotated[ForgeSettings | None, Parameter(name="*")] = None,
) -> None:
    """Produce or refresh a bundle, and print its figures on the validation data."""
    from ufaformer_trainer.job import run

    if bundle := run(settings, forging or ForgeSettings()):
        print(bundle.manifest.model_dump_json(include={"name", "heads", "calibration", "metrics"}))
