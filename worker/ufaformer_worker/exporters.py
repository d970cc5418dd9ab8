"""Set up the OpenTelemetry SDK: Prometheus always, and OTLP where the standard OTEL_* variables ask for it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any, Literal

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client import CollectorRegistry, ProcessCollector

from ufaformer.errors import UfaformerError
from ufaformer_worker.telemetry import Telemetry

_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}


@contextmanager
def exporting(registry: CollectorRegistry) -> Iterator[Telemetry]:
    """Telemetry that `registry` can be scraped for. Leaving sends what is still unsent."""
    ours = {
        "service.name": "ufaformer",
        "service.version": version("ufaformer"),
        "service.instance.id": str(uuid.uuid4()),
    }
    resource = Resource.create(ours).merge(OTELResourceDetector().detect())
    ProcessCollector(registry=registry)
    with ExitStack() as stack:
        tracers = None
        if spans := _otlp("TRACES"):
            tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
            tracers.add_span_processor(BatchSpanProcessor(spans))
            stack.callback(tracers.shutdown)
        readers: list[MetricReader] = [PrometheusMetricReader(registry=registry, scope_info_enabled=False)]
        if metrics := _otlp("METRICS"):
            readers.append(PeriodicExportingMetricReader(metrics))
        meters = MeterProvider(readers, resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False)
        stack.callback(meters.shutdown)
        yield Telemetry(meters, tracers)


def _otlp(signal: Literal["TRACES", "METRICS"]) -> Any:
    """The signal's OTLP exporter, which reads its other variables itself; or None."""

    def setting(name: str) -> str:
        return os.getenv(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}") or ""

    default = "otlp" if setting("ENDPOINT") else "none"
    chosen = {name.strip() for name in (os.getenv(f"OTEL_{signal}_EXPORTER") or default).lower().split(",")}
    if unknown := chosen - {"otlp", "none", "prometheus"}:
        raise UfaformerError(f"OTEL_{signal}_EXPORTER names {min(unknown)!r}: use otlp or none")
    if "otlp" not in chosen:
        return None
    if (protocol := setting("PROTOCOL") or "http/protobuf") not in _PACKAGES:
        raise UfaformerError(f"the OTLP protocol {protocol!r} is not supported: use {' or '.join(_PACKAGES)}")
    module, name = ("trace", "OTLPSpanExporter") if signal == "TRACES" else ("metric", "OTLPMetricExporter")
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}.{module}_exporter"), name)()
