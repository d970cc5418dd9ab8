"""`run --dry-run`: what would become of a topic's recent records."""

from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ufaformer.errors import UfaformerError
from ufaformer_schemas import Report
from ufaformer_worker.adapters.kafka import Reader
from ufaformer_worker.kafka_settings import KafkaSettings, StreamSettings
from ufaformer_worker.messages import origin
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.progress import track
from ufaformer_worker.ranges import read_recent
from ufaformer_worker.settings import PipelineSettings

FATES = {
    "scored": "scored",
    "partial": "scored",
    "not_applicable": "skipped",
    "retracted": "skipped",
    "failed": "refused",
}


def rehearse(kafka: KafkaSettings, stream: StreamSettings, settings: PipelineSettings, sample: int) -> None:
    """It uses the real model and fetches real images, but joins no group and leaves the cache alone."""
    records = read_recent(kafka, stream.input_topic, sample)
    if not records.at_most:
        raise UfaformerError(f"topic {stream.input_topic} is empty, so there is nothing to try")
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], Report] = {}
    flagged = captions = 0
    with Pipeline(settings, replay=True) as pipeline:
        for outcome in track(pipeline.map(records), "trying", records.at_most):
            report = outcome.report
            kind = report.status, report.reason.code if report.reason else ""
            counts[kind] += 1
            examples.setdefault(kind, report)
            flagged += bool(report.flagged)
            captions += report.text_read is not None

    table = Table("Records", "Status", "Reason", "For example", box=None)
    fates: Counter[str] = Counter()
    for (status, code), count in counts.most_common():
        report = examples[status, code]
        example = f"{origin(report.source)}: {report.reason.message}" if report.reason else origin(report.source)
        table.add_row(str(count), status, code, Text(example, overflow="fold"))
        fates[FATES[status]] += count
    console = Console(highlight=False, markup=False)
    print(f"Of {counts.total()} recent records, {fates['scored']} would be scored ({flagged} flagged),", end=" ")
    print(f"{fates['skipped']} skipped and {fates['refused']} refused.")
    print(f"A caption was read in {captions} of the {fates['scored']} scored.\n")
    console.print(table)
    print("\nNothing was committed or produced.")
    with Reader(kafka, stream.input_topic) as reader:
        for topic in (stream.output_topic, stream.dead_letter_topic):
            try:
                reader.partitions(topic)
            except UfaformerError as error:
                print(f"Before a real run: {error}.")
