"""The forms in which Python callers hold images, all brought to the bytes of a file."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from ufaformer.errors import InputError
from ufaformer.references import read_local
from ufaformer_schemas import Reason

ImageInput = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Image.Image
Images = ImageInput | Sequence[ImageInput] | None


def read_images(images: Images) -> list[bytes | Reason]:
    """Each image's bytes, or why there are none. Files and Pillow images must not be read from two threads."""
    found: list[bytes | Reason] = []
    for image in images if isinstance(images, list | tuple) else [] if images is None else [images]:
        try:
            found.append(_bytes(image))
        except InputError as error:
            found.append(error.reason)
    return found


def _bytes(image: object) -> bytes:
    if isinstance(image, str | os.PathLike):
        return read_local(os.fspath(image), Path.cwd())
    if isinstance(image, Image.Image):
        return _lossless(image)
    data = image.read() if hasattr(image, "read") else image
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise InputError("invalid_image", f"a {type(image).__name__} is not a path, bytes, a binary file or a Pillow image")


def _lossless(image: Image.Image) -> bytes:
    """As a PNG, so that rotation, transparency, bit depth and animation are treated as for any other image."""
    file = io.BytesIO()
    try:
        frame = image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV") else image.copy()
        animated = getattr(image, "is_animated", False) and image.format not in ("MPO", "HEIF")
        rest = [frame.point(lambda value: 255 - value)] if animated else []  # any second frame marks it as one
        frame.save(file, "PNG", compress_level=0, exif=image.getexif(), save_all=bool(rest), append_images=rest)
    except (OSError, ValueError):
        raise InputError("invalid_image", f"the Pillow image is truncated, closed or in mode {image.mode}") from None
    return file.getvalue()
