"""One loaded bundle, with the thread that runs it."""

import asyncio
import io
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from PIL import Image

from ufaformer_worker.batcher import Batcher
from ufaformer_worker.telemetry import Span, Telemetry

if TYPE_CHECKING:
    from ufaformer.detector import Detector
    from ufaformer.evidence import Evidence
    from ufaformer.images import Picture
    from ufaformer.text import Caption


@dataclass(frozen=True)
class _Job:
    pair: "tuple[Picture, Caption]"
    result: "asyncio.Future[Evidence | None]"
    span: Span | None
    queued: float


class Scorer:
    """Warms a detector and feeds it batches.

    The model's thread takes each batch for itself, so under a backlog it never waits for the event loop.
    It does the warming too, because compiled graphs belong to the thread that made them.
    """

    def __init__(
        self, detector: "Detector", batcher: Batcher[_Job], telemetry: Telemetry, fail: Callable[[Exception], None]
    ) -> None:
        self.detector = detector
        self.batch_size = batcher.size
        self.warmed: Future[None] = Future()
        self.busy_since: float | None = None
        self._batcher, self._telemetry, self._fail = batcher, telemetry, fail
        self._changed = threading.Condition()
        self._closed = self.retired = False
        self._running: list[_Job] = []
        self._thread = threading.Thread(target=self._serve, name="model", daemon=True)
        self._thread.start()

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Tell the batcher that a pair is being prepared, and so is worth a short wait."""
        with self._changed:
            self._batcher.expected += 1
        try:
            yield
        finally:
            with self._changed:
                self._batcher.expected -= 1
                self._wake()

    def score(
        self, picture: "Picture", caption: "Caption", span: Span | None = None
    ) -> "asyncio.Future[Evidence | None]":
        """The result is None if the bundle leaves service first."""
        job = _Job((picture, caption), asyncio.get_running_loop().create_future(), span, time.monotonic())
        with self._changed:
            if self.retired:
                job.result.set_result(None)
            else:
                self._batcher.add(job, sum(len(window.ids) for window in caption.windows), job.queued)
                self._wake()
        return job.result

    async def self_test(self) -> None:
        """A change of bundle may cut this short, but the new bundle has only just passed the same test."""
        # Noise, so that no reuse of a known picture's features can stand in for a forward pass.
        file = io.BytesIO()
        Image.effect_noise((64, 64), 32).save(file, "JPEG")
        await self.score(self.detector.decode(file.getvalue()), self.detector.read_caption("a grey square"))

    def retire(self) -> None:
        """Hand back every pair that has no result yet, and take no more."""
        with self._changed:
            self.retired, jobs = True, list(self._running)
            while self._batcher:
                jobs += self._batcher.take()
        _settle([(job, None) for job in jobs])

    def close(self, wait: float = 0) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(wait)

    def _wake(self) -> None:
        # Each needless wake-up would cost two switches between threads.
        if len(self._batcher) == 1 or self._batcher.delay(time.monotonic()) == 0:
            self._changed.notify()

    def _serve(self) -> None:
        try:
            self.detector.warm_up()
        except Exception as error:
            self.warmed.set_exception(error)
            return
        self.warmed.set_result(None)
        try:
            while jobs := self._next():
                self._run(jobs)
        except Exception as error:
            if not self.retired:
                self._fail(error)

    def _next(self) -> list[_Job]:
        with self._changed:
            while not self._closed:
                if (delay := self._batcher.delay(time.monotonic())) == 0:
                    self._running = self._batcher.take()
                    return self._running
                self._changed.wait(delay)
        return []

    def _run(self, jobs: list[_Job]) -> None:
        self.busy_since = now = time.monotonic()
        with self._telemetry.batch(self.batch_size, [now - job.queued for job in jobs], [job.span for job in jobs]):
            results = list(zip(jobs, self.detector.score([job.pair for job in jobs]), strict=True))
        self.busy_since = None
        _settle(results)


def _settle(results: "Sequence[tuple[_Job, Evidence | None]]") -> None:
    def settle() -> None:
        for job, result in results:
            if not job.result.done():
                job.result.set_result(result)

    if results:
        results[0][0].result.get_loop().call_soon_threadsafe(settle)
