"""The bundle in service, and the change from one bundle to the next."""

import io
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from PIL import Image

from ufaformer_worker.batcher import Batcher
from ufaformer_worker.loop import Loop
from ufaformer_worker.scorer import Scorer
from ufaformer_worker.settings import PipelineSettings
from ufaformer_worker.telemetry import Telemetry

if TYPE_CHECKING:
    from ufaformer.detector import Detector

log = structlog.get_logger()

CLOSE_SECONDS = 30


class Service:
    """Lends each post one bundle from start to finish. A replaced bundle is dropped when its last post ends."""

    current: Scorer

    def __init__(self, settings: PipelineSettings, loop: Loop, telemetry: Telemetry) -> None:
        self._settings, self._loop, self._telemetry = settings, loop, telemetry
        self._lock = threading.Lock()
        self._holders: Counter[Scorer] = Counter()  # its unfinished posts, and one more while it is in service

    def load(self, model: str | Path) -> None:
        from ufaformer.detector import Detector

        settings = self._settings
        self.serve(Detector.load(model, device=settings.device, precision=settings.precision, threads=settings.threads))

    def serve(self, detector: "Detector") -> None:
        """Warm a detector beside the one in service, then give it every new post. If this raises, nothing changed."""
        size, wait = self._settings.batch_size or detector.batch_size, self._settings.batch_wait_ms / 1000
        scorer = Scorer(detector, Batcher(size, wait), self._telemetry, self._loop.fail)
        try:
            scorer.warmed.result()
        except BaseException:
            scorer.close()
            raise
        bundle = detector.bundle
        with self._lock:
            old, self.current = self.current if self._holders else None, scorer
            self._holders[scorer] = 1
            self._telemetry.serving(bundle.id, bundle.manifest.calibration.histogram)
        if old:
            self._release(old)
        log.info("serving", **bundle.id.model_dump(), precision=detector.precision, batch_size=size)

    @contextmanager
    def lease(self) -> Iterator[Scorer]:
        with self._lock:
            scorer = self.current
            self._holders[scorer] += 1
        try:
            yield scorer
        finally:
            self._release(scorer)

    async def self_test(self) -> None:
        # Noise, so that no reuse of a known picture's features can stand in for a forward pass.
        file = io.BytesIO()
        Image.effect_noise((64, 64), 32).save(file, "JPEG")
        with self.lease() as scorer:
            await scorer.score(scorer.detector.decode(file.getvalue()), scorer.detector.read_caption("a grey square"))

    def busy_seconds(self) -> float:
        """How long the batch that is now running has taken."""
        with self._lock:
            started = [since for scorer in self._holders if (since := scorer.busy_since) is not None]
        return time.monotonic() - min(started) if started else 0.0

    def close(self) -> None:
        """Waits for a running batch: leaving the interpreter in the middle of one would abort the process."""
        with self._lock:
            scorers = list(self._holders)
        for scorer in scorers:
            scorer.close(CLOSE_SECONDS)

    def _release(self, scorer: Scorer) -> None:
        with self._lock:
            self._holders[scorer] -= 1
            if not self._holders[scorer]:
                del self._holders[scorer]
                scorer.close()
