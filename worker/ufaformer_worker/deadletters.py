"""A dead letter is the failed record, unchanged, with the reason and its origin in headers."""

from dataclasses import dataclass
from typing import Self

from ufaformer_schemas import Reason, Source
from ufaformer_worker.messages import Headers, Message, Received, origin

PREFIX = "ufaformer."
REDRIVEN = PREFIX + "redriven"


def copy_of(topic: str, record: Received, reason: Reason) -> Message:
    return Message(topic, record.key, record.value, [*own_headers(record), *_labels(record, reason)])


def pointer_to(topic: str, record: Received, reason: Reason) -> Message:
    """For a record that cannot be copied, most often because the headers take it over the size limit."""
    source = record.source
    value = source.model_dump_json(exclude_none=True).encode()
    return Message(topic, origin(source).encode(), value, [*_labels(record, reason), (PREFIX + "pointer", b"true")])


def own_headers(record: Received) -> Headers:
    """The headers that the record's author wrote."""
    return [(name, value) for name, value in record.headers if not name.startswith(PREFIX)]


def _labels(record: Received, reason: Reason) -> Headers:
    labels = {
        "reason": reason.code,
        "message": reason.message,
        "retryable": str(reason.retryable).lower(),
        "topic": record.topic,
        "partition": str(record.partition),
        "offset": str(record.offset),
    }
    if REDRIVEN in dict(record.headers):
        labels["redriven"] = "true"
    return [(PREFIX + name, value.encode()) for name, value in labels.items()]


@dataclass(frozen=True)
class Envelope:
    """What the headers of a dead letter say."""

    reason: str
    topic: str
    partition: int
    offset: int
    pointer: bool
    redriven: bool

    @classmethod
    def of(cls, letter: Received) -> Self | None:
        """None for a record that no worker wrote."""
        headers = dict(letter.headers)
        try:
            reason, topic, partition, offset = (
                headers[PREFIX + name].decode() for name in ("reason", "topic", "partition", "offset")
            )
            return cls(reason, topic, int(partition), int(offset), PREFIX + "pointer" in headers, REDRIVEN in headers)
        except (KeyError, ValueError):
            return None

    @property
    def origin(self) -> str:
        return origin(Source(topic=self.topic, partition=self.partition, offset=self.offset))

    @property
    def kind(self) -> str:
        """Any filter of `redrive` takes all of a kind or none."""
        return f"{self.reason}+" if self.redriven else self.reason
