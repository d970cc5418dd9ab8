"""Ways to run the network. Each gives `make(threads, instances)`, which gives a function from a batch to logits."""

import warnings
from functools import partial

import torch

from ufaformer.engines.choice import build_engine

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def literal(bundle):
    from benchmarks.literal import Literal
    from ufaformer.weights import load_network

    return Literal(bundle.manifest.network, load_network(bundle).state_dict())


def _example(bundle):
    size, ids = bundle.manifest.network.image_size, torch.ones(2, 7, dtype=torch.long)
    return torch.zeros(2, 3, size, size, dtype=torch.uint8), ids, torch.arange(7) < torch.tensor([[7], [5]])


def _in_torch(network, device):
    def make(threads, instances):
        @torch.inference_mode()
        def run(*batch):
            torch.set_num_threads(threads)  # for this thread
            return network(*(tensor.to(device) for tensor in batch))[0].float().cpu()

        return run

    return make


def eager(bundle, device, precision, folder):
    return _in_torch(literal(bundle).to(device, DTYPES[precision]), device)


def compiled(bundle, device, precision, folder):
    torch._inductor.config.freezing = device == "cpu"  # packs the weights for oneDNN
    torch._inductor.config.cpp.dynamic_threads = True
    return _in_torch(torch.compile(literal(bundle).to(device, DTYPES[precision]), dynamic=True), device)


def graphed(bundle, device, precision, folder):
    network = torch.compile(literal(bundle).to(device, DTYPES[precision]), mode="reduce-overhead", dynamic=False)

    def padded(pixels, ids, mask):
        more = (0, -ids.shape[1] % 16)
        return network(pixels, torch.nn.functional.pad(ids, more), torch.nn.functional.pad(mask, more))

    return _in_torch(padded, device)


def onnx_runtime(bundle, device, precision, folder):
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    onnxruntime.disable_telemetry_events()
    names, path = ["pixels", "ids", "mask"], folder / "fp32.onnx"
    if not path.exists():
        free = torch.export.Dim.DYNAMIC
        shapes = {"pixels": {0: free}, "ids": {0: free, 1: free}, "mask": {0: free, 1: free}}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(literal(bundle), _example(bundle), path, dynamic_shapes=shapes, verbose=False)
    if precision == "int8":
        model = onnx.load(path)
        del model.graph.value_info[:]  # the quantiser turns Gemm into MatMul, and then trips over the old shapes
        quantize_dynamic(model, path := folder / "int8.onnx", op_types_to_quantize=["MatMul"], per_channel=True)

    def make(threads, instances):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda *batch: torch.tensor(
            session.run(None, dict(zip(names, map(torch.Tensor.numpy, batch), strict=True)))[0]
        )

    return make


def openvino(bundle, device, precision, folder, snippets):
    import threading

    from ufaformer.engines.export import convert, ov

    with torch.no_grad():
        model = convert(literal(bundle), *_example(bundle))

    def make(threads, instances):
        settings = {"INFERENCE_NUM_THREADS": threads * instances, "NUM_STREAMS": instances, "SNIPPETS_MODE": snippets}
        hint = {"INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32"}
        network, requests = ov.Core().compile_model(model, "CPU", settings | hint), {}

        def run(*batch):
            request = requests.get(me := threading.get_ident()) or requests.setdefault(
                me, network.create_infer_request()
            )
            request.start_async([tensor.numpy() for tensor in batch])
            request.wait()
            return torch.tensor(request.get_output_tensor(0).data)

        return run

    return make


def ours_eager(bundle, device, precision, folder):
    from ufaformer.weights import load_network

    return _in_torch(load_network(bundle, DTYPES[precision]).to(device), device)


def ours(bundle, device, precision, folder):
    engine = build_engine(bundle, torch.device(device), precision)
    engine.warm_up()

    @torch.inference_mode()
    def run(pixels, ids, mask):
        return engine.decode(engine.encode(list(pixels)), ids, mask, torch.arange(len(ids)))[0].cpu()

    run.batch_size = engine.batch_size
    return lambda threads, instances: run


def peers(device, half):
    """By name: (contender, precision). The first is the reference for drift."""
    found = {"eager fp32": (eager, "fp32")}
    if half == "bf16":
        found["eager bf16"] = eager, half
    found[f"torch.compile {half}"] = compiled, half
    if device == "cuda":
        found[f"torch.compile {half}, CUDA graphs"] = graphed, half
    else:
        found["ONNX Runtime fp32"] = onnx_runtime, "fp32"
        found["ONNX Runtime int8"] = onnx_runtime, "int8"
        found[f"OpenVINO {half}"] = partial(openvino, snippets="ENABLE"), half
        found[f"OpenVINO {half}, our settings"] = partial(openvino, snippets="DISABLE"), half
    return found
