"""The GPU engine: compiled stages, replayed as CUDA graphs over a ladder of batch and text sizes.

Nothing here waits for the device. Given a CPU network it pads and compiles in the same way, which is how it is tested.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import structlog
import torch
from torch import Tensor
from torch.nn.functional import pad

from ufaformer.engines.eager import ImageStage, PairStage
from ufaformer.model.network import Network

log = structlog.get_logger()

BATCH_LADDER = (2, 4, 8, 16, 32, 48, 64)  # from 2, because a batch of 1 would be compiled apart
TEXT_STEP = 16

Stage = Callable[..., Sequence[Tensor]]


class Graphs:
    """One captured run of a stage for each shape of its inputs. The largest batch must come first."""

    def __init__(self, stage: Stage, pool: Any) -> None:
        self.stage, self.pool = stage, pool
        self.first: Tensor | None = None
        self.captured: dict[
            tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Sequence[Tensor], Sequence[Tensor]]
        ] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.captured:
            # The first input is by far the largest, so all the graphs read it from one buffer.
            self.first = inputs[0].clone() if self.first is None else self.first
            slots = [self.first[: len(inputs[0])].detach(), *(tensor.clone() for tensor in inputs[1:])]
            self.stage(*slots)  # compiling and tuning cannot happen inside a capture
            graph = torch.cuda.CUDAGraph()
            # Thread local, because the old bundle keeps serving on another thread while a new one warms up.
            with torch.cuda.graph(graph, pool=self.pool, capture_error_mode="thread_local"):
                self.captured[shapes] = graph, slots, self.stage(*slots)
        graph, places, results = self.captured[shapes]
        for place, tensor in zip(places, inputs, strict=True):
            place.copy_(tensor)
        graph.replay()
        return [result.clone() for result in results]  # the next replay in this pool overwrites them


class CudaEngine:
    """Eager until `warm_up` has compiled it."""

    batch_size = BATCH_LADDER[-1]
    batches_at_once = 2

    def __init__(self, network: Network, max_tokens: int) -> None:
        self.device, self.image_size = network.decoder.pair.device, network.config.image_size
        self.text_ladder = (*range(TEXT_STEP, max_tokens, TEXT_STEP), max_tokens)
        image_stage = ImageStage(network)
        self.eager: tuple[Stage, Stage] = (lambda pixels: [image_stage(pixels)], PairStage(network))
        self.stages: tuple[Stage, Stage] = self.eager
        self.copies = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None

    def encode(self, pixels: Sequence[Tensor]) -> Tensor:
        rows = _rung(BATCH_LADDER, len(pixels))
        with self._on_device():
            return self.stages[0](self._upload([*pixels, *[pixels[0]] * (rows - len(pixels))]))[0][: len(pixels)]

    def decode(self, features: Tensor, ids: Tensor, mask: Tensor, index: Tensor) -> Sequence[Tensor]:
        count = len(index)
        rows, length = _rung(BATCH_LADDER, count), _rung(self.text_ladder, ids.shape[1])
        ids, mask = (pad(tensor, (0, length - tensor.shape[1], 0, rows - len(tensor))) for tensor in (ids, mask))
        with self._on_device():
            text = [self._upload([tensor])[0] for tensor in (ids, mask, pad(index, (0, rows - count)))]
            padded = features if rows == count else pad(features, (0, 0, 0, 0, 0, rows - count))
            return [output[:count] for output in self.stages[1](padded, *text)]

    @torch.inference_mode()
    def warm_up(self) -> None:
        # Otherwise constants become tensors on the host, which a capture cannot copy.
        with torch._dynamo.config.patch(specialize_float=True):
            self._compile()

    def _compile(self) -> None:
        try:
            image, pair = (torch.compile(stage, dynamic=True, fullgraph=True) for stage in self.eager)
            pool = torch.cuda.graph_pool_handle() if self.copies else None
            self.stages = (Graphs(image, pool), Graphs(pair, pool)) if self.copies else (image, pair)
            for rows in reversed(BATCH_LADDER):  # largest first, so that the others fit in its memory
                features = self.encode([torch.zeros(3, self.image_size, self.image_size, dtype=torch.uint8)] * rows)
                for length in reversed(self.text_ladder):
                    ids = torch.ones(rows, length, dtype=torch.long)
                    self.decode(features, ids, ids.bool(), torch.arange(rows))
        except Exception as error:  # no compiler, no Triton, too little memory: slower is better than down
            self.stages = self.eager
            log.warning("compilation failed, so the model runs eagerly", cause=repr(error)[:500])

    def _upload(self, tensors: list[Tensor]) -> Tensor:
        """Stack in pinned memory and copy on a stream of its own, while the previous batch is still computing."""
        if self.copies is None:
            return torch.stack(tensors)
        pinned = torch.empty((len(tensors), *tensors[0].shape), dtype=tensors[0].dtype, pin_memory=True)
        torch.stack(tensors, out=pinned)
        with torch.cuda.stream(self.copies):
            uploaded = pinned.to(self.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self.copies)
        uploaded.record_stream(torch.cuda.current_stream())
        return uploaded

    def _on_device(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device) if self.copies else nullcontext()


def _rung(ladder: Sequence[int], size: int) -> int:
    return next(rung for rung in ladder if rung >= size)
