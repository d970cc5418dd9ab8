"""Writes the network's two stages as OpenVINO models. It runs as a process of its own, which gives its memory back."""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ufaformer.bundle import Bundle
from ufaformer.engines.eager import ImageStage, PairStage
from ufaformer.engines.openvino import ov
from ufaformer.engines.store import STAGES
from ufaformer.weights import load_network, quantize_rows

op = ov.opset13
SMALLEST_INT8_SIDE = 128  # smaller layers gain nothing, and include those that give the scores


@torch.no_grad()
def export(bundle: Bundle, folder: Path, *, int8: bool, bf16: bool) -> None:
    network, size = load_network(bundle), bundle.manifest.network.image_size
    pixels, ids = torch.zeros(2, 3, size, size, dtype=torch.uint8), torch.ones(3, 7, dtype=torch.long)
    pairs = (network.encode_image(pixels).features, ids, ids.bool(), torch.arange(2))
    for stage, example, name in zip((ImageStage, PairStage), ((pixels,), pairs), STAGES, strict=True):
        model = convert(stage(network), *example)
        if int8:
            _use_int8(model)
        if bf16:  # the features pass between the stages, and wait in the cache, at half the size
            ports = ov.preprocess.PrePostProcessor(model)
            (ports.output(0) if stage is ImageStage else ports.input(0)).tensor().set_element_type(ov.Type.bf16)
            ports.build()
        ov.save_model(model, folder / name, compress_to_fp16=bf16 and not int8)
        del model


def convert(module: nn.Module, *example: Tensor) -> ov.Model:
    """Batch and text sizes stay free; those of images and their features are fixed."""
    shapes = [[-1, *tensor.shape[1:]] if tensor.ndim > 2 else [-1] * tensor.ndim for tensor in example]
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(module.eval(), example, check_trace=False)
        return ov.convert_model(traced, example_input=example, input=[ov.PartialShape(shape) for shape in shapes])


def _use_int8(model: ov.Model) -> None:
    for node in model.get_ordered_ops():
        if node.get_type_name() == "MatMul" and node.get_transpose_b():
            weight = node.input_value(1).get_node()
            if (
                weight.get_type_name() == "Constant"
                and len(weight.shape) == 2
                and min(weight.shape) >= SMALLEST_INT8_SIDE
            ):
                node.output(0).replace(_int8_product(node.input_value(0), torch.tensor(weight.data)).output(0))


def _int8_product(x: ov.Output, weight: Tensor) -> ov.Node:
    """x·Wᵀ with a scale for each token and each row, so it needs no calibration and no post affects its neighbours."""
    values, scales = quantize_rows(weight)
    rows = op.multiply(op.convert(op.constant(values.numpy()), np.float32), op.constant(scales.numpy()))
    floor, low, one = (op.constant(np.float32(value)) for value in (1e-6, -128 / 127, 1))
    peak = op.maximum(op.maximum(op.reduce_max(x, [-1], True), op.negative(op.reduce_min(x, [-1], True))), floor)
    tokens = op.fake_quantize(op.multiply(x, op.divide(one, peak)), low, one, low, one, 256)
    return op.multiply(op.matmul(tokens, rows, False, True), peak)


if __name__ == "__main__":
    source, folder, *flags = sys.argv[1:]
    export(Bundle.open(Path(source)), Path(folder), int8="int8" in flags, bf16="bf16" in flags)
