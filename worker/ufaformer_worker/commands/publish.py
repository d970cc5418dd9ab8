import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pybase64
import structlog

from ufaformer.errors import InputError, UfaformerError
from ufaformer.references import read_local, scheme_of
from ufaformer_schemas import Source
from ufaformer_worker.adapters.files import read_records, starts_as_image
from ufaformer_worker.adapters.kafka import Producer, require_topics
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.mapping import Mapper, MappingSettings
from ufaformer_worker.messages import Message
from ufaformer_worker.progress import track
from ufaformer_worker.record import Record

log = structlog.get_logger()


def publish(
    file: Path,
    /,
    *,
    topic: str,
    kafka: KafkaSettings,
    mapping: MappingSettings = MappingSettings(),  # noqa: B008
) -> None:
    """Put a file of posts on a topic, keyed by id, with local images inlined. A bad line is named and fails alone.

    Args:
        file: Posts as JSON Lines, a JSON array or CSV.
        topic: The topic of posts.
    """
    mapper = Mapper(mapping)
    counts: Counter[str] = Counter()

    def refuse(source: Source, cause: Exception) -> None:
        log.error("not published", file=source.file, line=source.line, cause=str(cause))
        counts["refused"] += 1

    def messages() -> Iterator[tuple[Source, Message]]:
        for record in read_records(file):
            try:
                yield record.source, _message(topic, record, mapper)
            except InputError as error:
                refuse(record.source, error)

    require_topics(kafka, topic)
    with Producer(kafka, topic) as producer:
        for source, error in track(producer.send_all(messages()), "publishing"):
            if error:
                refuse(source, error)
            else:
                counts["published"] += 1
    print(f"Published {counts['published']} of {counts.total()} posts to {topic}.")
    if counts["refused"]:
        raise UfaformerError(f"{counts['refused']} of the posts in {file} were not published")


def _message(topic: str, record: Record, mapper: Mapper) -> Message:
    mapped = mapper.map(record.value)
    if mapped.status == "failed" and mapped.reason:
        raise InputError(mapped.reason.code, mapped.reason.message)
    assert isinstance(record.value, dict)
    row = record.value
    if paths := {ref for ref in (mapped.post.image_refs if mapped.post else ()) if ref and scheme_of(ref) == "file"}:
        inlined = set()

        def inline(ref: object) -> object:
            if isinstance(ref, list):
                return [inline(item) for item in ref]
            if not (isinstance(ref, str) and ref in paths):
                return ref
            inlined.add(ref)
            if not starts_as_image(data := read_local(ref, record.base)):
                # It could be any file that this user can read. The worker fails the image as it would have anyway.
                log.warning("not an image, so it is sent empty", file=record.source.file, line=record.source.line)
                data = b""
            return {"base64": pybase64.b64encode_as_string(data)}

        row = row | {field: inline(row[field]) for field in ("image", "images") if field in row}
        if inlined != paths:
            raise InputError("image_refused", "a local image can be inlined only from the field image or images")
    key = None if mapped.post_id is None else str(mapped.post_id).encode()
    return Message(topic, key, json.dumps(row, separators=(",", ":")).encode())
