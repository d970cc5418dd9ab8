"""Picks the device, the precision and the engine."""

from importlib.util import find_spec
from typing import get_args

import torch

from ufaformer.bundle import Bundle, Precision
from ufaformer.engines import Engine
from ufaformer.errors import UfaformerError

NARROWEST_EXPORTED = 128  # a miniature is done in less time than its export would take


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if gpus and name in ("auto", "cuda", *gpus):
        return torch.device(name if name in gpus else gpus[0])
    raise UfaformerError(f"device {name!r} is not available: this machine has {', '.join(['cpu', *gpus])}")


def describe(device: torch.device) -> str:
    """The kind of hardware, as far as it decides the arithmetic."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    features = {
        "bf16": has_bf16(device),
        "vnni": torch.cpu._is_vnni_supported(),
        "amx": torch.cpu._is_amx_tile_supported(),
    }
    return " ".join(["cpu", torch.backends.cpu.get_cpu_capability().lower(), *filter(features.get, features)])


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16; emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def precisions(device: torch.device) -> list[Precision]:
    """Those that can run here."""
    able = {"fp32": True, "bf16": has_bf16(device), "int8": _uses_openvino(device)}
    return [name for name in get_args(Precision) if able[name]]


def choose_precision(name: str, bundle: Bundle, device: torch.device) -> Precision:
    available = precisions(device)
    if name == "auto":
        tuned = [tuning.precision for tuning in bundle.manifest.tuning if tuning.device == describe(device)]
        return next((each for each in tuned if each in available), "bf16" if has_bf16(device) else "fp32")
    for each in available:
        if each == name:
            return each
    raise UfaformerError(f"precision {name!r} is not available on {device}: use auto, {', '.join(available)}")


def build_engine(bundle: Bundle, device: torch.device, precision: Precision) -> Engine:
    # Each engine is imported only when chosen: a kept OpenVINO export needs neither timm nor transformers.
    if _uses_openvino(device) and (precision == "int8" or bundle.manifest.network.width >= NARROWEST_EXPORTED):
        from ufaformer.engines.openvino import OpenVinoEngine

        return OpenVinoEngine(bundle, precision, bf16=precision != "fp32" and has_bf16(device))

    from ufaformer.engines.cuda import CudaEngine
    from ufaformer.engines.eager import EagerEngine
    from ufaformer.weights import load_network

    network = load_network(bundle, torch.float32 if precision == "fp32" else torch.bfloat16).to(device)
    return (
        CudaEngine(network, bundle.manifest.preprocessing.max_tokens) if device.type == "cuda" else EagerEngine(network)
    )


def _uses_openvino(device: torch.device) -> bool:
    return device.type == "cpu" and find_spec("openvino") is not None
