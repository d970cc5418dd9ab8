"""A stand-in for the model that takes a fixed time and no CPU. It measures the worker, never the model.

`python -m benchmarks.standin run ...` is the `ufaformer` command with the stand-in in the model's place.
STANDIN_BATCH_MS, STANDIN_IMAGE_MS and STANDIN_BATCH_SIZE then set its speed.
"""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ufaformer import cli
from ufaformer.bundle import Bundle
from ufaformer.detector import Detector
from ufaformer.evidence import Evidence
from ufaformer.images import Picture, decode
from ufaformer.runner import Pair
from ufaformer.text import CaptionReader


class StandIn(Detector):
    """Reads, decodes and concludes as the bundle would. A batch takes `batch_ms`, plus `image_ms` an image."""

    def __init__(
        self,
        model: str | Path,
        batch_ms: float = 0,
        image_ms: float = 0,
        batch_size: int = 32,
        image_size: int | None = None,
        **_: object,
    ) -> None:
        self.bundle = bundle = Bundle.open(model)
        self.precision, self.batch_size = "stand-in", batch_size  # its findings share no cache key with real ones
        self._reader = CaptionReader(
            bundle.tokenizer(), bundle.manifest.preprocessing.max_tokens, bundle.manifest.languages
        )
        self._batch_ms, self._image_ms = batch_ms, image_ms
        self._image_size = image_size or bundle.manifest.network.image_size

    def warm_up(self) -> None:
        pass

    def decode(self, data: bytes) -> Picture:
        return decode(data, self._image_size)

    def score(self, pairs: Sequence[Pair]) -> list[Evidence]:
        time.sleep((self._batch_ms + self._image_ms * len(pairs)) / 1000)
        return [
            Evidence(
                width=picture.width,
                height=picture.height,
                sha256=picture.sha256,
                animated=picture.animated,
                manipulated=(logit := int(picture.sha256[:4], 16) / 8192 - 4),
                kinds=(logit, logit, logit, logit),
                faces=[(0.5, 0.5, 0.2, 0.3, logit)],
                words=[logit] + [-4.0] * (len(caption.spans) - 1) if caption.spans else [],
            )
            for picture, caption in pairs
        ]


if __name__ == "__main__":
    Detector.load = partial(
        StandIn,
        batch_ms=float(os.getenv("STANDIN_BATCH_MS", "0")),
        image_ms=float(os.getenv("STANDIN_IMAGE_MS", "0")),
        batch_size=int(os.getenv("STANDIN_BATCH_SIZE", "32")),
    )
    cli.main()
