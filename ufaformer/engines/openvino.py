"""The CPU engine: the network exported to OpenVINO."""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from ufaformer.bundle import Bundle, Precision
from ufaformer.engines.store import exported

# OpenVINO reports usage to its makers unless this module fails to import.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402

__all__ = ["OpenVinoEngine", "ov"]

# Cores that each take a part of the batch beat cores that share every layer, but each part needs its own memory.
MAX_STREAMS = 4
POSTS_PER_STREAM = 4


class OpenVinoEngine:
    batches_at_once = 1

    def __init__(self, bundle: Bundle, precision: Precision, *, bf16: bool) -> None:
        """`bf16` is for whatever int8 leaves in floating point."""
        threads = torch.get_num_threads()
        self.streams = max(count for count in range(1, MAX_STREAMS + 1) if threads % count == 0)
        self.batch_size = POSTS_PER_STREAM * self.streams
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": self.streams,
            "ENABLE_CPU_PINNING": False,  # replicas would all pin themselves to the first cores
            "SNIPPETS_MODE": "DISABLE",  # its fused attention is slow on the decoder's long, single-headed memory
        }
        with exported(bundle, int8=precision == "int8", bf16=bf16, runtime=ov.__version__) as stages:
            models = [ov.Core().compile_model(path, "CPU", settings) for path in stages]
        self.image, self.pair = ([model.create_infer_request() for _ in range(self.streams)] for model in models)

    def encode(self, pixels: Sequence[Tensor]) -> Tensor:
        return _run(self.image, [(part,) for part in torch.stack(list(pixels)).chunk(self.streams)])[0]

    def decode(self, features: Tensor, ids: Tensor, mask: Tensor, index: Tensor) -> Sequence[Tensor]:
        parts = []
        for images, rows in zip(features.chunk(self.streams), index.chunk(self.streams), strict=True):
            windows, places = rows.unique(return_inverse=True)
            parts.append((images, ids[windows], mask[windows], places))
        return _run(self.pair, parts)

    def warm_up(self) -> None:
        pass


def _run(requests: Sequence[ov.InferRequest], parts: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Run the parts of a batch side by side, and join their outputs."""
    busy = requests[: len(parts)]
    for request, inputs in zip(busy, parts, strict=True):
        request.set_input_tensors(dict(enumerate(map(_to_openvino, inputs))))
        request.start_async()
    for request in busy:
        request.wait()
    outputs = zip(*(request.output_tensors for request in busy), strict=True)
    return [torch.cat(list(map(_to_torch, pieces))) for pieces in outputs]


def _to_openvino(tensor: Tensor) -> ov.Tensor:
    if tensor.dtype == torch.bfloat16:  # NumPy has no bf16, so it travels as 16-bit words
        return ov.Tensor(tensor.view(torch.float16).numpy(), ov.Shape(tensor.shape), ov.Type.bf16)
    return ov.Tensor(tensor.numpy(), shared_memory=True)


def _to_torch(tensor: ov.Tensor) -> Tensor:
    return torch.from_numpy(tensor.data).view(torch.bfloat16 if tensor.element_type == ov.Type.bf16 else torch.float32)
