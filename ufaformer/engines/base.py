"""The plain engine, which the faster ones refine."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ufaformer.model.network import Network, Outputs


class Engine:
    """Runs a network eagerly, on the device and at the precision of its weights."""

    batch_size = 8

    def __init__(self, network: Network) -> None:
        self.device = network.decoder.pair.device
        self.encode_image: Callable[[Tensor], Tensor] = lambda pixels: network.encode_image(pixels).features
        self.encode_text: Callable[[Tensor, Tensor], Tensor] = network.text
        self.decode_pairs: Callable[[Tensor, Tensor, Tensor], Outputs] = network.decode

    def encode(self, pixels: Sequence[Tensor]) -> Tensor:
        """uint8 pictures on the host to their features [B, 1+V, D]."""
        return self.encode_image(self.upload(torch.stack(list(pixels))))

    def decode(self, features: Tensor, ids: Tensor, mask: Tensor, index: Tensor) -> Outputs:
        """Pair each row of `features` with the window that `index` names. All but `features` are on the host."""
        ids, mask, index = self.upload(ids), self.upload(mask), self.upload(index)
        return self.decode_pairs(features, self.encode_text(ids, mask)[index], mask[index])

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device)

    def warm_up(self) -> None:
        """Do now whatever would otherwise delay some later batch."""
