"""The training loop: steps, validation, checkpoints and curves, on one process or many."""

import copy
import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import structlog
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, send_to_device
from rich.console import Console
from rich.progress import Progress, TextColumn
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from ufaformer.errors import UfaformerError
from ufaformer.model.network import Network
from ufaformer_trainer import checkpoint
from ufaformer_trainer.batch import HEADS, Batch, positives
from ufaformer_trainer.checkpoint import State
from ufaformer_trainer.dataset import Steps
from ufaformer_trainer.losses import Objective
from ufaformer_trainer.presets import Recipe
from ufaformer_trainer.schedule import Schedule
from ufaformer_trainer.validation import merit

log = structlog.get_logger()

LOG_SECONDS = 30
MAX_VALIDATING_SHARE = 0.1  # of a time budget


@dataclass
class Loop:
    accelerator: Accelerator
    objective: Objective
    steps: Steps
    schedule: Schedule
    validate: Callable[[Network], dict[str, float | None]]
    output: Path
    checkpoint_seconds: float

    def run(self, identity: dict[str, str]) -> State:
        """Train to the end of the schedule. The main process's network is left with the best weights."""
        network, main = self.objective.network, self.accelerator.is_main_process
        model = self.accelerator.prepare_model(self.objective.train())
        optimizer = _optimizer(network, self.objective.recipe)
        state = checkpoint.resume(self.output, identity, network, optimizer)
        state.positives = state.positives or [False] * (len(HEADS) + 1)
        if state.step:
            log.info("resuming", step=state.step)
        with _Display(self.output, state.step) if main else nullcontext() as display:
            saved = time.monotonic()
            began = saved - state.seconds
            batches = self._batches(state.step)
            while (progress := self._progress(state)) < 1 or not state.step:
                share = self.schedule.rate_share(state.step, progress)
                losses = self._step(model, optimizer, next(batches), share, state)
                if display:
                    display.step(state.step, progress, losses)
                    if self._validation_due(state):
                        display.validation(state.step, self._keep_if_best(state))
                state.seconds = time.monotonic() - began
                if main and time.monotonic() - saved >= self.checkpoint_seconds:
                    checkpoint.save(self.output, state, network, optimizer)
                    saved = time.monotonic()
            if display:
                display.validation(state.step, self._keep_if_best(state))
                network.load_state_dict(state.best_weights)
        return state

    def _batches(self, first: int) -> Iterator[list[Batch]]:
        # On a CPU the cores are better spent on the network.
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        workers = 0 if self.accelerator.device.type == "cpu" else min(8, cores)
        return iter(
            DataLoader(self.steps, None, sampler=itertools.count(first), num_workers=workers, pin_memory=workers > 0)
        )

    def _progress(self, state: State) -> float:
        # The last validation and the calibration need time too. Every process follows the main one's clock.
        reserved = 2 * state.validating_seconds / max(state.validations, 1)
        progress = self.schedule.progress(state.step, state.seconds + reserved)
        return float(broadcast(torch.tensor([progress], dtype=torch.float64, device=self.accelerator.device)))

    def _step(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, batches: list[Batch], rate_share: float, state: State
    ) -> dict[str, float]:
        accelerator, totals = self.accelerator, Counter[str]()
        scale = accelerator.num_processes / self.steps.batch_size  # processes average their gradients
        for batch in batches:
            with nullcontext() if batch is batches[-1] else accelerator.no_sync(model):
                losses = model(send_to_device(batch, accelerator.device))
                accelerator.backward(sum(losses.values()) * scale)
            totals.update({name: loss.item() * scale for name, loss in losses.items()})
        if not nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            raise UfaformerError(f"training diverged at step {state.step}; start again with a lower --rate-scale")
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * rate_share
        optimizer.step()
        optimizer.zero_grad()
        seen = torch.tensor([state.positives, *map(positives, batches)], device=accelerator.device).sum(0)
        state.positives = (accelerator.reduce(seen, "sum") > 0).tolist()
        state.step += 1
        return dict(totals)

    def _validation_due(self, state: State) -> bool:
        progress = self.schedule.progress(state.step, state.seconds)
        affordable = state.validating_seconds < MAX_VALIDATING_SHARE * self.schedule.seconds
        return affordable and (state.validations + 1) / self.schedule.validations <= progress < 0.95

    def _keep_if_best(self, state: State) -> dict[str, float | None]:
        began = time.monotonic()
        candidate = self._candidate()
        metrics = self.validate(candidate)
        if merit(metrics) >= state.best_merit:
            state.best_merit, state.best_step = merit(metrics), state.step
            state.best_weights = {name: value.cpu() for name, value in candidate.state_dict().items()}
        state.validations += 1
        state.validating_seconds += time.monotonic() - began
        return metrics

    @torch.no_grad()
    def _candidate(self) -> Network:
        """A copy of the network. In a refresh it lies part of the way back to the parent, and so forgets less."""
        candidate, parent = copy.deepcopy(self.objective.network), self.objective.parent
        if parent:
            for new, old in zip(candidate.parameters(), parent.parameters(), strict=True):
                new.lerp_(old, self.objective.recipe.parent_share)
        return candidate


def _optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
    vit = network.vit
    early = {*vit.patch_embed.parameters(), *vit.blocks[: len(vit.blocks) // 3].parameters()}
    for name, parameter in network.named_parameters():
        rate = (
            recipe.image_rate if name.startswith("vit.") else recipe.text_rate if ".bert." in name else recipe.new_rate
        )
        rate *= recipe.early_boost if parameter in early else 1
        groups.setdefault((rate, parameter.ndim > 1), []).append(parameter)
    settings = [
        {"params": parameters, "peak": rate, "weight_decay": recipe.weight_decay * decays}
        for (rate, decays), parameters in groups.items()
    ]
    return torch.optim.AdamW(settings, fused=True)


class _Display:
    """A progress bar on a terminal, a log line now and then elsewhere, and TensorBoard curves."""

    def __init__(self, output: Path, first_step: int) -> None:
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), TextColumn("{task.fields[detail]}"))
        self.bar = Progress(*columns, console=console, disable=not console.is_terminal)
        self.task = self.bar.add_task("training", total=1.0, detail="")
        self.curves = SummaryWriter(str(output / "tensorboard"), purge_step=first_step + 1)
        self.logged, self.recent, self.count = time.monotonic(), Counter[str](), 0

    def __enter__(self) -> "_Display":
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()
        self.curves.close()

    def step(self, step: int, progress: float, losses: dict[str, float]) -> None:
        self.bar.update(self.task, completed=progress, detail=f"step {step}, loss {sum(losses.values()):.3f}")
        for name, loss in losses.items():
            self.curves.add_scalar(f"loss/{name}", loss, step)
        self.recent.update(losses)
        self.count += 1
        if self.bar.disable and time.monotonic() - self.logged > LOG_SECONDS:
            left = self.bar.tasks[0].time_remaining
            means = {name: round(total / self.count, 3) for name, total in self.recent.items()}
            log.info("training", step=step, progress=round(progress, 3), seconds_left=left, **means)
            self.logged, self.recent, self.count = time.monotonic(), Counter[str](), 0

    def validation(self, step: int, metrics: dict[str, float | None]) -> None:
        known = {name: round(figure, 4) for name, figure in metrics.items() if figure is not None}
        for name, figure in known.items():
            self.curves.add_scalar(f"validation/{name}", figure, step)
        log.info("validated", step=step, **known)
