"""Ways to run the one network fast on some device."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor


class Engine(Protocol):
    batch_size: int
    batches_at_once: int  # more than one where a batch can be uploaded while another is computed

    def encode(self, pixels: Sequence[Tensor]) -> Tensor:
        """uint8 pictures on the host to their features [B, 1+V, D]."""

    def decode(self, features: Tensor, ids: Tensor, mask: Tensor, index: Tensor) -> Sequence[Tensor]:
        """The network's `Outputs` for each row of `features` with the window that `index` names."""

    def warm_up(self) -> None:
        """Do now whatever would otherwise delay some later batch."""
