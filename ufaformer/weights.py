"""A network's weights in a safetensors file, at 32 bits or, for a small download, at 8."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ufaformer.bundle import WEIGHTS, Bundle
from ufaformer.errors import UfaformerError
from ufaformer.model.network import Network

_SCALE = ".scale"


def quantize_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """int8 values and a float32 scale for each row, whose product is close to the matrix."""
    scale = matrix.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / 127
    return (matrix / scale).round().to(torch.int8), scale


def save_weights(network: Network, path: Path, *, compact: bool = False) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    if compact:
        for name, tensor in list(tensors.items()):
            if name.endswith(".weight") and tensor.ndim == 2:
                tensors[name], tensors[name + _SCALE] = quantize_rows(tensor)
    path.write_bytes(save(tensors))  # save_file would make it readable by its owner alone


def load_network(bundle: Bundle, dtype: torch.dtype = torch.float32) -> Network:
    with torch.device("meta"):
        network = Network(bundle.manifest.network)
    network.to(dtype).to_empty(device="cpu")
    read_weights(network, bundle.path / WEIGHTS)
    return network.eval()


def read_weights(network: Network, path: Path) -> None:
    """Fill a network from a file that must hold exactly its tensors."""
    state = network.state_dict()
    try:
        with safe_open(path, "pt", backend="pread") as file:
            stored = set(file.keys())
            if wrong := {name.removesuffix(_SCALE) for name in stored} ^ set(state):
                raise UfaformerError(f"{path} does not fit its network: {min(wrong)} is missing or unexpected")
            for name, target in state.items():
                tensor = file.get_tensor(name)
                if name + _SCALE in stored:
                    tensor = tensor * file.get_tensor(name + _SCALE)
                if tensor.shape != target.shape or not tensor.isfinite().all():
                    raise UfaformerError(f"{path} does not fit its network: {name} has a wrong shape or value")
                target.copy_(tensor)
    except SafetensorError as error:
        raise UfaformerError(f"{path} is not a weights file: {error}") from None
