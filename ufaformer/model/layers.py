"""The attention and feed-forward blocks that every part shares. All normalise first and add their input back."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def ffn(width: int, hidden: int, out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, out))


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = ffn(width, 4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.layers(self.norm(x))
        return x + update


class Attention(nn.Module):
    """Multi-head attention from queries [B, Q, D] to a memory [B, N, D], or among the queries if there is none.

    `padding` [B, N] is added to the logits. Keys have no bias: softmax would cancel it.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Tensor | None = None, padding: Tensor | None = None) -> Tensor:
        normed = self.norm(x)
        queries = self.query(normed).unflatten(-1, (self.heads, -1))
        update: Tensor = self.out(self.attend(queries, normed if memory is None else memory, padding).flatten(2))
        return x + update

    def attend(self, queries: Tensor, memory: Tensor, padding: Tensor | None) -> Tensor:
        """[B, Q, heads, d] to the same shape."""
        keys, values = (
            layer(memory).unflatten(-1, (self.heads, -1)).transpose(1, 2) for layer in (self.key, self.value)
        )
        mask = None if padding is None else padding[:, None, None, :]
        return F.scaled_dot_product_attention(queries.transpose(1, 2), keys, values, mask).transpose(1, 2)


class FoldedAttention(Attention):
    """The same function for few queries and a long memory, which it never projects.

    q·(K m) = (Kᵀ q)·m and Σ a (V m) = V (Σ a m), so both projections move to the queries' side.
    """

    def attend(self, queries: Tensor, memory: Tensor, padding: Tensor | None) -> Tensor:
        batch, count, heads, size = queries.shape
        logits, value = self.logits(queries, memory), self.value.weight.unflatten(0, (heads, size))
        if padding is not None:
            logits = logits + padding[:, None, :]
        pooled = (logits.softmax(-1) @ memory).reshape(batch * count, heads, -1).transpose(0, 1)  # [heads, B·Q, D]
        mixed = (pooled @ value.transpose(1, 2)).transpose(0, 1).reshape(batch, count, heads, size)
        result: Tensor = mixed + self.value.bias.view(heads, size)
        return result

    def logits(self, queries: Tensor, memory: Tensor) -> Tensor:
        """[B, Q, heads, d] to [B, Q·heads, N]."""
        batch, count, heads, size = queries.shape
        key = self.key.weight.unflatten(0, (heads, size))  # [heads, d, D]
        probes: Tensor = (queries * size**-0.5).flatten(0, 1).transpose(0, 1) @ key  # [heads, B·Q, D]
        return probes.transpose(0, 1).reshape(batch, count * heads, -1) @ memory.transpose(1, 2)


def as_padding(mask: Tensor, like: Tensor) -> Tensor:
    """Turn a mask that is true on real tokens into a term for attention logits."""
    return (~mask).to(like.dtype) * -1e4


def embedding(*shape: int, std: float = 0.02) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).normal_(std=std))
