"""Image bytes to the pixels that a reader sees."""

import hashlib
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ufaformer.errors import InputError
from ufaformer.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE, MAX_JPEG_SCANS
from ufaformer.references import check_image_bytes

if TYPE_CHECKING:
    from torch import Tensor

# Pillow knows dozens more, some of which start other programs. MPO opens as JPEG.
FORMATS: tuple[str, ...] = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")

try:
    import pillow_heif
except ImportError:
    pass
else:
    pillow_heif.register_heif_opener()
    FORMATS += ("HEIF",)

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Their further frames are depth maps, gain maps or other views, which readers are not shown.
_STILL_FORMATS = ("MPO", "HEIF")
_TURN_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Decoding takes up to 12 bytes a pixel, so threads take turns with images that are larger than this.
_LARGE_PIXELS = 16_000_000
_ONE_LARGE_IMAGE = threading.Lock()


@dataclass(frozen=True)
class Picture:
    """An image ready for the model. The size is that of the upright original."""

    pixels: "Tensor"  # uint8 [3, size, size]
    width: int
    height: int
    sha256: str
    animated: bool


def decode(data: bytes, size: int) -> Picture:
    """Decode and resize an image, or raise InputError."""
    from ufaformer.resize import to_pixels  # it imports torch, which commands that only show images do without

    digest = hashlib.sha256(data).hexdigest()
    with _explained(data):
        file = _open(data)
    with _ONE_LARGE_IMAGE if file.width * file.height > _LARGE_PIXELS else nullcontext():
        with _explained(data):
            image, animated = _load(file)
        return Picture(to_pixels(image, size), image.width, image.height, digest, animated)


def open_image(data: bytes) -> tuple[Image.Image, bool]:
    """The first frame as upright 8-bit RGB, and whether more frames follow. Raises InputError."""
    with _explained(data):
        return _load(_open(data))


@contextmanager
def _explained(data: bytes) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        limit = f"{MAX_IMAGE_PIXELS // 10**6} megapixels or {MAX_IMAGE_SIDE:,} pixels a side"
        raise InputError("image_too_large", f"the image is over the limit of {limit}") from None
    except UnidentifiedImageError:
        raise InputError("invalid_image", _why_unidentified(data)) from None
    except (InputError, MemoryError):
        raise
    except Exception:  # Decoders raise many types, and their messages can quote metadata.
        raise InputError("invalid_image", "the image is truncated or corrupt") from None


def _open(data: bytes) -> ImageFile.ImageFile:
    """Reads the header only."""
    check_image_bytes(len(data))
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MAX_IMAGE_PIXELS or max(image.size) > MAX_IMAGE_SIDE:
        raise Image.DecompressionBombError
    if image.info.get("progressive") and data.count(b"\xff\xda") > MAX_JPEG_SCANS:
        raise InputError("image_too_large", f"the JPEG is over the limit of {MAX_JPEG_SCANS:,} progressive scans")
    return image


def _load(image: ImageFile.ImageFile) -> tuple[Image.Image, bool]:
    animated = image.format not in _STILL_FORMATS and bool(getattr(image, "is_animated", False))
    if image.format == "PNG" and "transparency" in image.info:
        _scale_colour_key(image)
    image.load()
    turn, flat = _turn(image), _to_rgb(image)
    return (flat if turn is None else flat.transpose(turn)), animated


def _scale_colour_key(png: ImageFile.ImageFile) -> None:
    """Pillow scales a PNG's samples to 8 bits, but leaves its transparent colour at the stored depth."""
    key, stored = png.info["transparency"], png.tile[0].args
    if stored == "RGB;16B":
        png.info["transparency"] = tuple(sample >> 8 for sample in key)
    elif stored in ("L;2", "L;4"):
        png.info["transparency"] = key * (85 if stored == "L;2" else 17)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURN_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose metadata is broken as it is stored.
        return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise InputError("invalid_image", "images with signed or 32-bit samples are not supported")
    if image.mode.startswith("I;16"):
        samples = np.asarray(image)
        grey = (samples >> 8).astype(np.uint8)
        if "transparency" in image.info:
            grey[samples == image.info["transparency"]] = 255
        return Image.fromarray(grey).convert("RGB")
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        page = Image.new("RGB", image.size, "white")
        page.paste(layer, mask=layer)
        return page
    return image if image.mode == "RGB" else image.convert("RGB")


def _why_unidentified(data: bytes) -> str:
    if not data:
        return "the image is empty"
    if "HEIF" not in FORMATS and data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS:
        return "reading HEIC images needs the heif extra: pip install 'ufaformer[heif]'"
    return f"the data is corrupt or is not an image in a supported format ({', '.join(FORMATS)})"
