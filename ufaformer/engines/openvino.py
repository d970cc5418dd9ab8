"""The CPU engine: the network exported to OpenVINO. Exports are kept, so later starts build no PyTorch model."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from ufaformer.bundle import Bundle, Precision
from ufaformer.errors import UfaformerError

# OpenVINO reports usage to its makers unless this module fails to import.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402

__all__ = ["STAGES", "OpenVinoEngine", "ov"]

STAGES = ("image.xml", "pair.xml")
KEPT_EXPORTS = 6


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
        folder, core = _exported(bundle, int8=precision == "int8", bf16=bf16), ov.Core()
        self.image, self.pair = (
            core.compile_model(folder / name, "CPU", settings).create_infer_request() for name in STAGES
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


def _exported(bundle: Bundle, *, int8: bool, bf16: bool) -> Path:
    here = Path(__file__).parent
    sources = b"".join(path.read_bytes() for path in sorted([*here.glob("*.py"), *here.parent.glob("model/*.py")]))
    key = hashlib.sha256(sources + repr((ov.__version__, bundle.weights_id, int8, bf16)).encode()).hexdigest()[:24]
    folder = _cache() / key
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            staging = Path(scratch) / key
            staging.mkdir()
            flags = ["int8"] * int8 + ["bf16"] * bf16
            command = [sys.executable, "-P", "-m", "ufaformer.engines.export", str(bundle.path), str(staging), *flags]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
                raise UfaformerError(f"cannot prepare the bundle at {bundle.path} for this CPU: {cause}")
            with suppress(OSError):  # another replica got there first
                staging.rename(folder)
        with suppress(OSError):  # or is clearing up too
            for stale in sorted(folder.parent.glob("[!.]*"), key=os.path.getmtime)[:-KEPT_EXPORTS]:
                shutil.rmtree(stale.rename(stale.with_name(f".{stale.name}")))
    os.utime(folder)
    return folder


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ufaformer"  # noqa: PTH111
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="ufaformer"))
