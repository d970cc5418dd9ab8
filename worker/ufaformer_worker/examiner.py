"""From one image reference and a caption to evidence: fetch, look up, decode, score."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from ufaformer.decoders import decoder_pool
from ufaformer.errors import InputError
from ufaformer.evidence import Evidence
from ufaformer_schemas import InlineImage, Reason
from ufaformer_worker.adapters.fetch import Fetcher
from ufaformer_worker.scorer import Scorer
from ufaformer_worker.telemetry import Span, Telemetry

if TYPE_CHECKING:
    from ufaformer.images import Picture
    from ufaformer.text import Caption
    from ufaformer_worker.adapters.redis import Cache

MAX_UNDECODED_BYTES = 128 << 20
BATCHES_DECODED_AHEAD = 4


@dataclass(frozen=True)
class Examined:
    result: Evidence | Reason
    cached: bool = False


class Examiner:
    """Does no work twice, and holds a bounded amount between its steps. Used from one event loop."""

    def __init__(
        self,
        fetcher: Fetcher,
        room: asyncio.Event,
        cache: "Cache | None",
        telemetry: Telemetry,
        batch_size: int,
        transform: Callable[[bytes], bytes] | None,
    ) -> None:
        self._fetcher, self._cache, self._telemetry, self._transform = fetcher, cache, telemetry, transform
        self._room, self._undecoded = room, 0
        self._pictures = asyncio.Semaphore(max(32, BATCHES_DECODED_AHEAD * batch_size))
        self._decoders = decoder_pool()
        self._in_flight: dict[str, asyncio.Task[Examined | None]] = {}
        room.set()

    async def examine(
        self, scorer: Scorer, ref: str | InlineImage, base: Path | None, caption: "Caption", span: Span | None
    ) -> Examined | None:
        """None if a change of bundle cut the work short."""
        try:
            started = time.monotonic()
            data = await self._fetcher.get(ref, base)
            self._telemetry.stage("fetch", time.monotonic() - started)
            if self._transform:
                data = await self._altered(data, self._transform)
        except InputError as error:
            return Examined(error.reason)
        key = scorer.detector.cache_key(hashlib.sha256(data).hexdigest(), caption)
        # A finished task lingers for a turn of the loop, and may be the one that a change of bundle cut short.
        if (task := self._in_flight.get(key)) and not task.done():
            self._telemetry.cache("shared")
        else:
            self._hold(len(data))
            task = self._in_flight[key] = asyncio.create_task(self._compute(scorer, key, data, caption, span))
            task.add_done_callback(partial(self._forget, key))
        del data
        return await task

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    async def _compute(
        self, scorer: Scorer, key: str, data: bytes, caption: "Caption", span: Span | None
    ) -> Examined | None:
        if evidence := await self._look_up(key):
            self._hold(-len(data))
            return Examined(evidence, cached=True)
        async with self._pictures:
            try:
                if scorer.retired:
                    return None
                with scorer.expecting():
                    picture = await asyncio.wrap_future(self._decoders.submit(self._decode, scorer, data))
                    scored = scorer.score(picture, caption, span)
            except InputError as error:
                return Examined(error.reason)
            finally:
                self._hold(-len(data))
                del data
            evidence = await scored
        if evidence and self._cache:
            self._cache.put(key, evidence.model_dump_json().encode())
        return Examined(evidence) if evidence else None

    def _forget(self, key: str, task: asyncio.Task[Examined | None]) -> None:
        if self._in_flight.get(key) is task:
            del self._in_flight[key]

    async def _look_up(self, key: str) -> Evidence | None:
        if self._cache:
            started = time.monotonic()
            stored = await self._cache.get(key)
            self._telemetry.stage("cache", time.monotonic() - started)
            with suppress(ValidationError):  # another release may have written it
                return Evidence.model_validate_json(stored) if stored else None
        return None

    async def _altered(self, data: bytes, transform: Callable[[bytes], bytes]) -> bytes:
        self._hold(len(data))
        try:
            return await asyncio.wrap_future(self._decoders.submit(transform, data))
        finally:
            self._hold(-len(data))

    def _decode(self, scorer: Scorer, data: bytes) -> "Picture":
        started = time.monotonic()
        picture = scorer.detector.decode(data)
        self._telemetry.stage("decode", time.monotonic() - started)
        return picture

    def _hold(self, size: int) -> None:
        """Count bytes that wait for a decoder. The fetcher starts nothing new while there are too many."""
        self._undecoded += size
        if self._undecoded < MAX_UNDECODED_BYTES:
            self._room.set()
        else:
            self._room.clear()
