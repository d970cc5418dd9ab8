"""The state of an unfinished run, written atomically so that a kill at any moment can be resumed."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import Tensor, nn

from ufaformer.errors import UfaformerError

FORMAT_VERSION = 1
NAME = "checkpoint.pt"


@dataclass
class State:
    run: dict[str, str]  # the settings and data that decide the result
    step: int = 0
    seconds: float = 0.0
    validating_seconds: float = 0.0
    validations: int = 0
    positives: list[bool] = field(default_factory=list)
    best_merit: float = -1.0
    best_step: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def save(folder: Path, state: State, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    contents = {"network": network.state_dict(), "optimizer": optimizer.state_dict(), "state": vars(state)}
    partial = folder / f"{NAME}.partial"
    with partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION} | contents, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(folder / NAME)


def resume(folder: Path, run: dict[str, str], network: nn.Module, optimizer: torch.optim.Optimizer) -> State:
    """Load the folder's checkpoint into the network and optimiser, or start afresh if there is none."""
    path = folder / NAME
    if not path.exists():
        return State(run)
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, UnpicklingError):
        raise UfaformerError(f"{path} is damaged; delete it to start again") from None
    if contents.get("format_version") != FORMAT_VERSION:
        raise UfaformerError(f"{path} is from a newer release")
    state = State(**contents["state"])
    if changed := [name for name in run if run[name] != state.run.get(name)]:
        raise UfaformerError(f"{path} is from a run with a different {changed[0]}; repeat that command, or delete it")
    network.load_state_dict(contents["network"])
    optimizer.load_state_dict(contents["optimizer"])
    return state


def remove(folder: Path) -> None:
    for path in folder.glob(f"{NAME}*"):
        path.unlink()
