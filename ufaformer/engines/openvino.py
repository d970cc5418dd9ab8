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


class OpenVinoEngine:
    batches_at_once = 1

    def __init__(self, bundle: Bundle, precision: Precision, *, bf16: bool) -> None:
        """`bf16` is for whatever int8 leaves in floating point."""
        threads = torch.get_num_threads()
        self.batch_size = 4 * max(1, threads // 4)
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # replicas would all pin themselves to the first cores
            "SNIPPETS_MODE": "DISABLE",  # its fused attention is slow on the decoder's long, single-headed memory
        }
        with exported(bundle, int8=precision == "int8", bf16=bf16, runtime=ov.__version__) as stages:
            self.image, self.pair = (
                ov.Core().compile_model(path, "CPU", settings).create_infer_request() for path in stages
            )

    def encode(self, pixels: Sequence[Tensor]) -> Tensor:
        return _run(self.image, torch.stack(list(pixels)))[0]

    def decode(self, features: Tensor, ids: Tensor, mask: Tensor, index: Tensor) -> Sequence[Tensor]:
        return [output.clone() for output in _run(self.pair, features, ids, mask, index)]

    def warm_up(self) -> None:
        pass


def _run(request: ov.InferRequest, *inputs: Tensor) -> list[Tensor]:
    """The outputs are views, good until the request runs again. NumPy has no bf16, so it travels as 16-bit words."""
    tensors = [
        ov.Tensor(tensor.view(torch.float16).numpy(), ov.Shape(tensor.shape), ov.Type.bf16)
        if tensor.dtype == torch.bfloat16
        else ov.Tensor(tensor.numpy(), shared_memory=True)
        for tensor in inputs
    ]
    request.set_input_tensors(dict(enumerate(tensors)))
    request.start_async()
    request.wait()
    return [
        torch.from_numpy(output.data).view(torch.bfloat16 if output.element_type == ov.Type.bf16 else torch.float32)
        for output in request.output_tensors
    ]
