"""What cameras, editors and networks do to every photo, pristine or forged.

Each function draws the same numbers whatever the pixels are, so one seed treats twins alike. Images are uint8.
"""

import cv2
import numpy as np
from numpy.random import Generator

from ufaformer_trainer.forge.blend import blur
from ufaformer_trainer.forge.faces import Array


def to_bytes(image: Array) -> Array:
    return cv2.convertScaleAbs(np.maximum(image, 0))


def jpeg(image: Array, quality: int) -> Array:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def resample(image: Array, factor: float) -> Array:
    height, width = image.shape[:2]
    size = (max(1, round(width / factor)), max(1, round(height / factor)))
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_CUBIC)


def sharpen(image: Array, sigma: float, amount: float) -> Array:
    return cv2.addWeighted(image, 1 + amount, blur(image, sigma), -amount, 0)


def grain(image: Array, strength: float, rng: Generator) -> Array:
    """Zero-mean noise, fine or coarse, grey or coloured."""
    height, width = image.shape[:2]
    coarseness, channels = rng.uniform(1, 2), int(rng.choice([1, 1, 3]))
    seeds = rng.standard_normal((int(height / coarseness) + 1, int(width / coarseness) + 1, channels), np.float32)
    noise = cv2.resize(seeds * np.float32(strength), (width, height), interpolation=cv2.INTER_CUBIC)
    return noise if channels == 3 else cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)


def age(image: Array, rng: Generator) -> Array:
    """The photo's life before the edit. A pasted face does not share it, and may be the cleaner of the two."""
    if rng.random() < 0.2:
        image = to_bytes(image + grain(image, rng.uniform(2, 7), rng))
    if rng.random() < 0.3:
        image = blur(image, rng.uniform(0.6, 1.8)) if rng.random() < 0.5 else resample(image, rng.uniform(1.3, 3))
    if rng.random() < 0.2:
        image = jpeg(image, int(rng.integers(30, 90)))
    return image


def publish(image: Array, rng: Generator, *, keep_colours: bool) -> Array:
    """The photo's life after the edit. `keep_colours` is for photos whose caption may name them."""
    gains = rng.uniform(0.8, 1.15) * np.exp(rng.normal(0, 0.02 if keep_colours else 0.05, 3))
    curve = (np.arange(256)[:, None] / 255) ** np.exp(rng.normal(0, 0.18)) * 255 * gains + rng.uniform(-8, 12)
    image = cv2.LUT(image, curve.clip(0, 255).astype(np.uint8)[None])
    saturation = 0.0 if rng.random() < 0.05 and not keep_colours else rng.uniform(0.75, 1.25)
    image = cv2.transform(image, saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114]))
    focus = rng.random()
    if focus < 0.12:
        image = resample(image, rng.uniform(1.2, 2.2))
    elif focus < 0.42:  # or crisp pristine photos would look generated
        image = sharpen(image, rng.uniform(0.7, 1.5), rng.uniform(0.3, 1.5))
    if rng.random() < 0.12:
        image = to_bytes(image + grain(image, rng.uniform(1, 5), rng))
    return jpeg(image, int(rng.integers(55, 96))) if rng.random() < 0.85 else image
