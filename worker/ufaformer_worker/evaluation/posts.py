"""The posts that a command reads, perhaps several times: a file, or a range of a topic."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.files import read_records
from ufaformer_worker.adapters.kafka import Reader
from ufaformer_worker.kafka_settings import KafkaFlags, KafkaSettings
from ufaformer_worker.ranges import RangeSettings, Records, locate
from ufaformer_worker.record import Record


def open_posts(file: Path | None, kafka: KafkaFlags | None, span: RangeSettings | None) -> Iterable[Record]:
    """A file comes first, since a shared settings file may name a topic for other commands."""
    if file:
        return _File(file)
    if not span or not kafka or not kafka.bootstrap_servers:
        raise UfaformerError("name a file of posts, or a topic with --topic and --bootstrap-servers")
    try:
        checked = KafkaSettings(**dict(kafka))
    except ValidationError as error:
        raise UfaformerError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    return _Range(checked, span)


class _File:
    def __init__(self, path: Path) -> None:
        path.stat()  # a wrong name fails before the model loads
        self._path, self._read = path, False

    def __iter__(self) -> Iterator[Record]:
        if self._read and not self._path.is_file():
            raise UfaformerError(f"{self._path} must be read more than once, so it cannot be a pipe")
        self._read = True
        return read_records(self._path)


class _Range:
    """Its offsets are fixed once, so that every pass over a live topic sees the same posts."""

    def __init__(self, kafka: KafkaSettings, span: RangeSettings) -> None:
        self._kafka, self._topic = kafka, span.topic
        with Reader(kafka, span.topic) as reader:
            self._offsets = locate(reader, span)

    def __iter__(self) -> Iterator[Record]:
        return Records(self._kafka, self._topic, self._offsets)
