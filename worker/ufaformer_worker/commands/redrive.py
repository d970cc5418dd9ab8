from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import Annotated

import structlog
from cyclopts import Parameter
from pydantic import BaseModel, ValidationError

from ufaformer.errors import UfaformerError
from ufaformer_schemas import Code
from ufaformer_worker.adapters.kafka import Producer, Reader, require_topics
from ufaformer_worker.deadletters import REDRIVEN, Envelope, own_headers
from ufaformer_worker.kafka_settings import DEAD_LETTER_TOPIC, GROUP, KafkaSettings
from ufaformer_worker.messages import Bookmark, Message, Received
from ufaformer_worker.progress import track

log = structlog.get_logger()

MAX_REFUSED = 100  # in one partition: their offsets must fit in the metadata of a commit


def redrive(
    *,
    kafka: KafkaSettings,
    dead_letter_topic: str = DEAD_LETTER_TOPIC,
    group: str = GROUP,
    reason: Annotated[tuple[Code, ...], Parameter(consume_multiple=True)] = (),
    again: bool = False,
    to_topic: str | None = None,
) -> None:
    """Send dead letters back to the topic that they came from. Each is sent once, however often this is run.

    Args:
        dead_letter_topic: The topic of dead letters.
        group: The workers' group. Progress is kept under this name with `-redrive` added.
        reason: Send only those with these reasons. The rest wait for a later run.
        again: Also send records that were redriven before and failed again.
        to_topic: Send them here instead.
    """
    if to_topic == dead_letter_topic:
        raise UfaformerError("--to-topic must not be the dead-letter topic")
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        letters = stack.enter_context(Reader(kafka, dead_letter_topic, f"{group}-redrive"))
        producer = stack.enter_context(Producer(kafka))
        extent, saved = letters.extent(), letters.bookmarks()
        progress = {partition: _Progress(held, saved.get(partition)) for partition, held in extent.items()}
        checked = cache(lambda topic: require_topics(kafka, topic))
        reader_of = cache(lambda topic: stack.enter_context(Reader(kafka, topic)))

        def lose(letter: Received, cause: object) -> None:
            log.error("not redriven", partition=letter.partition, offset=letter.offset, cause=str(cause))
            counts["failed"] += 1

        def messages() -> Iterator[tuple[tuple[Received, Envelope], Message]]:
            origins = set()
            for letter in letters.read({partition: each.unread for partition, each in progress.items()}):
                if (envelope := Envelope.of(letter)) is None:
                    lose(letter, "it has no reason and origin in its headers")
                elif progress[letter.partition].was_sent(letter, envelope):
                    origins.add(envelope.origin)
                elif (reason and envelope.reason not in reason) or (envelope.redriven and not again):
                    progress[letter.partition].leave(letter)
                    counts["left"] += 1
                else:
                    progress[letter.partition].choose(letter, envelope)
                    checked(topic := to_topic or envelope.topic)
                    record = _original(reader_of(envelope.topic), envelope) if envelope.pointer else letter
                    if record is None:
                        lose(letter, f"it points to {envelope.origin}, which is no longer there")
                    elif envelope.origin not in origins:  # a worker's crash can leave two letters for one record
                        origins.add(envelope.origin)
                        headers = [*own_headers(record), (REDRIVEN, b"true")]
                        partition = envelope.partition if topic == envelope.topic else None
                        yield (letter, envelope), Message(topic, record.key, record.value, headers, partition)

        try:
            for (letter, envelope), error in track(producer.send_all(messages()), "redriving"):
                if error:
                    lose(letter, error)
                    progress[letter.partition].refused(letter)
                else:
                    progress[letter.partition].sent(letter, envelope)
                    counts["sent"] += 1
            for each in progress.values():
                each.finish()
        finally:
            letters.commit({partition: each.bookmark() for partition, each in progress.items()})
    print(f"Sent {counts['sent']} dead letters again, and left {counts['left']} for a later run.")
    if counts["failed"]:
        raise UfaformerError(f"{counts['failed']} dead letters could not be sent again")


def _original(reader: Reader, pointer: Envelope) -> Received | None:
    if pointer.offset not in reader.extent().get(pointer.partition, ()):
        return None
    return next(iter(list(reader.read({pointer.partition: range(pointer.offset, pointer.offset + 1)}))), None)


class _Note(BaseModel, extra="forbid"):
    sent: dict[str, int] = {}
    refused: set[int] = set()


class _Progress:
    """For one partition: the first unsent letter, how far each kind has been sent beyond it, and the exceptions."""

    def __init__(self, held: range, saved: Bookmark | None) -> None:
        self._offset = max(held.start, saved.offset if saved else 0)
        self.unread = range(self._offset, held.stop)
        self._first_left = held.stop
        self._chosen: set[str] = set()
        self._retried: set[int] = set()
        try:
            note = _Note.model_validate_json(saved.note if saved else "")
        except ValidationError:
            note = _Note()
        self._sent, self._refused = note.sent, {offset for offset in note.refused if offset in self.unread}

    def was_sent(self, letter: Received, envelope: Envelope) -> bool:
        return letter.offset < self._sent.get(envelope.kind, 0) and letter.offset not in self._refused

    def sent(self, letter: Received, envelope: Envelope) -> None:
        self._sent[envelope.kind] = max(letter.offset + 1, self._sent.get(envelope.kind, 0))
        self._refused.discard(letter.offset)

    def refused(self, letter: Received) -> None:
        self._retried.discard(letter.offset)
        self._refused.add(letter.offset)
        if len(self._refused) > MAX_REFUSED:
            raise UfaformerError(f"over {MAX_REFUSED} dead letters are too large for their topic: raise its size limit")

    def leave(self, letter: Received) -> None:
        self._first_left = min(self._first_left, letter.offset)

    def choose(self, letter: Received, envelope: Envelope) -> None:
        self._chosen.add(envelope.kind)
        self._retried |= {letter.offset} & self._refused

    def finish(self) -> None:
        self._sent |= dict.fromkeys(self._chosen, self.unread.stop)
        self._refused -= self._retried  # such as a pointer whose record has since expired
        self._offset = min({self._first_left, *self._refused})

    def bookmark(self) -> Bookmark:
        ahead = {kind: offset for kind, offset in self._sent.items() if offset > self._offset}
        return Bookmark(self._offset, _Note(sent=ahead, refused=self._refused).model_dump_json())
