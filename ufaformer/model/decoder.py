"""The unified decoder (paper, 3.4): two cross-modal interaction modules and the fusing module."""

import torch
from torch import Tensor, nn

from ufaformer.model.config import NetworkConfig
from ufaformer.model.layers import Attention, FeedForward, FoldedAttention, embedding


class DecoderLayer(nn.Module):
    """Each modality's queries attend to its own features, then to the other's."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.image_own = FoldedAttention(width, heads)
        self.image_other = FoldedAttention(width, heads)
        self.image_feed_forward = FeedForward(width)
        self.text_own = Attention(width, heads)
        self.text_other = FoldedAttention(width, heads)
        self.text_feed_forward = FeedForward(width)

    def forward(
        self, faces: Tensor, words: Tensor, visual: Tensor, text: Tensor, padding: Tensor
    ) -> tuple[Tensor, Tensor]:
        faces = self.image_feed_forward(self.image_other(self.image_own(faces, visual), text, padding))
        words = self.text_feed_forward(self.text_other(self.text_own(words, text, padding), visual))
        return faces, words


class UnifiedDecoder(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.width
        self.grounding = embedding(config.grounding_queries, width, std=1.0)
        self.pair = embedding(1, width)
        self.layers = nn.ModuleList(DecoderLayer(width, config.heads) for _ in range(config.decoder_depth))
        self.image_norm = nn.LayerNorm(width)
        self.text_norm = nn.LayerNorm(width)
        self.fuse = FoldedAttention(width, config.heads)

    def forward(self, summary: Tensor, visual: Tensor, text: Tensor, padding: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The decoded image queries [B, 1+K, D], text queries [B, L, D] and pair query [B, D]."""
        batch = summary.shape[0]
        faces, words = torch.cat([summary, self.grounding.expand(batch, -1, -1)], dim=1), text
        for layer in self.layers:
            faces, words = layer(faces, words, visual, text, padding)
        faces, words = self.image_norm(faces), self.text_norm(words)
        both_padding = nn.functional.pad(padding, (faces.shape[1], 0))
        pair = self.fuse(self.pair.expand(batch, -1, -1), torch.cat([faces, words], dim=1), both_padding)
        return faces, words, pair[:, 0]
