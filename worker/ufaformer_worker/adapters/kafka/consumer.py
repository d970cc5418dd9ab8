"""What a reader and a group member share."""

from collections.abc import Iterable, Mapping
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.kafka.client import Client
from ufaformer_worker.kafka_options import CONSUMER
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.messages import Bookmark, Received

GROUP_CALL_MS = 3_000

# These pass by themselves: a broker is away, or the group is changing.
TRANSIENT = (
    errors.RetriableError,
    errors.UnknownBrokerIdError,
    errors.CommitFailedError,
    errors.RebalanceInProgressError,
)


class Consumer(Client):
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
        except TRANSIENT:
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
