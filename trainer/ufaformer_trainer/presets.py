"""The named starting points: a network's sizes, its pretrained backbones and how to train it."""

from dataclasses import dataclass, replace
from typing import Literal

from ufaformer.model.config import NetworkConfig, TextConfig

PresetName = Literal["base", "small", "tiny", "miniature"]


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's, and HAMMER's where the paper defers to it."""

    epochs: int = 50
    batch_size: int = 256
    micro_batch: int = 32
    warm_up_steps: int = 1000
    validations: int = 50
    image_rate: float = 2e-5
    text_rate: float = 2e-5
    new_rate: float = 2e-5  # for the layers that start untrained
    early_boost: float = 1.0  # multiplies the image rate in the first third of the ViT
    final_share: float = 0.05  # of each rate, at the end of the cosine
    weight_decay: float = 0.02
    box_weight: float = 0.1
    token_weight: float = 1.0
    dense: bool = False  # supervise every pyramid location inside a face, and the decoder's attention to them
    trim: float = 0.0  # the most that augmentation cuts from each edge
    contrast_weight: float = 0.0  # stands in for the image-text pretraining that the backbones lack
    parent_share: float = 0.0  # of the weights that are validated and kept


@dataclass(frozen=True)
class Preset:
    network: NetworkConfig
    recipe: Recipe
    image_encoder: str | None = None
    text_encoder: str | None = None


# For runs of thousands of steps rather than the paper's forty thousand.
SHORT = Recipe(
    epochs=10,
    batch_size=16,
    micro_batch=8,
    warm_up_steps=60,
    validations=4,
    image_rate=2e-4,
    text_rate=7e-5,
    new_rate=6e-4,
    final_share=0.02,
    box_weight=1.0,
    token_weight=20.0,
    dense=True,
    contrast_weight=1.0,
)
# A new forging tool differs most in its fine traces, which the first layers see.
REFRESH = replace(
    SHORT, image_rate=2e-5, early_boost=10, text_rate=1e-5, new_rate=5e-5, warm_up_steps=20, trim=0.12, parent_share=0.3
)

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MINILM_SHAPE = TextConfig(vocabulary=30522, width=384, depth=6, heads=12)

PRESETS: dict[PresetName, Preset] = {
    "base": Preset(
        NetworkConfig(pixel_mean=(0.485, 0.456, 0.406), pixel_std=(0.229, 0.224, 0.225)),
        Recipe(),
        "timm/deit_base_patch16_224.fb_in1k",
        "google-bert/bert-base-uncased",
    ),
    "small": Preset(
        NetworkConfig(width=384, heads=6, text=_MINILM_SHAPE, decoder_depth=3),
        replace(SHORT, image_rate=1e-4, new_rate=3e-4),
        "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
        _MINILM,
    ),
    "tiny": Preset(
        NetworkConfig(width=192, heads=3, text=_MINILM_SHAPE, frequency_depth=2, decoder_depth=2),
        SHORT,
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        _MINILM,
    ),
    # For tests: it downloads nothing and reads text letter by letter.
    "miniature": Preset(
        NetworkConfig(
            width=32,
            heads=2,
            image_size=32,
            patch_size=8,
            image_depth=1,
            text=TextConfig(vocabulary=256, width=16, depth=1, heads=2, positions=64),
            frequency_depth=2,
            decoder_depth=1,
        ),
        replace(SHORT, batch_size=8, micro_batch=4, warm_up_steps=10, image_rate=3e-3, text_rate=3e-3, new_rate=3e-3),
    ),
}
