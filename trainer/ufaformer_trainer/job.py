"""One run of `ufaformer train`, from settings to a bundle."""

import copy
import math
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import structlog
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from tokenizers import Tokenizer

from ufaformer.bundle import CARD, TOKENIZER, WEIGHTS, Bundle, Manifest, require_unused
from ufaformer.engines.choice import choose_device, has_bf16
from ufaformer.engines.eager import EagerEngine
from ufaformer.errors import UfaformerError
from ufaformer.model.network import Network
from ufaformer.runner import Runner
from ufaformer.text import CaptionReader
from ufaformer.weights import load_network, read_weights, save_weights
from ufaformer_trainer import checkpoint, validation
from ufaformer_trainer.backbones import pretrained, with_text_encoder
from ufaformer_trainer.batch import HEADS, Collator
from ufaformer_trainer.card import write_card
from ufaformer_trainer.data import Data, open_data
from ufaformer_trainer.dataset import Mixture, Steps
from ufaformer_trainer.forge import ForgeSettings
from ufaformer_trainer.loop import Loop
from ufaformer_trainer.losses import Objective
from ufaformer_trainer.presets import PRESETS, REFRESH, Recipe
from ufaformer_trainer.schedule import Schedule
from ufaformer_trainer.settings import TrainSettings

log = structlog.get_logger()


def run(settings: TrainSettings, forging: ForgeSettings) -> Bundle | None:
    """Train, and return the bundle on the main process."""
    require_unused(settings.output)
    terms = settings.terms.read_text(encoding="utf-8-sig", errors="replace") if settings.terms else None
    parent = Bundle.open(settings.parent) if settings.parent else None
    data = open_data(settings, forging, parent)
    accelerator = _accelerator(settings)
    recipe = _recipe(settings, accelerator.num_processes)
    torch.manual_seed(settings.seed)
    with accelerator.local_main_process_first():
        network, tokenizer, manifest = _starting_point(settings, parent, data)
    for module in network.vit.modules():
        if hasattr(module, "fused_attn"):
            module.fused_attn = accelerator.device.type != "cpu"  # its backward pass is slow on a CPU
    reader = CaptionReader(tokenizer, manifest.preprocessing.max_tokens, manifest.languages)

    def score(network: Network) -> list[validation.Scored]:
        served = copy.deepcopy(network).to(torch.bfloat16 if accelerator.mixed_precision == "bf16" else torch.float32)
        return validation.score(Runner(EagerEngine(served.eval())), reader, manifest, data.validation)

    settings.output.mkdir(parents=True, exist_ok=True)
    mixture, collator = (
        Mixture(data.sources, data.weights, settings.seed, recipe.trim),
        Collator(reader, network.config.image_size),
    )
    every_head = manifest.model_copy(update={"heads": list(HEADS)})
    state = Loop(
        accelerator,
        Objective(network, recipe, load_network(parent) if parent else None),
        Steps(
            mixture,
            collator,
            recipe.batch_size,
            recipe.micro_batch,
            accelerator.process_index,
            accelerator.num_processes,
        ),
        _schedule(settings, recipe, data),
        lambda candidate: validation.calibrated(every_head, score(candidate), None).metrics,
        settings.output,
        settings.checkpoint_seconds,
    ).run(_identity(settings, forging, data))
    accelerator.end_training()
    if not accelerator.is_main_process:
        return None

    *learnt, saw_manipulation = state.positives
    if not saw_manipulation and not parent:
        raise UfaformerError("training saw no manipulated post; `--forge` makes some from pristine ones")
    heads = [head for head, seen in zip(HEADS, learnt, strict=True) if seen or head in manifest.heads]
    if settings.compact:
        _round_to_8_bits(network)
    manifest = validation.calibrated(
        manifest.model_copy(update={"heads": heads}), score(network), parent.manifest.calibration if parent else None
    )
    start = f"bundle {parent.id.name} ({parent.id.fingerprint})" if parent else f"the `{settings.preset}` preset"
    if settings.text_encoder:
        folder = Path(settings.text_encoder)  # cards are shared, so they hold no full path
        start += f" around `{folder.resolve().name if folder.is_dir() else settings.text_encoder}`"
    origin = (
        f"Trained from {start} for {state.step:,} steps of {recipe.batch_size} rows "
        f"in {state.seconds / 60:.1f} minutes, with seed {settings.seed}. "
        f"These are the weights of step {state.best_step:,}"
        + (f", moved {recipe.parent_share:.0%} of the way back to the parent's." if parent else ".")
    )

    def write(folder: Path) -> None:
        save_weights(network, folder / WEIGHTS, compact=settings.compact)
        tokenizer.save(str(folder / TOKENIZER), pretty=False)
        (folder / CARD).write_text(write_card(manifest, origin, data.summary, terms, parent), encoding="utf-8")

    bundle = Bundle.create(settings.output, manifest, write)
    checkpoint.remove(settings.output)
    log.info("bundle written", output=str(settings.output), threshold=manifest.calibration.note)
    return bundle


def _accelerator(settings: TrainSettings) -> Accelerator:
    device = choose_device(settings.device)
    mixed = has_bf16(device) if settings.precision == "auto" else settings.precision == "bf16"
    handlers = [
        DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False),  # labels may be partial
        InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=2)),
    ]
    return Accelerator(cpu=device.type == "cpu", mixed_precision="bf16" if mixed else "no", kwargs_handlers=handlers)


def _recipe(settings: TrainSettings, processes: int) -> Recipe:
    recipe = PRESETS[settings.preset].recipe if settings.preset else REFRESH
    recipe = replace(
        recipe,
        batch_size=settings.batch_size or recipe.batch_size,
        micro_batch=settings.micro_batch or recipe.micro_batch,
        image_rate=recipe.image_rate * settings.rate_scale,
        text_rate=recipe.text_rate * settings.rate_scale,
        new_rate=recipe.new_rate * settings.rate_scale,
    )
    if recipe.batch_size < processes:
        raise UfaformerError(f"{processes} processes need a --batch-size of at least {processes}")
    return recipe


def _starting_point(settings: TrainSettings, parent: Bundle | None, data: Data) -> tuple[Network, Tokenizer, Manifest]:
    name = settings.name or settings.output.resolve().name
    languages = (parent and parent.manifest.languages) or (["en"] if data.captioned else [])
    languages = sorted({*languages, *settings.languages})
    if parent:
        # What was tuned for the parent's weights says nothing about these.
        manifest = parent.manifest.model_copy(update={"name": name, "languages": languages, "tuning": []})
        return load_network(parent), parent.tokenizer(), manifest
    assert settings.preset
    preset = PRESETS[settings.preset]
    network, tokenizer = pretrained(
        with_text_encoder(preset, settings.text_encoder) if settings.text_encoder else preset
    )
    return network, tokenizer, Manifest(name=name, network=network.config, heads=[], languages=languages)


def _schedule(settings: TrainSettings, recipe: Recipe, data: Data) -> Schedule:
    by_epochs = math.inf if settings.minutes else math.ceil(recipe.epochs * data.rows / recipe.batch_size)
    return Schedule(recipe, settings.max_steps or by_epochs, 60 * (settings.minutes or math.inf))


def _identity(settings: TrainSettings, forging: ForgeSettings, data: Data) -> dict[str, str]:
    deciding = settings.model_dump(
        include={"preset", "text_encoder", "parent", "max_steps", "minutes", "batch_size", "rate_scale", "seed"}
    )
    return {name: str(value) for name, value in (deciding | {"kinds": forging.kinds, "data set": data.summary}).items()}


def _round_to_8_bits(network: Network) -> None:
    """So that the threshold and figures belong to the weights as stored."""
    with tempfile.TemporaryDirectory() as folder:
        save_weights(network, Path(folder) / WEIGHTS, compact=True)
        read_weights(network, Path(folder) / WEIGHTS)
