"""Picks the device, the precision and the engine."""

import torch

from ufaformer.bundle import Bundle, Precision
from ufaformer.engines.base import Engine
from ufaformer.errors import UfaformerError
from ufaformer.weights import load_network


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if (
        name != "cpu"
        and name not in [f"cuda:{i}" for i in range(torch.cuda.device_count())] + ["cuda"] * torch.cuda.is_available()
    ):
        raise UfaformerError(f"device {name!r} is not available: use auto, cpu, or cuda on a machine with a GPU")
    return torch.device(name)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16; emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def choose_precision(name: str, bundle: Bundle, device: torch.device) -> Precision:
    if name == "auto":
        return "bf16" if has_bf16(device) else "fp32"
    if name not in ("fp32", "bf16"):
        raise UfaformerError(f"precision {name!r} is unknown: use auto, fp32, bf16 or int8")
    return name


def build_engine(bundle: Bundle, device: torch.device, precision: Precision) -> Engine:
    return Engine(load_network(bundle, torch.float32 if precision == "fp32" else torch.bfloat16).to(device))
