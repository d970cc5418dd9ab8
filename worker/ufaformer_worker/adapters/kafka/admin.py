"""Making and deleting topics."""

from collections.abc import Mapping

from kafka import KafkaAdminClient

from ufaformer_worker.adapters.kafka.client import Client
from ufaformer_worker.kafka_settings import KafkaSettings


class Admin(Client):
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
