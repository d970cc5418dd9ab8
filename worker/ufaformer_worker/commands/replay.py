import sys
from collections import Counter
from collections.abc import Iterator

import structlog

from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.kafka import Producer, require_topics
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.messages import origin, report_message
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.progress import track
from ufaformer_worker.ranges import RangeSettings, read_range
from ufaformer_worker.record import Outcome
from ufaformer_worker.settings import PipelineSettings

log = structlog.get_logger()


def replay(
    *, kafka: KafkaSettings, span: RangeSettings, settings: PipelineSettings, to_topic: str | None = None
) -> None:
    """Score a range of a topic again. It joins no group, commits nothing and uses no cache.

    Args:
        to_topic: Produce the reports to this topic instead of printing them.
    """
    if to_topic == span.topic:
        raise UfaformerError("--to-topic must not be the topic that is replayed")
    if to_topic:
        require_topics(kafka, to_topic)
    records = read_range(kafka, span)
    statuses: Counter[str] = Counter()
    with Pipeline(settings, replay=True) as pipeline:
        outcomes = track(
            pipeline.map(records), "replaying", records.at_most, bar=bool(to_topic) or not sys.stdout.isatty()
        )
        statuses.update(_produce(kafka, to_topic, outcomes) if to_topic else _print(outcomes))
    log.info("replayed", posts=statuses.total(), **statuses)
    if statuses["not_written"]:
        raise UfaformerError(f"{statuses['not_written']} reports were too large for topic {to_topic}")


def _print(outcomes: Iterator[Outcome]) -> Iterator[str]:
    for outcome in outcomes:
        sys.stdout.buffer.write(outcome.report.model_dump_json().encode() + b"\n")
        sys.stdout.buffer.flush()
        yield outcome.report.status


def _produce(kafka: KafkaSettings, topic: str, outcomes: Iterator[Outcome]) -> Iterator[str]:
    with Producer(kafka, topic) as producer:
        for report, error in producer.send_all((each.report, report_message(topic, each)) for each in outcomes):
            if error:
                log.error("report not written", origin=origin(report.source), cause=str(error))
            yield "not_written" if error else report.status
