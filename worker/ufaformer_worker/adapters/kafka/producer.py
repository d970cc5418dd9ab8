"""Writing to topics."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from kafka import KafkaProducer, errors

from ufaformer.limits import MAX_RECORD_BYTES, MIB
from ufaformer_worker.adapters.kafka.client import STALL_SECONDS, Client
from ufaformer_worker.kafka_options import PRODUCER
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.messages import DeliveryError, Message, TooLargeError

T = TypeVar("T")

WINDOW_BYTES = 32 * MIB
WEEK_MS = 7 * 86_400_000


class Producer(Client):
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
