"""What reposting does to a picture. Each keeps the upright size, so that labelled boxes still fit."""

import io
import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

from ufaformer.images import open_image
from ufaformer.limits import MAX_IMAGE_BYTES

JPEG_QUALITY = 30
BLUR_SIGMA = 2
NOISE_SIGMA = 10


def jpeg(data: bytes) -> bytes:
    return _encoded(open_image(data)[0], "JPEG", quality=JPEG_QUALITY)


def blur(data: bytes) -> bytes:
    return _faithful(open_image(data)[0].filter(ImageFilter.GaussianBlur(BLUR_SIGMA)))


def noise(data: bytes) -> bytes:
    pixels = np.array(open_image(data)[0])
    rng = np.random.default_rng(zlib.crc32(data))
    for top in range(0, len(pixels), 256):  # a large photo would take gigabytes as floats
        strip = pixels[top : top + 256]
        strip[:] = (strip + NOISE_SIGMA * rng.standard_normal(strip.shape, np.float32)).round().clip(0, 255)
    return _faithful(Image.fromarray(pixels))


def downscale(data: bytes) -> bytes:
    image = open_image(data)[0]
    return _faithful(image.reduce(2).resize(image.size, Image.Resampling.BICUBIC))


PERTURBATIONS: dict[str, Callable[[bytes], bytes]] = {f.__name__: f for f in (jpeg, blur, noise, downscale)}


def _faithful(image: Image.Image) -> bytes:
    """Lossless, unless that would put the image over the size limit."""
    if 4 * image.width * image.height <= MAX_IMAGE_BYTES:
        return _encoded(image, "BMP")
    return _encoded(image, "JPEG", quality=90)


def _encoded(image: Image.Image, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
