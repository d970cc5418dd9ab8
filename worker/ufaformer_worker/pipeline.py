"""The one pipeline behind run, scan, replay and evaluate: record → post → finding → report."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack
from typing import TYPE_CHECKING, Any, Self

from ufaformer.errors import UfaformerError
from ufaformer_schemas import Finding, ModelId, Reason
from ufaformer_worker.adapters.fetch import Fetcher
from ufaformer_worker.examiner import Examiner
from ufaformer_worker.loop import Loop
from ufaformer_worker.mapping import Mapped, Mapper
from ufaformer_worker.record import Outcome, Record
from ufaformer_worker.reports import make_report
from ufaformer_worker.service import Service
from ufaformer_worker.settings import CacheSettings, PipelineSettings
from ufaformer_worker.swap import following
from ufaformer_worker.telemetry import Span, Telemetry

if TYPE_CHECKING:
    from ufaformer.detector import Detector

# Far more records may be held than are in work, so that one slow download does not stall those behind it.
MAP_IN_WORK, MAP_HELD, MAP_BYTES = 256, 8192, 128 << 20


class Pipeline:
    """A context manager; entering it loads and warms the model.

    Posts wait for images and the cache on an event loop, are decoded on a small pool of threads, and are
    scored in batches on the model's own thread.

    Args:
        replay: Mark the reports as coming from a replay. Someone is waiting for it, so no outage is waited out.
        detector: Serve this one instead of loading `settings.model`.
        transform: Alters each image's bytes before scoring.
        follow: Change bundles when the managed folder `settings.model` does.
    """

    def __init__(
        self,
        settings: PipelineSettings,
        cache: CacheSettings | None = None,
        *,
        replay: bool = False,
        detector: "Detector | None" = None,
        transform: Callable[[bytes], bytes] | None = None,
        follow: bool = False,
        telemetry: Telemetry | None = None,
    ) -> None:
        self._settings, self._replay, self._given = settings, replay, detector
        self._transform, self._follow = transform, follow
        self._telemetry = telemetry or Telemetry()
        self._mapper = Mapper(settings.mapping)
        self._cache = None
        if cache and cache.redis_url:
            from ufaformer_worker.adapters.redis import Cache  # redis takes a while to import

            self._cache = Cache(cache, self._telemetry)
        self._room = asyncio.Event()
        self._fetcher = Fetcher(settings.fetch, self._room, patient=not replay)
        self._latest: dict[str, asyncio.Task[Any]] = {}  # the newest unfinished record of each post

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._loop, resources = Loop(), AsyncExitStack()
            self._service = service = Service(self._settings, self._loop, self._telemetry)
            stack.callback(self._loop.close, resources.aclose)
            stack.callback(service.close)
            if self._given:
                service.serve(self._given)
            else:
                service.load(self._settings.model)
            self._loop.submit(self._open, resources).result()
            if self._follow and self._settings.model != "starter":
                stack.enter_context(
                    following(self._settings.model, self.detector.bundle.path, service.load, self._telemetry)
                )
            self._given, self._exit = None, stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    def detector(self) -> "Detector":
        """The one in service."""
        return self._service.current.detector

    @property
    def batch_size(self) -> int:
        return self._service.current.batch_size

    def submit(self, record: Record) -> Future[Outcome]:
        """Thread safe, and never blocks. Bad input gives a failed report; an exception is a fault of ours.

        The futures of one post id finish, and run their callbacks, in the order of submission.
        """
        return self._loop.submit(self._process, record)

    def map(self, records: Iterable[Record]) -> Iterator[Outcome]:
        """Outcomes in input order, with a bounded number and size of records in flight."""
        pending: deque[tuple[Future[Outcome], int]] = deque()
        in_work, held = threading.Semaphore(max(MAP_IN_WORK, 8 * self.batch_size)), 0
        try:
            for record in records:
                in_work.acquire()
                future = self.submit(record)
                future.add_done_callback(lambda _: in_work.release())
                pending.append((future, size := record.size))
                held += size
                while pending and (len(pending) >= MAP_HELD or held > MAP_BYTES or pending[0][0].done()):
                    yield pending[0][0].result()
                    held -= pending.popleft()[1]
        except UfaformerError:
            # The source broke off. What it gave before that still gets its reports.
            yield from (future.result() for future, _ in pending)
            raise
        yield from (future.result() for future, _ in pending)

    def refuse(self, record: Record, reason: Reason) -> Outcome:
        """A failed report, made without touching the record's images."""
        span, finding = self._telemetry.start_post(record), Finding(status="failed", reason=reason)
        return self._outcome(
            record, self._mapper.map(record.value, record.key), span, finding, self.detector.bundle.id, False
        )

    def self_test(self) -> None:
        """Put a known-good input through the real model, past the cache. Raises on a fault."""
        self._loop.submit(self._service.current.self_test).result()

    def trouble(self, stall_seconds: float) -> str | None:
        """Why the pipeline cannot go on, if it cannot."""
        if self._loop.fault:
            return "the pipeline has stopped"
        since = self._service.current.busy_since
        seconds = 0 if since is None else time.monotonic() - since
        return f"the model has been on one batch for {seconds:.0f} s" if seconds > stall_seconds else None

    async def _open(self, resources: AsyncExitStack) -> None:
        await resources.enter_async_context(self._fetcher)
        if self._cache:
            resources.push_async_callback(self._cache.close)
        self._examiner = Examiner(
            self._fetcher, self._room, self._cache, self._telemetry, self.batch_size, self._transform
        )
        resources.callback(self._examiner.close)

    async def _process(self, record: Record) -> Outcome:
        started, span = time.monotonic(), self._telemetry.start_post(record)
        mapped = self._mapper.map(record.value, record.key)
        task, name = asyncio.current_task(), str(mapped.post_id)
        earlier = self._latest.get(name)
        if task and mapped.post_id is not None:
            self._latest[name] = task
        try:
            result = await self._find(record, mapped, span)
        finally:
            if earlier and not earlier.done():
                await asyncio.wait([earlier])
            if self._latest.get(name) is task:
                del self._latest[name]
        self._telemetry.stage("total", time.monotonic() - started)
        return self._outcome(record, mapped, span, *result)

    async def _find(self, record: Record, mapped: Mapped, span: Span | None) -> tuple[Finding, ModelId, bool]:
        """The finding, the one bundle that made it, and whether all of it came from the cache."""
        if (post := mapped.post) is None:
            return Finding(status=mapped.status or "failed", reason=mapped.reason), self.detector.bundle.id, False
        while True:  # again only if the bundle changed meanwhile
            scorer = self._service.current
            caption = scorer.detector.read_caption(post.text, post.language)
            work = [self._examiner.examine(scorer, ref, record.base, caption, span) for ref in post.image_refs]
            examined = [await work[0]] if len(work) == 1 else await asyncio.gather(*work)  # gathering costs a task each
            images = [image for image in examined if image]
            if len(images) == len(work) and not scorer.retired:
                finding = scorer.detector.conclude(caption, [image.result for image in images])
                return finding, scorer.detector.bundle.id, all(image.cached for image in images)

    def _outcome(
        self, record: Record, mapped: Mapped, span: Span | None, finding: Finding, model: ModelId, cached: bool
    ) -> Outcome:
        report = make_report(record, mapped, finding, model, cached=cached, replay=self._replay)
        return Outcome(report, mapped.post, self._telemetry.finish_post(record, report, span))
