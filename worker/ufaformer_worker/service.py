"""The bundle in service, and the change from one bundle to the next."""

from pathlib import Path
from typing import TYPE_CHECKING

import structlog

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
    """Holds the one bundle in service.

    A replaced bundle hands its backlog back, to be scored by the new one. Letting it drain would keep a bundle
    that was rolled back reporting for as long as the backlog lasts.
    """

    def __init__(self, settings: PipelineSettings, loop: Loop, telemetry: Telemetry) -> None:
        self._settings, self._loop, self._telemetry = settings, loop, telemetry
        self._current: Scorer | None = None

    @property
    def current(self) -> Scorer:
        assert self._current, "the pipeline has not been entered"
        return self._current

    def load(self, model: str | Path) -> None:
        from ufaformer.detector import Detector

        settings = self._settings
        self.serve(Detector.load(model, device=settings.device, precision=settings.precision, threads=settings.threads))

    def serve(self, detector: "Detector") -> None:
        """Warm a detector beside the one in service, then put it in service. If this raises, nothing changed."""
        size, wait = self._settings.batch_size or detector.batch_size, self._settings.batch_wait_ms / 1000
        scorer = Scorer(detector, Batcher(size, wait), self._telemetry, self._loop.fail)
        try:
            scorer.warmed.result()
        except BaseException:
            scorer.close()
            raise
        bundle = detector.bundle
        old, self._current = self._current, scorer
        self._telemetry.serving(bundle.id, bundle.manifest.calibration.histogram)
        log.info("serving", **bundle.id.model_dump(), precision=detector.precision, batch_size=size)
        if old:
            old.retire()
            old.close(CLOSE_SECONDS)

    def close(self) -> None:
        """Waits for a running batch: leaving the interpreter in the middle of one would abort the process."""
        if self._current:
            self._current.close(CLOSE_SECONDS)
