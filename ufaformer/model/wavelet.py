"""One level of the Haar transform, on whichever device holds the image."""

import pywt
import torch
from torch import Tensor

_HAAR = pywt.Wavelet("haar")
_LOW, _HIGH = tuple(_HAAR.dec_lo), tuple(_HAAR.dec_hi)


def haar(image: Tensor) -> Tensor:
    """[B, C, H, W] to [B, 4, C, H/2, W/2], in the order of `pywt.dwt2`: LL, LH, HL, HH."""
    bands = [
        _filter(half, taps, -2)
        for half in (_filter(image, _LOW, -1), _filter(image, _HIGH, -1))
        for taps in (_LOW, _HIGH)
    ]
    return torch.stack(bands, dim=1)


def _filter(x: Tensor, taps: tuple[float, ...], dim: int) -> Tensor:
    # Elementwise rather than a convolution, which mixed precision would round before the faint HH band is formed.
    even, odd = x.unflatten(dim, (-1, 2)).unbind(dim)
    filtered: Tensor = even * taps[1] + odd * taps[0]
    return filtered
