"""Reading a topic outside any group."""

import time
from collections.abc import Iterable, Iterator, Mapping

from kafka import errors

from ufaformer_worker.adapters.kafka.client import STALL_SECONDS
from ufaformer_worker.adapters.kafka.consumer import Consumer
from ufaformer_worker.kafka_options import STATIC_MEMBER, option_name
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.messages import Bookmark, Received


class Reader(Consumer):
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


def require_topics(settings: KafkaSettings, first: str, *others: str) -> None:
    """Raise one clear error if the cluster or a topic is missing."""
    with Reader(settings, first) as reader:
        for topic in (first, *others):
            reader.partitions(topic)
