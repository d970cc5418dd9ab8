"""The Redis cache. Whatever goes wrong with it costs hits and nothing else."""

import asyncio
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import structlog
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ufaformer.errors import UfaformerError
from ufaformer_worker.settings import CacheSettings
from ufaformer_worker.telemetry import Telemetry

T = TypeVar("T")
log = structlog.get_logger()

PREFIX = "ufaformer:1:"
REST_SECONDS = 2.0
MAX_UNWRITTEN = 10_000


class Cache:
    """Gathers the lookups and the writes that wait into one round trip each. Used from one event loop."""

    def __init__(self, settings: CacheSettings, telemetry: Telemetry) -> None:
        self._client = _client(settings)
        self._ttl = settings.cache_ttl
        self._telemetry = telemetry
        # Apart, because a full server refuses writes and still answers lookups.
        self._reads, self._writes = _Lane("read", telemetry), _Lane("write", telemetry)
        self._wanted: list[tuple[str, asyncio.Future[bytes | None]]] = []
        self._unwritten: dict[str, bytes] = {}
        self._reader: asyncio.Task[None] | None = None
        self._writer: asyncio.Task[None] | None = None

    async def get(self, key: str) -> bytes | None:
        if self._reads.resting:
            self._telemetry.cache("unavailable")
            return None
        result: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._wanted.append((key, result))
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read())
        return await result

    def put(self, key: str, value: bytes) -> None:
        if not self._writes.resting and len(self._unwritten) < MAX_UNWRITTEN:
            self._unwritten[key] = value
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write())

    async def close(self) -> None:
        await self._write()
        self._reads.close()
        self._writes.close()
        self._client.close()

    async def _read(self) -> None:
        while wanted := self._wanted:
            self._wanted = []
            stored = await self._reads.call(self._client.mget, [PREFIX + key for key, _ in wanted])
            for index, (key, result) in enumerate(wanted):
                entry = stored[index] if stored else None
                value = _unseal(key, entry) if isinstance(entry, bytes) else None
                self._telemetry.cache("hit" if value else "corrupt" if entry else "miss" if stored else "unavailable")
                if not result.cancelled():
                    result.set_result(value)

    async def _write(self) -> None:
        while self._unwritten:
            await self._writes.call(self._store, entries := dict(self._unwritten))
            self._unwritten = {key: value for key, value in self._unwritten.items() if key not in entries}

    def _store(self, entries: dict[str, bytes]) -> None:
        with self._client.pipeline(transaction=False) as commands:
            for key, value in entries.items():
                commands.set(PREFIX + key, _seal(key, value), ex=self._ttl)
            commands.execute()


class _Lane:
    """Makes one kind of call on its own thread, and stops for a while after an error.

    A socket's timeout measures only the server. On the event loop it would also measure how busy this process is.
    """

    def __init__(self, operation: str, telemetry: Telemetry) -> None:
        self._operation, self._telemetry = operation, telemetry
        self._thread = ThreadPoolExecutor(1, f"redis-{operation}")
        self._rest_until: float | None = None

    @property
    def resting(self) -> bool:
        return self._rest_until is not None and time.monotonic() < self._rest_until

    async def call(self, function: Callable[..., T], argument: object) -> T | None:
        if self.resting:
            return None
        try:
            result = await asyncio.wrap_future(self._thread.submit(function, argument))
        except Exception as error:  # redis-py lets through errors of sockets, TLS and its own parser
            self._telemetry.cache_error(self._operation)
            if self._rest_until is None:
                # A failed pipeline's message starts with the command, which holds the finding.
                cause = f"{type(error).__name__}: {str(error).rpartition('caused error: ')[2]}"
                log.warning("cache unavailable; scoring without it", operation=self._operation, error=cause)
            self._rest_until = time.monotonic() + REST_SECONDS
            return None
        if self._rest_until is not None:
            log.info("cache recovered", operation=self._operation)
            self._rest_until = None
        return result

    def close(self) -> None:
        self._thread.shutdown(wait=False)


def _client(settings: CacheSettings) -> Redis:
    assert settings.redis_url
    timeout = settings.redis_timeout_ms / 1000
    try:
        client = Redis.from_url(
            settings.redis_url.get_secret_value(),
            password=settings.redis_password.get_secret_value() if settings.redis_password else None,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            retry=Retry(NoBackoff(), 0),  # the default retries turn a short timeout into many seconds
        )
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # checks the URL's options without connecting
    except (ValueError, TypeError):
        # The library's message can quote a piece of the password.
        raise UfaformerError(
            "--redis-url is not valid: write redis://HOST:PORT/DB or rediss://HOST:PORT/DB, with only options "
            "that redis-py knows, and give a password that has punctuation in UFAFORMER_REDIS_PASSWORD"
        ) from None
    return client


def _seal(key: str, value: bytes) -> bytes:
    """With a checksum, because a damaged digit would still parse, as a wrong score."""
    return b"%08x" % zlib.crc32(key.encode() + value) + value


def _unseal(key: str, entry: bytes) -> bytes | None:
    return entry[8:] if entry == _seal(key, entry[8:]) else None
