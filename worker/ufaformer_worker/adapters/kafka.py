"""kafka-python, behind a producer, a reader of ranges and a group member. Nothing else imports it."""

import logging
import ssl
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

import structlog
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.net import transport
from kafka.net.sasl.oauth import AbstractTokenProvider

from ufaformer.errors import UfaformerError
from ufaformer.limits import MAX_RECORD_BYTES, MIB
from ufaformer_worker.kafka_options import CONSUMER, PRODUCER, SHARED, STATIC_MEMBER, option_name, passed_through
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.messages import Bookmark, DeliveryError, Message, Received, TooLargeError

T = TypeVar("T")
log = structlog.get_logger()

STALL_SECONDS = 60
GROUP_CALL_MS = 3_000
ENDS_SECONDS = 5
WINDOW_BYTES = 32 * MIB
WEEK_MS = 7 * 86_400_000

# These pass by themselves: a broker is away, or the group is changing.
_TRANSIENT = (
    errors.RetriableError,
    errors.UnknownBrokerIdError,
    errors.CommitFailedError,
    errors.RebalanceInProgressError,
)


class _Client:
    def __init__(self, kind: Any, settings: KafkaSettings, defaults: Mapping[str, Any]) -> None:
        self._servers = settings.bootstrap_servers
        config = SHARED | dict(defaults) | _connection(settings)
        config |= passed_through(settings.kafka_option, KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG)
        if settings.tls:  # the client ignores this setting when it is given a context
            config["ssl_context"].check_hostname = config.get("ssl_check_hostname", True)
        with _connection_errors() as causes:
            try:
                self._client = kind(**{name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG})
            except (errors.KafkaError, ValueError) as error:
                cause = _diagnose(causes[-1] if causes else error)
                raise UfaformerError(f"cannot connect to Kafka at {self._servers}: {cause}") from None

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            raise UfaformerError(f"cannot {what} at {self._servers}: {error}") from None


class Producer(_Client):
    """Sends in order for each key. A `patient` one waits out a broker outage of any likely length."""

    def __init__(self, settings: KafkaSettings, *topics: str, patient: bool = False) -> None:
        own: dict[str, Any] = {"max_request_size": MAX_RECORD_BYTES + MIB, "compression_type": settings.compression}
        own["delivery_timeout_ms"] = WEEK_MS if patient else STALL_SECONDS * 1000
        super().__init__(KafkaProducer, settings, PRODUCER | own)
        for topic in topics:  # looked up now, or the first send would block
            with self._doing(f"look up topic {topic}"):
                self._client.partitions_for(topic)

    def send(self, message: Message) -> Future[None]:
        """Resolves when every in-sync replica has it, or fails with a DeliveryError. The caller bounds the backlog."""
        done: Future[None] = Future()

        def fail(error: Exception) -> None:
            too_large = isinstance(error, errors.MessageSizeTooLargeError | errors.RecordListTooLargeError)
            cause = f"{message.size} bytes is over the topic's limit" if too_large else error
            kind = TooLargeError if too_large else DeliveryError
            done.set_exception(kind(f"cannot write to topic {message.topic}: {cause}"))

        try:
            sent = self._client.send(
                message.topic, message.value, message.key, list(message.headers), message.partition
            )
        except (errors.KafkaError, ValueError) as error:
            fail(error)
        else:
            sent.add_callback(lambda _: done.set_result(None)).add_errback(fail)
        return done

    def send_all(self, messages: Iterable[tuple[T, Message]]) -> Iterator[tuple[T, TooLargeError | None]]:
        """Yield each tag in order, once its message is acknowledged or refused for its size. Other failures raise."""
        window: deque[tuple[T, int, Future[None]]] = deque()
        unacknowledged = 0

        def oldest() -> tuple[T, TooLargeError | None]:
            nonlocal unacknowledged
            tag, size, sent = window.popleft()
            unacknowledged -= size
            try:
                sent.result()
            except TooLargeError as error:
                return tag, error
            return tag, None

        for tag, message in messages:
            window.append((tag, message.size, self.send(message)))
            unacknowledged += message.size
            while window and (unacknowledged > WINDOW_BYTES or len(window) > 10_000 or window[0][2].done()):
                yield oldest()
        while window:
            yield oldest()

    def close(self) -> None:
        # Whoever needed an acknowledgement has already waited for it.
        with suppress(errors.KafkaTimeoutError):
            self._client.close(timeout=1)


class _Consumer(_Client):
    def __init__(self, settings: KafkaSettings, topic: str, group: str | None, **config: Any) -> None:
        super().__init__(KafkaConsumer, settings, CONSUMER | config | {"group_id": group})
        self.topic = topic
        self._next: dict[int, int] = {}

    def partitions(self, topic: str | None = None) -> list[int]:
        topic = self.topic if topic is None else topic
        with self._doing(f"look up topic {topic}"):
            found: set[int] = self._client.partitions_for_topic(topic)
        if not found:
            raise UfaformerError(f"topic {topic} does not exist at {self._servers}, or this user may not see it")
        return sorted(found)

    def close(self) -> None:
        self._client.close(autocommit=False, timeout_ms=GROUP_CALL_MS)

    def _at(self, partition: int) -> Any:
        return TopicPartition(self.topic, partition)

    def seek(self, partition: int, offset: int) -> None:
        self._client.seek(self._at(partition), offset)
        self._next[partition] = offset

    def _poll(self, timeout_ms: float, limit: int) -> list[Received]:
        try:
            batches = self._client.poll(timeout_ms, limit)
        except _TRANSIENT:
            # The client may have moved past records that it then failed to return.
            for place in self._client.assignment():
                self._client.seek(place, self._next[place.partition])
            return []
        self._next |= {place.partition: batch[-1].offset + 1 for place, batch in batches.items()}
        return [
            Received(
                r.topic, r.partition, r.offset, r.key, r.value, [(name, value or b"") for name, value in r.headers]
            )
            for batch in batches.values()
            for r in batch
        ]

    def _bookmarks(self, partitions: Iterable[int], timeout_ms: float) -> dict[int, Bookmark]:
        found = {p: self._client.committed(self._at(p), metadata=True, timeout_ms=timeout_ms) for p in partitions}
        return {p: Bookmark(saved.offset, saved.metadata or "") for p, saved in found.items() if saved}

    def _commit(self, bookmarks: Mapping[int, Bookmark], timeout_ms: float) -> None:
        self._client.commit(
            {self._at(p): OffsetAndMetadata(b.offset, b.note) for p, b in bookmarks.items()}, timeout_ms
        )


class Reader(_Consumer):
    """Reads fixed ranges of a topic and joins no group. `group` only names a place for bookmarks."""

    def __init__(self, settings: KafkaSettings, topic: str, group: str | None = None) -> None:
        options = {name: text for name, text in settings.kafka_option.items() if option_name(name) != STATIC_MEMBER}
        super().__init__(settings.model_copy(update={"kafka_option": options}), topic, group, auto_offset_reset="none")

    def extent(self) -> dict[int, range]:
        """The offsets that each partition holds now."""
        places = [self._at(partition) for partition in self.partitions()]
        with self._doing(f"find the offsets of topic {self.topic}"):
            starts, ends = self._client.beginning_offsets(places), self._client.end_offsets(places)
        return {place.partition: range(starts[place], ends[place]) for place in places}

    def offsets_at(self, partitions: Iterable[int], timestamp_ms: int) -> dict[int, int]:
        """The first offset at or after a time, for each partition that has one."""
        with self._doing(f"search topic {self.topic} by time"):
            found = self._client.offsets_for_times({self._at(partition): timestamp_ms for partition in partitions})
        return {place.partition: first.offset for place, first in found.items() if first}

    def read(self, ranges: Mapping[int, range]) -> Iterator[Received]:
        """Every record in the ranges, in order within each partition."""
        left = {partition: span.start for partition, span in ranges.items() if span}
        with self._doing(f"read topic {self.topic}"):
            if left:
                self._client.assign([self._at(partition) for partition in left])
            for partition, start in left.items():
                self.seek(partition, start)
                self._client.resume(self._at(partition))
            last_progress = time.monotonic()
            while left:
                yield from (record for record in self._poll(200, 100) if record.offset < ranges[record.partition].stop)
                # The position, unlike a record's offset, also passes compacted gaps and transaction markers.
                for partition, before in list(left.items()):
                    left[partition] = position = self._client.position(self._at(partition), 0) or before
                    if position > before:
                        last_progress = time.monotonic()
                    if position >= ranges[partition].stop:
                        self._client.pause(self._at(partition))
                        del left[partition]
                if time.monotonic() - last_progress > STALL_SECONDS:
                    raise errors.KafkaTimeoutError(f"nothing came from partitions {list(left)} for {STALL_SECONDS} s")

    def bookmarks(self) -> dict[int, Bookmark]:
        with self._doing("read the group's offsets"):
            return self._bookmarks(self.partitions(), STALL_SECONDS * 1000)

    def commit(self, bookmarks: Mapping[int, Bookmark]) -> None:
        with self._doing("save the group's offsets"):
            self._commit(bookmarks, STALL_SECONDS * 1000)


class Member(_Consumer):
    """One member of a group, used from one thread. Its partitions change only inside `join`.

    kafka-python joins inside `poll`, and forgets a join that outlasts the poll's timeout. Short polls then cause a
    storm of rebalances, or stop the consumer for good when partitions are added. No public call prevents both, so
    `poll` is kept from joining, and `join` runs the client's own join as one task that is never cut short. The caller
    also gains the chance to commit before each rebalance, with no listener on the I/O thread.
    """

    def __init__(self, settings: KafkaSettings, topic: str, group: str) -> None:
        # Sticky, so that work in flight usually stays with its owner. The cooperative protocol would add a second
        # round and gain nothing: this client fetches nothing while it joins, under either.
        super().__init__(settings, topic, group, partition_assignment_strategy=[StickyPartitionAssignor])
        self._client.subscribe([topic])
        self.partitions()
        self._coordinator = self._client._coordinator
        self._coordinator.ensure_active_group = lambda timeout_ms: False
        self._joining: Any = None
        self._joined = threading.Event()
        self._connected: bool | None = None
        self._ends: dict[int, int] = {}
        self._ends_due = 0.0

    @property
    def must_join(self) -> bool:
        return self._joining is not None or bool(self._coordinator.need_rejoin())

    @property
    def in_group(self) -> bool:
        """False once the group is known to have dropped this member."""
        return bool(self._coordinator.stable())

    def log_outage(self) -> None:
        """Called regularly, it says once that the broker has gone, and once that it is back."""
        connected = self._coordinator.coordinator() is not None
        if self._connected is not None and connected != self._connected:
            if connected:
                log.info("the broker is back")
            else:
                log.warning("lost the broker: pausing until it is back", servers=self._servers)
        if connected or self._connected:
            self._connected = connected

    def join(self, timeout: float) -> dict[int, Bookmark] | None:
        """The new partitions with their bookmarks, or None if the join is still going on."""
        if self._joining is None:
            self._joined.clear()
            self._coordinator.request_rejoin()
            self._joining = self._client._manager.call_soon(self._coordinator.ensure_active_group_async)
            self._joining.add_both(lambda _: self._joined.set())
        if not self._joined.wait(timeout):
            return None
        with self._doing("join the group"), suppress(*_TRANSIENT):
            if error := self._joining.exception:
                self._joining = None
                raise error
            owned = [place.partition for place in self._client.assignment()]
            # If retention has deleted offset 0, the client moves on to the oldest record.
            claims = dict.fromkeys(owned, Bookmark(0)) | self._bookmarks(owned, GROUP_CALL_MS)
            self._joining = None
            return claims
        time.sleep(timeout)
        return None

    def poll(self, timeout: float, limit: int) -> list[Received]:
        """Up to `limit` records. With 0, it pauses the partitions and only keeps the membership alive."""
        if self._joining is not None:
            return []
        if limit:
            self._client.resume(*self._client.assignment())
            self._ends_due = time.monotonic() + ENDS_SECONDS
        else:
            self._client.pause(*self._client.assignment())
        with self._doing(f"read topic {self.topic}"):
            return self._poll(timeout * 1000, limit or 1)

    def position(self, partition: int) -> int | None:
        """The offset that polling has reached, if it is known."""
        with self._doing(f"read topic {self.topic}"), suppress(*_TRANSIENT):
            position: int | None = self._client.position(self._at(partition), 0)
            return position
        return None

    def ends(self, partitions: Iterable[int]) -> dict[int, int]:
        """Where partitions end now; nothing if the brokers are slow to say."""
        with self._doing(f"find the offsets of topic {self.topic}"), suppress(*_TRANSIENT):
            found = self._client.end_offsets([self._at(partition) for partition in partitions], GROUP_CALL_MS)
            return {place.partition: end for place, end in found.items()}
        return {}

    def known_ends(self, partitions: Collection[int]) -> dict[int, int]:
        """Where partitions end, as of a few seconds ago. Fetches tell, so only a paused member has to ask."""
        if self._joining is None:
            fetched = {partition: self._client.highwater(self._at(partition)) for partition in partitions}
            if self._connected and time.monotonic() > self._ends_due:
                fetched |= self.ends(partitions)
                self._ends_due = time.monotonic() + ENDS_SECONDS
            self._ends = {p: max(end, self._ends.get(p, 0)) for p, end in fetched.items() if end is not None}
        return {partition: self._ends[partition] for partition in partitions if partition in self._ends}

    def commit(self, bookmarks: Mapping[int, Bookmark]) -> bool:
        """False if it failed for a cause that will pass."""
        with self._doing("commit offsets"), suppress(*_TRANSIENT):
            self._commit(bookmarks, GROUP_CALL_MS)
            return True
        return False


class Admin(_Client):
    """For the demo and the drill. The worker itself never changes a topic."""

    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(KafkaAdminClient, settings, {})

    def create_topics(self, partitions: Mapping[str, int]) -> None:
        with self._doing("create topics"):
            topics = {topic: {"num_partitions": count} for topic, count in partitions.items()}
            self._client.create_topics(topics, wait_for_metadata=True)

    def grow_topic(self, topic: str, partitions: int) -> None:
        with self._doing(f"add partitions to topic {topic}"):
            self._client.create_partitions({topic: partitions})

    def delete_topics(self, *topics: str) -> None:
        with self._doing("delete topics"):
            self._client.delete_topics(list(topics))


def require_topics(settings: KafkaSettings, first: str, *others: str) -> None:
    """Raise one clear error if the cluster or a topic is missing."""
    with Reader(settings, first) as reader:
        for topic in (first, *others):
            reader.partitions(topic)


class _Token(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    def token(self) -> str:
        return self._settings.sasl_secret()


def _connection(settings: KafkaSettings) -> dict[str, Any]:
    return {
        "bootstrap_servers": [server.strip() for server in settings.bootstrap_servers.split(",")],
        "security_protocol": settings.security_protocol,
        "ssl_context": settings.tls_context() if settings.tls else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.sasl_secret(),
        "sasl_oauth_token_provider": _Token(settings),
    }


@contextmanager
def _connection_errors() -> Iterator[list[Exception]]:
    """The client reports every failure to connect as a timeout. The real cause appears only in its log."""
    causes: list[Exception] = []

    def note(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Bootstrap connection"):
            causes.extend(argument for argument in record.args or () if isinstance(argument, Exception))
        return False

    logger = logging.getLogger("kafka.net.manager")
    logger.setLevel(logging.WARNING)
    logger.addFilter(note)
    try:
        yield causes
    finally:
        logger.removeFilter(note)
        logger.setLevel(logging.NOTSET)


def _diagnose(error: Exception) -> str:
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return "the broker refused the SASL credentials"
    cause = str(error).replace("KafkaConnectionError: ", "")
    if any(sign in cause for sign in ("disconnected", "reset", "Broken pipe", "EOF")):
        return "the broker hung up; check --security-protocol and any client certificate"
    return cause


def _receive(self: Any) -> tuple[bytes, Exception | None]:
    """The client's own reads 4 KB at a time, and must win the GIL back after each: beside busy threads it starves."""
    chunks = []
    try:
        while chunk := self._sock.recv(MIB):
            chunks.append(chunk)
        failure = errors.KafkaConnectionError("socket disconnected")
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        failure = None
    except OSError as error:
        failure = errors.KafkaConnectionError(error)
    # A broker's last words, such as a refused login, come first. The next read meets the closed socket again.
    return b"".join(chunks), None if chunks else failure


transport.KafkaTCPTransport._sock_recv = transport.KafkaSSLTransport._sock_recv = _receive
