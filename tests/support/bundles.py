"""Untrained bundles that claim every head."""

from ufaformer.bundle import CARD, TOKENIZER, WEIGHTS, Bundle, Manifest
from ufaformer_schemas import KINDS


def make_bundle(folder, seed=0, preset="miniature", **changes):
    import torch

    from ufaformer.weights import save_weights
    from ufaformer_trainer.backbones import pretrained
    from ufaformer_trainer.presets import PRESETS

    torch.manual_seed(seed)
    network, tokenizer = pretrained(PRESETS[preset])

    def write(staging):
        save_weights(network, staging / WEIGHTS)
        tokenizer.save(str(staging / TOKENIZER))
        (staging / CARD).write_text("Untrained weights.\n")

    fields = {"name": preset, "network": network.config, "heads": [*KINDS, "faces", "words"]}
    return Bundle.create(folder, Manifest(**fields | changes), write).path
