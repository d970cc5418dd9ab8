"""The forgery-aware mutual module (paper, 3.3): pyramid, selection and mutual cross-attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ufaformer.model.config import NetworkConfig
from ufaformer.model.layers import FoldedAttention, ffn

UPSCALES = (4, 2, 1)
OCTAVES = 6


class Selection(NamedTuple):
    """What the losses need from each of the four levels."""

    features: list[Tensor]  # [B, locations, D]
    logits: list[Tensor]  # [B, locations]
    kept: list[Tensor]  # [B, count], indices of locations


class Pyramid(nn.Module):
    """Feature maps at 4×, 2×, 1× and 0.5× the patch grid, each as a flat list of locations.

    A convolution whose stride equals its kernel is a linear layer. Selection ignores order, so the cells of an
    enlarged patch stay together, and `anchors` says where each location lies.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width, self.grid = config.width, config.grid
        self.enlarge = nn.ModuleList(nn.Linear(width, scale**2 * width, bias=False) for scale in UPSCALES)
        self.shrink = nn.Linear(4 * width, width, bias=False)
        levels = [_anchors(self.grid, scale) for scale in UPSCALES] + [_anchors(self.grid // 2, 1)]
        self.anchors = nn.Buffer(torch.cat(levels))  # [locations, 3]: centre x, centre y, side
        self.sizes = [len(level) for level in levels]

    def forward(self, patches: Tensor) -> list[Tensor]:
        """[B, grid², D] to four of [B, locations, D]."""
        batch, _, width = patches.shape
        half = self.grid // 2
        blocks = patches.reshape(batch, half, 2, half, 2, width).transpose(2, 3).reshape(batch, half**2, 4 * width)
        return [layer(patches).reshape(batch, -1, width) for layer in self.enlarge] + [self.shrink(blocks)]


def _anchors(grid: int, scale: int) -> Tensor:
    row, column, down, across = torch.meshgrid(*(torch.arange(n) for n in (grid, grid, scale, scale)), indexing="ij")
    cells = torch.stack([column * scale + across + 0.5, row * scale + down + 0.5, torch.ones_like(row)], dim=-1)
    return cells.reshape(-1, 3) / (grid * scale)


class MutualModule(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.width
        self.pyramid = Pyramid(config)
        self.kept = [round(share * size) for share, size in zip(config.keep, self.pyramid.sizes, strict=True)]
        self.score = ffn(width, width // 4, 1)
        self.box = ffn(width, width // 4, 4)
        angles = self.pyramid.anchors[:, :, None] * torch.pi * 2.0 ** torch.arange(-1, OCTAVES - 1)
        self.waves = nn.Buffer(torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1))
        self.place = nn.Linear(6 * OCTAVES, width)
        self.norm = nn.LayerNorm(width)
        self.align = FoldedAttention(width, config.heads)

    def forward(self, patches: Tensor, frequency: Tensor) -> tuple[Tensor, Tensor, Selection]:
        """The aligned bands [B, 4, D], the selected locations [B, kept, D], and how they were chosen."""
        levels = self.pyramid(patches)
        logits = [self.score(level)[..., 0] for level in levels]
        chosen, places, kept = [], [], []
        for level, logit, waves, count in zip(
            levels, logits, self.waves.split(self.pyramid.sizes), self.kept, strict=True
        ):
            best = logit.topk(count, sorted=False).indices  # [B, count]
            rows = best + torch.arange(best.shape[0], device=best.device)[:, None] * level.shape[1]
            chosen.append(nn.functional.embedding(rows, level.flatten(0, 1)))
            kept.append(best)
            places.append(nn.functional.embedding(best, waves))
        selected = self.norm(torch.cat(chosen, dim=1) + self.place(torch.cat(places, dim=1)))
        return self.align(frequency, selected), selected, Selection(levels, logits, kept)

    def boxes_cxcywh(self, levels: list[Tensor], images: list[int]) -> Tensor:
        """The face that each location of these images proposes, [images, locations, 4]. Only training asks."""
        rows = torch.tensor(images, device=levels[0].device)
        offset, size = (
            torch.cat([self.box(level.index_select(0, rows)) for level in levels], dim=1).float().chunk(2, -1)
        )
        return torch.cat([(self.pyramid.anchors[:, :2].logit() + offset).sigmoid(), size.sigmoid()], dim=-1)
