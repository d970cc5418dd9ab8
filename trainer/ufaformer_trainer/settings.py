"""What a user can choose about a training run."""

from pathlib import Path
from typing import Annotated, Literal, Self

from cyclopts import Parameter
from pydantic import BaseModel, PositiveFloat, PositiveInt, model_validator

from ufaformer_trainer.presets import PresetName


class TrainSettings(BaseModel, frozen=True, extra="forbid"):
    output: Path
    """The folder for the bundle. An interrupted run leaves a checkpoint there, and the same command resumes it."""

    train: list[str] = []
    """A labelled file, or the released DGM4 folder. Repeat it to mix files; FILE=3 gives one a weight."""

    forge: list[str] = []
    """Pristine posts or photos to forge afresh at every step. Repeats and weights are as for --train."""

    val: list[Path] = []
    """A labelled file that chooses the checkpoint and sets the threshold. May be repeated."""

    preset: PresetName | None = None
    """The network to train from pretrained backbones."""

    text_encoder: str | None = None
    """A BERT to use in place of the preset's, from the hub or a folder: a larger one, or one for other languages."""

    parent: Annotated[str | None, Parameter(name="--from")] = None
    """A bundle to refresh, in place of a preset."""

    max_steps: PositiveInt | None = None
    """Fit the schedule to this many steps, instead of the preset's epochs."""

    minutes: PositiveFloat | None = None
    """Fit the schedule to this much time."""

    batch_size: PositiveInt | None = None
    """Rows for each step, over all processes."""

    micro_batch: PositiveInt | None = None
    """Rows that a process computes at once. Lower it to save memory: gradients accumulate."""

    rate_scale: PositiveFloat = 1.0
    """Multiplies the recipe's learning rates."""

    seed: int = 0
    """Decides the starting weights and every batch."""

    device: Literal["auto", "cpu"] = "auto"
    """`auto` trains on a GPU when there is one."""

    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is mixed bf16 where the hardware has it."""

    checkpoint_seconds: float = 300
    """Time between checkpoints."""

    name: str | None = None
    """The bundle's name in reports. By default, that of its folder."""

    languages: Annotated[list[str], Parameter(consume_multiple=True)] = []
    """Languages besides English, such as `de`, whose captions the data teaches. Others are left unread."""

    terms: Path | None = None
    """A Markdown file with the credit, terms and limits of the data, for the model card."""

    compact: bool = False
    """Store the weights in 8 bits, at a quarter of the size."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.preset is None) == (self.parent is None):
            raise ValueError("give either --preset or --from")
        if self.text_encoder and self.parent:
            raise ValueError("--text-encoder goes with --preset: a refresh keeps its parent's")
        if not self.train and not self.forge:
            raise ValueError("give --train, --forge or both")
        return self
