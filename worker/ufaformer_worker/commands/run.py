from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter, validators

from ufaformer.bundle import Bundle
from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.kafka import Member, Producer, Reader, require_topics
from ufaformer_worker.kafka_options import STATIC_MEMBER, option_name
from ufaformer_worker.kafka_settings import KafkaSettings, StreamSettings
from ufaformer_worker.messages import Bookmark
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.processes import share_of_cores, stop_signals, stop_with_parent, supervise
from ufaformer_worker.pump import Pump
from ufaformer_worker.settings import CacheSettings, MonitorSettings, PipelineSettings

Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]


def run(
    *,
    kafka: KafkaSettings,
    stream: StreamSettings,
    settings: PipelineSettings,
    cache: CacheSettings | None = None,
    monitoring: MonitorSettings = MonitorSettings(),  # noqa: B008
    processes: Count = 1,
    dry_run: bool = False,
    sample: Count = 200,
    child: Annotated[tuple[int, str] | None, Parameter(show=False)] = None,
) -> None:
    """Score the posts of a Kafka topic and produce reports, until SIGTERM or Ctrl-C.

    Args:
        processes: Members of the group to run under this command. One process cannot keep a large GPU fed.
        dry_run: Score recent records and show what would become of them. It commits and produces nothing.
        sample: How many recent records a dry run reads.
    """
    if dry_run:
        from ufaformer_worker.dryrun import rehearse

        rehearse(kafka, stream, settings, sample)
        return

    from ufaformer_worker.health import monitor_group  # the telemetry SDK is slow to import

    with stop_signals() as stopping:
        if child:
            index, address = child
            stop_with_parent()
            settings = settings.model_copy(update={"threads": settings.threads or share_of_cores(processes)})
            _serve(_for_child(kafka, index), stream, settings, cache, monitoring, address, stopping)
            return
        require_topics(kafka, stream.input_topic, stream.output_topic, stream.dead_letter_topic)
        Bundle.open(settings.model)  # fails once, and before torch is imported
        if stream.start == "latest":
            _skip_the_backlog(kafka, stream)
        if processes == 1:
            _serve(kafka, stream, settings, cache, monitoring, None, stopping)
        else:
            with monitor_group(monitoring, processes) as addresses:
                supervise([["--child", str(index), address] for index, address in enumerate(addresses)], stopping)


def _serve(
    kafka: KafkaSettings,
    stream: StreamSettings,
    settings: PipelineSettings,
    cache: CacheSettings | None,
    monitoring: MonitorSettings,
    address: str | None,
    stopping: Callable[[], bool],
) -> None:
    from ufaformer_worker.health import monitor

    if stopping():  # before the slow part
        return
    with (
        monitor(monitoring, address) as health,
        Pipeline(settings, cache, follow=True, telemetry=health.telemetry) as pipeline,
    ):
        health.watch(pipeline)
        with (
            Producer(kafka, stream.output_topic, stream.dead_letter_topic, patient=True) as producer,
            Member(kafka, stream.input_topic, stream.group) as member,
        ):
            Pump(member, producer, pipeline, stream, health.telemetry).run(stopping)


def _skip_the_backlog(kafka: KafkaSettings, stream: StreamSettings) -> None:
    """Only for a new group. The client's own `latest` would also skip the first posts of any partition added later."""
    with Reader(kafka, stream.input_topic, stream.group) as reader:
        if not reader.bookmarks():
            try:
                reader.commit({partition: Bookmark(held.stop) for partition, held in reader.extent().items()})
            except UfaformerError:
                if not reader.bookmarks():  # otherwise another worker got there first
                    raise


def _for_child(kafka: KafkaSettings, index: int) -> KafkaSettings:
    """Static members need names of their own."""
    options = {
        name: f"{value}-{index}" if option_name(name) == STATIC_MEMBER else value
        for name, value in kafka.kafka_option.items()
    }
    return kafka.model_copy(update={"kafka_option": options})
