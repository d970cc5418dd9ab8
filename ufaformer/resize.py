"""The one way that an image becomes the model's input."""

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

_STRIP_PIXELS = 1 << 19


def to_pixels(image: Image.Image, size: int) -> Tensor:
    """Resize an RGB image to uint8 [3, size, size]. Serving and training share this, as it shapes the wavelet bands."""
    # Bicubic resizing goes across and then down, so going across in strips changes no pixel.
    # It keeps a large photo's copies in the processor's cache.
    width, height = image.size
    rows = max(1, _STRIP_PIXELS // width)
    if height <= rows:
        return _resize(_view(image), size, size)[0, :3].contiguous()
    strips = (image.crop((0, top, width, min(top + rows, height))) for top in range(0, height, rows))
    narrow = torch.cat([_resize(_view(strip), strip.height, size) for strip in strips], dim=2)
    return _resize(narrow, size, size)[0, :3].contiguous()


def _view(image: Image.Image) -> Tensor:
    # Four interleaved channels are both Pillow's own layout and the one that torch resizes without repacking.
    raw = torch.frombuffer(bytearray(image.tobytes("raw", "RGBX")), dtype=torch.uint8)
    return raw.view(1, image.height, image.width, 4).permute(0, 3, 1, 2)  # [1, 4, height, width]


def _resize(pixels: Tensor, height: int, width: int) -> Tensor:
    resized: Tensor = interpolate(pixels, (height, width), mode="bicubic", antialias=True)
    return resized
