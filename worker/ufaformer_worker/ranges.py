"""A stretch of a topic, chosen by offsets or times. Reading it joins no group and commits nothing."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import Parameter
from pydantic import BaseModel, field_validator

from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.kafka import Reader
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.record import Record

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGE_PART = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw]) ?")


@Parameter(name="*", group="Range")
class RangeSettings(BaseModel, frozen=True, extra="forbid"):
    topic: str
    """The topic of posts."""
    since: str | None = None
    """The first record: an offset, an ISO date or time (UTC unless it names a zone), or an age such as `2h`."""
    until: str | None = None
    """Stop before this offset, time or age. By default, where the topic ends when reading starts."""
    partitions: Annotated[list[int], Parameter(consume_multiple=True)] = []
    """Read only these partitions."""

    @field_validator("since", "until")
    @classmethod
    def _readable(cls, text: str | None) -> str | None:
        if text is not None:
            parse_bound(text, datetime.now(UTC))
        return text


def parse_bound(text: str, now: datetime) -> int | datetime:
    """An offset or a moment."""
    text = text.strip()
    try:
        if text.isdecimal():
            return int(text)
        if text and not _AGE_PART.sub("", text):
            return now - sum((timedelta(**{_UNITS[u]: float(n)}) for n, u in _AGE_PART.findall(text)), timedelta())
        moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError("must be an offset, an ISO time such as 2026-03-01T14:00Z, or an age such as 2h") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def locate(reader: Reader, span: RangeSettings) -> dict[int, range]:
    """The offsets to read in each partition. They are fixed here, so later records are left out."""
    extent = reader.extent()
    if missing := set(span.partitions) - extent.keys():
        raise UfaformerError(f"topic {span.topic} has no partition {min(missing)}: it has 0 to {max(extent)}")
    end = max(held.stop for held in extent.values())
    extent = {partition: extent[partition] for partition in span.partitions or extent}
    now = datetime.now(UTC)
    since = parse_bound(span.since or "0", now)
    until = parse_bound(span.until, now) if span.until else None
    for flag, bound in (("--since", since), ("--until", until)):
        if isinstance(bound, int) and bound > end:
            hint = "write a date as 2026-03-01, and a time as 2026-03-01T14:00Z"
            raise UfaformerError(f"{flag} {bound} is an offset past the end of every partition ({end}): {hint}")
    if type(since) is type(until) and since > until:  # type: ignore[operator]
        raise UfaformerError("--since is later than --until")

    def offsets(bound: int | datetime | None) -> dict[int, int]:
        if isinstance(bound, datetime):
            found = reader.offsets_at(extent, max(0, int(bound.timestamp() * 1000)))
        else:
            found = {} if bound is None else dict.fromkeys(extent, bound)
        return {p: min(max(found.get(p, held.stop), held.start), held.stop) for p, held in extent.items()}

    starts, stops = offsets(since), offsets(until)
    return {partition: range(starts[partition], stops[partition]) for partition in extent}


class Records(Iterator[Record]):
    """The records at fixed offsets, in order within each partition. It connects when the first is asked for."""

    def __init__(self, kafka: KafkaSettings, topic: str, ranges: Mapping[int, range]) -> None:
        self.at_most = sum(map(len, ranges.values()))
        """Their number, unless compaction or transactions have left gaps."""
        self._records = self._read(kafka, topic, ranges)

    def __next__(self) -> Record:
        return next(self._records)

    @staticmethod
    def _read(kafka: KafkaSettings, topic: str, ranges: Mapping[int, range]) -> Iterator[Record]:
        with Reader(kafka, topic) as reader:
            yield from (received.to_record() for received in reader.read(ranges))


def read_range(kafka: KafkaSettings, span: RangeSettings) -> Records:
    """The call itself checks the topic and fixes the end, so make it before loading a model."""
    with Reader(kafka, span.topic) as reader:
        return Records(kafka, span.topic, locate(reader, span))


def read_recent(kafka: KafkaSettings, topic: str, count: int) -> Records:
    """The last `count` records or so, shared between the partitions."""
    with Reader(kafka, topic) as reader:
        extent = reader.extent()
    ranges = {}
    for position, (partition, held) in enumerate(sorted(extent.items(), key=lambda item: len(item[1]))):
        taken = min(len(held), count // (len(extent) - position))
        ranges[partition] = range(held.stop - taken, held.stop)
        count -= taken
    return Records(kafka, topic, ranges)
