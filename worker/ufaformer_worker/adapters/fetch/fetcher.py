"""Concurrency, deadlines and retries, shared by HTTP and S3."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import structlog

from ufaformer.errors import InputError
from ufaformer.limits import MIB
from ufaformer.references import check_image_bytes, read_local, scheme_of
from ufaformer_schemas import InlineImage
from ufaformer_worker.adapters.fetch.errors import DeniedError, UnavailableError
from ufaformer_worker.adapters.fetch.outage import History, OutageWatch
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
_HOSTS_REMEMBERED = 4096
_FIRST_DELAY = 0.25
_SECONDS_BETWEEN_WARNINGS = 30


@dataclass
class _Host:
    name: str
    history: History
    slots: asyncio.Semaphore
    large: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LARGE_AT_ONCE // 2))


class Fetcher:
    """Used from one event loop, inside `async with`. No read or download starts while `room` is clear.

    Only a `patient` one waits out an outage.
    """

    def __init__(self, settings: FetchSettings, room: asyncio.Event | None = None, *, patient: bool = True) -> None:
        self._settings = settings
        self._outage_wait = settings.fetch_outage_wait if patient else 0
        self._room = room
        self._patience = settings.fetch_timeout / 3  # with one silent connection, so that a retry still fits
        self._slots = asyncio.Semaphore(settings.fetch_concurrency)
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._files = asyncio.Semaphore(_FILES_AT_ONCE)
        self._host = lru_cache(_HOSTS_REMEMBERED)(self._meet)
        self._watch = OutageWatch()
        self._any_served = False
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
                host, download = self._host(name, True), partial(self._buckets.download, name, key)
            else:
                url = self._web.parse(ref)
                host, download = (
                    self._host(url.netloc.decode(), self._web.is_named(url)),
                    partial(self._web.download, url),
                )
            # A file is still there to be read again, so its posts do not wait out an outage.
            return await self._persist(host, download, 0 if base else self._outage_wait)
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

    def _meet(self, name: str, named: bool) -> _Host:
        return _Host(name, History(named), asyncio.Semaphore(self._settings.fetch_per_host))

    async def _persist(self, host: _Host, download: Download, outage_wait: float) -> bytes:
        timeout, arrived, history = self._settings.fetch_timeout, time.monotonic(), host.history
        deadline, delay, not_before = arrived + timeout, min(_FIRST_DELAY, self._patience), 0.0
        cause, denied = "", False
        ticket, answered, served_before = self._watch.begin(), True, history.served
        history.asked += 1
        try:
            while True:
                others_served = history.served > served_before
                if time.monotonic() >= not_before:
                    async with host.slots, self._slots:
                        await self._wait_for_room()
                        if not history.failing and not cause:
                            deadline = time.monotonic() + timeout  # the queue for a healthy host is not its fault
                        try:
                            return await self._attempt(host, download, deadline)
                        except UnavailableError as error:
                            # Not the error itself, as its traceback holds whatever was downloaded.
                            cause, denied = str(error), isinstance(error, DeniedError)
                            not_before = time.monotonic() + error.retry_after
                now = time.monotonic()
                held = (
                    now < arrived + outage_wait
                    and not (denied and others_served)
                    and self._watch.holds(ticket)
                    and history.wait(now, outage_wait, presumed_real=self._may_be_real(history))
                )
                if held:
                    # A whole new deadline, so that the end of the outage finds time for another attempt.
                    deadline = now + timeout
                    self._warn(host, cause)
                pause = max(delay * random.uniform(0.5, 1), not_before - now)
                out_of_time = now + pause >= deadline and (now >= deadline or not_before <= now)
                if out_of_time or (not held and (denied or history.dead)):
                    answered = False
                    history.given_up += 1
                    if denied:
                        raise InputError("image_refused", cause)
                    raise InputError("image_unavailable", f"{host.name}: {cause}", retryable=True)
                await asyncio.sleep(min(pause, deadline - now))
                delay = min(2 * delay, self._patience)
        finally:
            self._watch.end(ticket, answered=answered)

    def _may_be_real(self, history: History) -> bool:
        """A worker that starts during an outage has had no image from its real hosts."""
        return not self._any_served or 2 * history.asked > self._watch.arrived

    async def _attempt(self, host: _Host, download: Download, deadline: float) -> bytes:
        history, started = host.history, time.monotonic()
        if (started >= deadline and history.failing) or (history.dead and started < history.silent_until):
            raise UnavailableError("the host is not answering")  # empties the queue for a hung host quickly
        try:
            data = await self._collect(host, download, max(deadline - started, self._patience))
        except UnavailableError:
            history.failed_attempts += 1
            if (now := time.monotonic()) - started > self._patience / 2:  # quick failures cost nothing to repeat
                history.silent_until = now + self._settings.fetch_timeout
            raise
        history.serve()
        self._any_served = True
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
        if host.history.failing and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("most image fetches are failing; their posts wait and retry", host=host.name, cause=cause)
