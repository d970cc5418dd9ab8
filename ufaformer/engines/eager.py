"""The network as PyTorch runs it, split where an image's features can be kept and reused."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ufaformer.model.network import Network


class ImageStage(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network.encode_image(pixels).features


class PairStage(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor, ids: Tensor, mask: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        text = self.network.text(ids, mask).index_select(0, index)
        return tuple(self.network.decode(features, text, mask.index_select(0, index)))


class EagerEngine:
    """Runs on the device and at the precision of the network's weights."""

    batches_at_once = 1

    def __init__(self, network: Network) -> None:
        self.device = network.decoder.pair.device
        self.batch_size = 8 if self.device.type == "cpu" else 64
        self.image_stage, self.pair_stage = ImageStage(network), PairStage(network)

    def encode(self, pixels: Sequence[Tensor]) -> Tensor:
        return self.image_stage.forward(torch.stack(list(pixels)).to(self.device))

    def decode(self, features: Tensor, ids: Tensor, mask: Tensor, index: Tensor) -> Sequence[Tensor]:
        return self.pair_stage.forward(features, *(tensor.to(self.device) for tensor in (ids, mask, index)))

    def warm_up(self) -> None:
        pass
