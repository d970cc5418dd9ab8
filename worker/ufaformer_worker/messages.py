"""What is read from and written to Kafka, free of the client's types."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ufaformer.errors import UfaformerError
from ufaformer_schemas import Report, Source
from ufaformer_worker.record import Outcome, Record

Headers = Sequence[tuple[str, bytes]]


class DeliveryError(UfaformerError):
    """The broker did not acknowledge a message."""


class TooLargeError(DeliveryError):
    """The message is over its topic's size limit."""


@dataclass(frozen=True)
class Bookmark:
    """A group's place in a partition: the next offset to read, and the commit's metadata."""

    offset: int
    note: str = ""


@dataclass(frozen=True)
class Message:
    """A record to write."""

    topic: str
    key: bytes | None
    value: bytes | None = field(repr=False)
    headers: Headers = field(default=(), repr=False)
    partition: int | None = None

    @property
    def size(self) -> int:
        return _size(self.key, self.value, self.headers)


@dataclass(frozen=True)
class Received:
    """A record that was read."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None = field(repr=False)
    headers: Headers = field(default=(), repr=False)

    @property
    def size(self) -> int:
        return _size(self.key, self.value, self.headers)

    @property
    def source(self) -> Source:
        return Source(topic=self.topic, partition=self.partition, offset=self.offset)

    def to_record(self) -> Record:
        return Record(self.value, self.source, self.key, self.headers)


def origin(source: Source) -> str:
    return f"{source.topic}/{source.partition}/{source.offset}"


def report_key(report: Report) -> bytes:
    """The post's id, or the record's origin where no id could be read."""
    return (origin(report.source) if report.post_id is None else str(report.post_id)).encode()


def report_message(topic: str, outcome: Outcome) -> Message:
    return Message(topic, report_key(outcome.report), outcome.report.model_dump_json().encode(), outcome.headers)


def _size(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    return len(key or b"") + len(value or b"") + sum(len(name) + len(content) for name, content in headers)
