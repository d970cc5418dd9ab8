"""What the worker measures and traces. With no providers, each call costs at most a dictionary update."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Literal

from opentelemetry import propagate, trace
from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation
from opentelemetry.trace import Link, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace import Span as Span

from ufaformer_schemas import ModelId, Report
from ufaformer_worker import instruments as m
from ufaformer_worker.record import Record

Stage = Literal["fetch", "cache", "decode", "queue", "model", "total"]
Series = tuple[m.Metric, tuple[str, ...]]

DRIFT_WINDOW, DRIFT_MINIMUM = 2000, 200
MAX_TRACE_HEADER = 512
_TRACE_HEADERS = ("traceparent", "tracestate")


class Telemetry:
    """Thread safe. Counts are kept here and read by the SDK in one snapshot, so that they balance in every scrape."""

    def __init__(self, meters: MeterProvider | None = None, tracers: TracerProvider | None = None) -> None:
        self._tracer = tracers.get_tracer("ufaformer") if tracers else None
        self._lock = threading.Lock()
        self._counts: Counter[Series] = Counter(dict.fromkeys(_FROM_ZERO, 0))
        self._snapshot: Mapping[Series, float] = {}
        self._lag: Mapping[tuple[str, int], int] = {}
        self._oldest: float | None = None
        self._bundle: ModelId | None = None
        self._expected: Sequence[float] = ()
        self._recent: deque[float] = deque(maxlen=DRIFT_WINDOW)
        self._histograms: dict[m.Metric, Histogram] = {}
        if meters:
            self._register(meters)

    def consumed(self, records: int = 1) -> None:
        self._count(m.CONSUMED, by=records)

    def reported(self) -> None:
        self._count(m.REPORTED)

    def filtered(self) -> None:
        self._count(m.FILTERED)

    def abandoned(self, records: int = 1) -> None:
        self._count(m.ABANDONED, by=records)

    def backlog(self, lag: Mapping[tuple[str, int], int], oldest: float | None) -> None:
        """Lag by assigned topic and partition, and the `time.monotonic()` at which the oldest record in flight came."""
        self._lag, self._oldest = dict(lag), oldest

    def cache(self, result: Literal["hit", "miss", "shared", "corrupt", "unavailable"]) -> None:
        self._count(m.CACHE, result)

    def cache_error(self, operation: str) -> None:
        self._count(m.CACHE_ERRORS, operation)

    def swap(self, result: Literal["switched", "refused"]) -> None:
        self._count(m.SWAPS, result)

    def serving(self, bundle: ModelId, histogram: Sequence[float]) -> None:
        with self._lock:
            self._bundle, self._expected = bundle, histogram
            self._recent.clear()

    def stage(self, stage: Stage, seconds: float) -> None:
        if self._histograms:
            self._histograms[m.STAGE].record(seconds, {"stage": stage})

    def start_post(self, record: Record) -> Span | None:
        if not self._tracer:
            return None
        parent = propagate.extract({name: value.decode("latin-1") for name, value in _trace_headers(record)})
        attributes: dict[str, str | int] = {
            "messaging.system": "kafka",
            "messaging.destination.name": record.source.topic or "",
            "messaging.destination.partition.id": str(record.source.partition),
            "messaging.kafka.offset": record.source.offset or 0,
        }
        return self._tracer.start_span("process post", parent, SpanKind.CONSUMER, attributes)

    def finish_post(self, record: Record, report: Report, span: Span | None) -> list[tuple[str, bytes]]:
        """Count a report, and give the headers that carry its trace on."""
        reason = report.reason.code if report.reason else "none"
        with self._lock:
            self._counts[m.OUTCOMES, (report.status, reason)] += 1
            self._counts[m.FLAGGED, ()] += bool(report.flagged)
            if report.score is not None and report.model == self._bundle:
                self._recent.append(report.score)
        if self._histograms and report.score is not None:
            self._histograms[m.SCORE].record(report.score)
        if span is None:
            return _trace_headers(record)
        span.set_attributes(
            {
                "ufaformer.report_id": report.report_id,
                "ufaformer.status": report.status,
                "ufaformer.reason": reason,
                "ufaformer.cached": report.cached,
                "ufaformer.bundle": report.model.fingerprint,
            }
        )
        if report.status == "failed":
            span.set_status(StatusCode.ERROR, reason)
        span.end()
        carrier: dict[str, str] = {}
        propagate.inject(carrier, trace.set_span_in_context(span))
        return [(name, value.encode()) for name, value in carrier.items()]

    @contextmanager
    def batch(self, size: int, waits: Sequence[float], posts: Iterable[Span | None]) -> Iterator[None]:
        started, started_ns = time.monotonic(), time.time_ns()
        yield
        self.stage("model", time.monotonic() - started)
        for wait in waits:
            self.stage("queue", wait)
        if self._histograms:
            self._histograms[m.BATCH_FILL].record(len(waits) / size)
        links = [Link(span.get_span_context()) for span in dict.fromkeys(posts) if span and span.is_recording()]
        if self._tracer and links:
            sizes = {"messaging.batch.message_count": len(waits)}
            self._tracer.start_span("score batch", attributes=sizes, links=links, start_time=started_ns).end()

    def _count(self, metric: m.Metric, *labels: str, by: int = 1) -> None:
        with self._lock:
            self._counts[metric, labels] += by

    def _register(self, meters: MeterProvider) -> None:
        meter = meters.get_meter("ufaformer")
        for metric in m.METRICS:
            if metric.kind == "histogram":
                self._histograms[metric] = meter.create_histogram(
                    metric.name, description=metric.help, explicit_bucket_boundaries_advisory=metric.buckets
                )
            elif metric.kind == "counter":
                meter.create_observable_counter(metric.name, [partial(self._observe, metric)], description=metric.help)
            else:
                meter.create_observable_gauge(metric.name, [partial(self._observe, metric)], description=metric.help)

    def _observe(self, metric: m.Metric, _: CallbackOptions) -> list[Observation]:
        if metric is m.METRICS[0]:  # the SDK makes one collection at a time, in the order of registration
            self._snapshot = self._read()
        return [
            Observation(value, dict(zip(metric.labels, labels, strict=True)))
            for (owner, labels), value in self._snapshot.items()
            if owner is metric
        ]

    def _read(self) -> dict[Series, float]:
        with self._lock:
            values: dict[Series, float] = dict(self._counts)
            bundle, expected, recent = self._bundle, self._expected, list(self._recent)
        values[m.IN_FLIGHT, ()] = values[m.CONSUMED, ()] - sum(
            values[end, ()] for end in (m.REPORTED, m.FILTERED, m.ABANDONED)
        )
        values[m.OLDEST, ()] = 0 if (oldest := self._oldest) is None else time.monotonic() - oldest
        values |= {(m.LAG, (topic, str(partition))): lag for (topic, partition), lag in self._lag.items()}
        if bundle:
            values[m.BUNDLE, (bundle.name, bundle.fingerprint)] = 1
        if expected and len(recent) >= DRIFT_MINIMUM:
            values[m.DRIFT, ()] = drift(recent, expected)
        return values


def drift(scores: Sequence[float], expected: Sequence[float]) -> float:
    """The total variation distance: the share of the scores that would have to change bins to match `expected`."""
    bins = Counter(min(int(score * len(expected)), len(expected) - 1) for score in scores)
    return sum(abs(bins[index] / len(scores) - share) for index, share in enumerate(expected)) / 2


def _trace_headers(record: Record) -> list[tuple[str, bytes]]:
    found = {name: value for name, value in record.headers if name in _TRACE_HEADERS}
    return [(name, value) for name, value in found.items() if value and len(value) <= MAX_TRACE_HEADER]


# A series that first appears at 1 shows no increase, so an alert would miss the first event.
_FROM_ZERO: list[Series] = [
    *((metric, ()) for metric in (m.CONSUMED, m.REPORTED, m.FILTERED, m.ABANDONED, m.FLAGGED)),
    *((m.CACHE, (result,)) for result in ("hit", "miss", "shared", "corrupt", "unavailable")),
    *((m.CACHE_ERRORS, (operation,)) for operation in ("read", "write")),
    *((m.SWAPS, (result,)) for result in ("switched", "refused")),
    (m.OUTCOMES, ("scored", "none")),
    (m.OUTCOMES, ("failed", "poison_record")),
]
