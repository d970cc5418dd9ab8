"""Concurrency, deadlines and retries, shared by HTTP and S3."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self
from weakref import WeakValueDictionary

import structlog

from ufaformer.errors import InputError
from ufaformer.limits import MIB
from ufaformer.references import check_image_bytes, read_local, scheme_of
from ufaformer_schemas import InlineImage
from ufaformer_worker.adapters.fetch.errors import UnavailableError
from ufaformer_worker.adapters.fetch.outage import MIN_FAILURES, OutageWatch
from ufaformer_worker.adapters.fetch.settings import FetchSettings

if TYPE_CHECKING:
    from ufaformer_worker.adapters.fetch.s3 import Buckets
    from ufaformer_worker.adapters.fetch.web import Web

log = structlog.get_logger()

Download = Callable[[], AsyncGenerator[bytes, None]]

# Only a few downloads may be past this size at once, or hundreds of endless bodies would exhaust memory.
_LARGE_BYTES = 2 * MIB
_LARGE_AT_ONCE = 16
_FILES_AT_ONCE = 4
_FIRST_DELAY = 0.25
_SECONDS_BETWEEN_WARNINGS = 30


@dataclass
class _Host:
    name: str
    slots: asyncio.Semaphore
    large: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LARGE_AT_ONCE // 2))
    failures_in_a_row: int = 0


class Fetcher:
    """Used from one event loop, inside `async with`. No read or download starts while `room` is clear."""

    def __init__(self, settings: FetchSettings, room: asyncio.Event | None = None) -> None:
        self._settings = settings
        self._room = room
        self._patience = settings.fetch_timeout / 3  # with one silent connection, so that a retry still fits
        self._slots = asyncio.Semaphore(settings.fetch_concurrency)
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._files = asyncio.Semaphore(_FILES_AT_ONCE)
        self._hosts: WeakValueDictionary[str, _Host] = WeakValueDictionary()
        self._watch = OutageWatch()
        self._next_warning = 0.0
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._settings.allow_bucket:
            _ = self._buckets  # a mistake in the AWS_* variables shows at start-up
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def get(self, ref: str | InlineImage, base: Path | None) -> bytes:
        """The image's bytes, or InputError. `base` is the folder of a posts file, and None for a topic."""
        scheme = scheme_of(ref)
        if isinstance(ref, str) and scheme in ("http", "https", "s3"):
            if scheme == "s3":
                name, key = self._buckets.parse(ref)
                download = partial(self._buckets.download, name, key)
            else:
                url = self._web.parse(ref)
                name, download = url.netloc.decode(), partial(self._web.download, url)
            host = self._hosts.setdefault(name, _Host(name, asyncio.Semaphore(self._settings.fetch_per_host)))
            # A file is still there to be read again, so its posts do not wait out an outage.
            return await self._persist(host, download, 0 if base else self._settings.fetch_outage_wait)
        if scheme == "file" and base:
            async with self._files:
                await self._wait_for_room()
                return await asyncio.to_thread(read_local, ref, base)
        return read_local(ref, base)

    # The clients are slow to import, and many runs need one or neither.
    @cached_property
    def _web(self) -> "Web":
        from ufaformer_worker.adapters.fetch.web import Web

        web = Web(self._settings, self._patience)
        self._resources.push_async_callback(web.aclose)
        return web

    @cached_property
    def _buckets(self) -> "Buckets":
        from ufaformer_worker.adapters.fetch.s3 import Buckets

        return Buckets(self._settings.allow_bucket, self._patience)

    async def _persist(self, host: _Host, download: Download, outage_wait: float) -> bytes:
        timeout, arrived = self._settings.fetch_timeout, time.monotonic()
        deadline, delay, not_before = arrived + timeout, min(_FIRST_DELAY, self._patience), 0.0
        failure: UnavailableError | None = None
        ticket, answered = self._watch.begin(), True
        try:
            while True:
                if time.monotonic() >= not_before:
                    async with host.slots, self._slots:
                        await self._wait_for_room()
                        if host.failures_in_a_row < MIN_FAILURES and failure is None:
                            deadline = time.monotonic() + timeout  # the queue for a healthy host is not its fault
                        try:
                            return await self._attempt(host, download, deadline)
                        except UnavailableError as error:
                            # A copy, as the traceback holds whatever was downloaded.
                            failure = UnavailableError(str(error))
                            not_before = time.monotonic() + error.retry_after
                now = time.monotonic()
                if now < arrived + outage_wait and self._watch.holds(ticket):
                    # A whole new deadline, so that the end of the outage finds time for another attempt.
                    deadline = now + timeout
                    self._warn(host, str(failure))
                pause = max(delay * random.uniform(0.5, 1), not_before - now)
                if now + pause >= deadline and (now >= deadline or not_before <= now):
                    answered = False
                    raise InputError("image_unavailable", f"{host.name}: {failure}", retryable=True)
                await asyncio.sleep(min(pause, deadline - now))
                delay = min(2 * delay, self._patience)
        finally:
            self._watch.end(ticket, answered=answered)

    async def _attempt(self, host: _Host, download: Download, deadline: float) -> bytes:
        left = deadline - time.monotonic()
        if left <= 0 and host.failures_in_a_row >= MIN_FAILURES:
            raise UnavailableError("the host is not answering")  # empties the queue for a hung host quickly
        try:
            data = await self._collect(host, download, max(left, self._patience))
        except UnavailableError:
            host.failures_in_a_row += 1
            raise
        host.failures_in_a_row = 0
        return data

    async def _collect(self, host: _Host, download: Download, seconds: float) -> bytes:
        parts, size = [], 0
        try:
            async with AsyncExitStack() as held, asyncio.timeout(seconds) as clock, aclosing(download()) as chunks:
                async for chunk in chunks:
                    check_image_bytes(size + len(chunk))
                    if size <= _LARGE_BYTES < size + len(chunk):
                        clock.reschedule(None)
                        await held.enter_async_context(host.large)
                        await held.enter_async_context(self._large)
                        clock.reschedule(asyncio.get_running_loop().time() + seconds)
                    parts.append(chunk)
                    size += len(chunk)
        except TimeoutError:
            raise UnavailableError("the download did not finish in time") from None
        else:
            return b"".join(parts)
        finally:
            parts.clear()  # an error's traceback would keep them

    async def _wait_for_room(self) -> None:
        if self._room:
            await self._room.wait()

    def _warn(self, host: _Host, cause: str) -> None:
        if host.failures_in_a_row >= MIN_FAILURES and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("most image fetches are failing; their posts wait and retry", host=host.name, cause=cause)
