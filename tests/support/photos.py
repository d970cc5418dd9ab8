"""Seeded stand-ins for photos."""

import io

import numpy as np
from PIL import Image


def photo(seed, size=(96, 64)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def jpeg(seed, size=(96, 64)):
    file = io.BytesIO()
    photo(seed, size).save(file, "JPEG", quality=90)
    return file.getvalue()
