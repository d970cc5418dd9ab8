"""The paper's augmentation: a flip, then up to two of auto-contrast, equalise, brightness and sharpness.

A refresh also trims the edges, or its few pictures would be learnt by heart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from ufaformer_schemas import Box

_EFFECTS: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, _: ImageOps.autocontrast(image),
    lambda image, _: ImageOps.equalize(image),
    lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor),
)


@dataclass(frozen=True)
class Augmentation:
    """Chosen once for a draw, so that a forgery and its pristine twin get the same."""

    flip: bool
    effects: tuple[tuple[int, float], ...]
    frame: Box = (0, 0, 1, 1)  # the part that is kept, in fractions

    @classmethod
    def choose(cls, rng: np.random.Generator, *, effects: bool, trim: float) -> Self:
        picks = [
            int(effect) for effect in rng.choice(len(_EFFECTS), 2, replace=False) if effects and rng.random() < 0.4
        ]
        flip, chosen = rng.random() < 0.5, tuple((effect, rng.uniform(0.6, 1.4)) for effect in picks)
        left, top, right, bottom = rng.uniform(0, trim, 4).tolist()
        return cls(flip, chosen, (left, top, 1 - right, 1 - bottom))

    def image(self, image: Image.Image) -> Image.Image:
        image = image.crop(tuple(np.multiply(self.frame, image.size * 2).round()))
        for effect, factor in self.effects:
            image = _EFFECTS[effect](image, factor)
        return ImageOps.mirror(image) if self.flip else image

    def box_cxcywh(self, box: Box, size: tuple[int, int]) -> Box:
        """A box in pixels to its place on the augmented image, in fractions."""
        corner, far = np.reshape(self.frame, (2, 2))
        x1, y1, x2, y2 = ((np.reshape(box, (2, 2)) / size - corner) / (far - corner)).clip(0, 1).ravel().tolist()
        return (1 - (x1 + x2) / 2 if self.flip else (x1 + x2) / 2), (y1 + y2) / 2, x2 - x1, y2 - y1
