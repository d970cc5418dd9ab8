"""The frequency encoder (paper, 3.2): an image to one token for each wavelet sub-band."""

import torch
from torch import Tensor, nn

from ufaformer.model.config import NetworkConfig
from ufaformer.model.layers import Attention, FeedForward, FoldedAttention, embedding
from ufaformer.model.wavelet import haar

BANDS = 4
# The detail bands of a photo are far fainter than LL, and all four share one projection.
BAND_GAINS = (0.5, 8.0, 8.0, 16.0)


class FrequencyLayer(nn.Module):
    """Attention within each band, then across the bands at each position.

    Only the band tokens leave the last layer, so it computes nothing else.
    """

    def __init__(self, width: int, heads: int, *, last: bool) -> None:
        super().__init__()
        self.last = last
        self.intra = (FoldedAttention if last else Attention)(width, heads)
        self.inter = Attention(width, heads)
        self.feed_forward = FeedForward(width)

    def forward(self, x: Tensor) -> Tensor:
        """[B, 4, 1+N, D] to the same, or to [B, 4, 1, D] if last."""
        x = x.flatten(0, 1)
        x = self.intra(x[:, :1], self.intra.norm(x)) if self.last else self.intra(x)
        x = x.unflatten(0, (-1, BANDS)).transpose(1, 2)  # [B, positions, 4, D]
        mixed: Tensor = self.feed_forward(self.inter(x.flatten(0, 1)))
        return mixed.reshape(x.shape).transpose(1, 2)


class FrequencyEncoder(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.patch_size, self.grid = config.patch_size, config.grid // 2
        self.gains = nn.Buffer(torch.tensor(BAND_GAINS))
        self.patches = nn.Linear(3 * config.patch_size**2, config.width)
        self.bands = embedding(BANDS, 1, config.width)
        self.positions = embedding(1 + self.grid**2, config.width)
        depth = config.frequency_depth
        self.layers = nn.Sequential(
            *(FrequencyLayer(config.width, config.heads, last=i == depth - 1) for i in range(depth))
        )
        self.norm = nn.LayerNorm(config.width)

    def forward(self, image: Tensor) -> Tensor:
        """[B, 3, S, S] in float32 to [B, 4, D]."""
        bands = (haar(image) * self.gains[:, None, None, None]).to(self.bands.dtype)
        patches = bands.reshape(-1, 3, self.grid, self.patch_size, self.grid, self.patch_size).permute(0, 2, 4, 1, 3, 5)
        x = self.patches(patches.reshape(-1, BANDS, self.grid**2, 3 * self.patch_size**2))
        x = torch.cat([self.bands.expand(x.shape[0], -1, -1, -1), x], dim=2) + self.positions
        tokens: Tensor = self.norm(self.layers(x)[:, :, 0])
        return tokens
