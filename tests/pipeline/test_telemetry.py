import json
import os
import re
import shutil
import socket
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from structlog.testing import capture_logs

from tests.support.pipelines import Spy, pipeline_of, post, record, reports
from tests.support.servers import PATIENCE, produce, read, unique, wait_until
from ufaformer.bundle import Bundle, Calibration
from ufaformer.errors import UfaformerError
from ufaformer_worker import instruments
from ufaformer_worker.health import monitor, monitor_group
from ufaformer_worker.local import HOST, Server, free_port
from ufaformer_worker.settings import CacheSettings, MonitorSettings
from ufaformer_worker.telemetry import drift

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACED = [("traceparent", f"00-{TRACE}-{PARENT}-01".encode())]


@pytest.fixture(autouse=True)
def no_outside_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def settings():
    return MonitorSettings(monitor_port=free_port(), stall_seconds=0.3)


@pytest.fixture
def get(settings):
    with httpx2.Client(base_url=f"http://{HOST}:{settings.monitor_port}", trust_env=False, timeout=PATIENCE) as client:
        yield client.get


def scrape(get):
    """{(name, *label values): value}"""
    samples = [sample for family in text_string_to_metric_families(get("/metrics").text) for sample in family.samples]
    return {(sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value for sample in samples}


def probes(get):
    return get("/ready").status_code, get("/live").status_code


def test_every_listed_metric_is_scraped_with_the_right_value(bundle_dir, tmp_path, settings, get):
    all_low = Calibration(histogram=[1.0] + [0.0] * 9)
    bundle = Bundle.open(bundle_dir).copy_to(tmp_path / "bundle", note="", calibration=all_low)
    with monitor(settings) as own, pipeline_of(Spy(bundle.path), telemetry=own.telemetry) as pipeline:
        made = reports(pipeline, [record(number) for number in range(200)] + [record(200, value=b"{")])
        own.telemetry.backlog({("posts", 0): 7, ("posts", 1): 2}, time.monotonic() - 100)
        values = scrape(get)
        own.telemetry.backlog({("posts", 1): 0}, None)
        later = scrape(get)
    names = {key[0].removesuffix("_bucket") for key in values}
    assert {metric.scraped_as for metric in instruments.METRICS} <= names
    assert values["ufaformer_outcomes_total", "none", "scored"] == values["ufaformer_score_count",] == 200
    assert values["ufaformer_outcomes_total", "invalid_json", "failed"] == 1
    assert values["ufaformer_flagged_total",] == sum(bool(report.flagged) for report in made)
    assert values["ufaformer_stage_seconds_count", "decode"] == values["ufaformer_stage_seconds_count", "queue"] == 200
    assert values["ufaformer_batch_fill_sum",] == pytest.approx(200 / 32)
    assert values["ufaformer_score_drift",] == pytest.approx(sum(report.score >= 0.1 for report in made[:200]) / 200)
    assert values["ufaformer_bundle_info", bundle.id.fingerprint, "miniature"] == 1
    assert values["ufaformer_lag", "0", "posts"] == 7
    assert values["ufaformer_oldest_unfinished_seconds",] >= 100
    assert ("ufaformer_lag", "0", "posts") not in later
    assert later["ufaformer_oldest_unfinished_seconds",] == 0


def test_the_manual_lists_every_metric_and_no_other():
    page = (Path(__file__).parents[2] / "docs/telemetry.md").read_text("utf-8")
    assert set(re.findall(r"ufaformer_[a-z_]+", page)) == {metric.scraped_as for metric in instruments.METRICS}


def test_drift_runs_from_0_for_the_same_scores_to_1_for_disjoint_ones():
    halves = [0.5] + [0.0] * 8 + [0.5]
    assert [drift(scores, halves) for scores in ([0.0, 1.0], [0.0, 0.05], [0.5])] == [0, 0.5, 1]


def test_counts_balance_in_every_scrape_across_processes(settings, get):
    stop = threading.Event()

    def work(telemetry):
        while not stop.wait(0.0001):
            telemetry.consumed(4)
            telemetry.reported()
            telemetry.filtered()
            telemetry.abandoned()

    with ExitStack() as stack:
        for member in stack.enter_context(monitor_group(settings, 2)):
            threading.Thread(target=work, args=[stack.enter_context(monitor(settings, member)).telemetry]).start()
        stack.callback(stop.set)
        for _ in range(10):
            values = scrape(get)
            for process in "01":
                parts = ("reported_total", "filtered_total", "abandoned_total", "in_flight")
                assert values["ufaformer_consumed_total", process] == sum(
                    values[f"ufaformer_{p}", process] for p in parts
                )
        assert values["ufaformer_in_flight", "1"] > 0


def test_readiness_follows_a_forward_pass_and_ignores_a_dead_cache(spy, settings, get):
    with socket.socket() as deaf, monitor(settings) as own:
        deaf.bind((HOST, 0))
        assert probes(get) == (503, 200)
        with pipeline_of(spy, CacheSettings(redis_url=f"redis://{HOST}:{deaf.getsockname()[1]}")) as pipeline:
            own.watch(pipeline)
            assert spy.batches == [1]
            reports(pipeline, [record(0)])
            time.sleep(2 * settings.stall_seconds)  # idle is not stuck
            assert probes(get) == (200, 200)


def test_liveness_fails_while_the_model_is_stuck_and_after_a_fault(spy, settings, get):
    with monitor(settings) as own, pipeline_of(spy) as pipeline:
        own.watch(pipeline)
        spy.gate.clear()
        future = pipeline.submit(record(0))
        wait_until(lambda: probes(get) == (503, 503))
        spy.gate.set()
        future.result(PATIENCE)
        assert probes(get) == (200, 200)
        spy.fault = RuntimeError("CUDA error")
        assert pipeline.submit(record(1)).exception(PATIENCE)
        assert probes(get) == (503, 503)


def test_a_group_is_ready_when_all_its_processes_are_and_dead_when_one_is(spy, settings, get):
    with monitor_group(settings, 2) as members, monitor(settings, members[0]) as first, pipeline_of(spy) as pipeline:
        first.watch(pipeline)
        assert probes(get) == (503, 200)
        with monitor(settings, members[1]) as second:
            second.watch(pipeline)
            assert probes(get) == (200, 200)
        assert probes(get) == (503, 503)


def test_several_workers_start_on_loopback_with_no_flags():
    with capture_logs() as logs, monitor(MonitorSettings()), monitor(MonitorSettings()):
        assert {log["host"] for log in logs} == {"127.0.0.1"}
        assert len({log["port"] for log in logs}) == 2


def test_a_chosen_port_that_is_taken_is_an_error(settings):
    with monitor(settings), pytest.raises(UfaformerError, match=f"port {settings.monitor_port}"), monitor(settings):
        pass


def test_trace_context_passes_through_with_no_exporter(spy):
    with pipeline_of(spy) as pipeline:
        outcome = pipeline.submit(record(0, headers=[*TRACED, ("authorization", b"secret")])).result(PATIENCE)
    assert outcome.headers == TRACED


@pytest.fixture
def collector(monkeypatch):
    """An OTLP receiver on loopback, named by the standard variable. Gives the request bodies by path."""
    bodies = {"/v1/traces": [], "/v1/metrics": []}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer((HOST, 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{HOST}:{server.server_port}")
        yield bodies
        server.shutdown()


def spans_in(collector):
    requests = map(ExportTraceServiceRequest.FromString, collector["/v1/traces"])
    return [span for r in requests for group in r.resource_spans for scope in group.scope_spans for span in scope.spans]


def test_malformed_trace_headers_start_a_new_trace(spy, settings, collector):
    values = [b"\xff\xfe", None, b"0" * 100_000]
    with monitor(settings) as own, pipeline_of(spy, telemetry=own.telemetry) as pipeline:
        outcomes = list(pipeline.map(record(n, headers=[("traceparent", value)]) for n, value in enumerate(values)))
    traces = {span.trace_id.hex() for span in spans_in(collector) if span.name == "process post"}
    assert {dict(outcome.headers)["traceparent"].decode().split("-")[1] for outcome in outcomes} == traces
    assert len(traces) == 3


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "zipkin"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "udp")]
)
def test_an_exporter_that_is_not_supported_is_an_error(settings, collector, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UfaformerError, match=value), monitor(settings):
        pass


@pytest.fixture
def worker(bundle_dir, bootstrap, make_topic, start_worker, settings, get):
    """worker(*flags) starts `ufaformer run` and gives it, once ready, with its input and output topics."""

    def start(*flags):
        posts, output = make_topic(2), make_topic()
        topics = "--input-topic", posts, "--output-topic", output, "--dead-letter-topic", make_topic()
        options = "--model", bundle_dir, "--group", unique("group"), "--monitor-port", settings.monitor_port
        process = start_worker(*topics, *options, *flags)

        def ready():
            assert process.poll() is None
            with suppress(httpx2.TransportError):
                return probes(get) == (200, 200)

        wait_until(ready, "readiness")
        return process, posts, output

    return start


def test_one_trace_runs_from_a_posts_headers_to_its_report(collector, worker, bootstrap):
    process, posts, output = worker()
    produce(bootstrap, posts, [post(0, text="a private caption")], headers=TRACED)
    [report] = read(bootstrap, output, 1)
    process.terminate()
    assert process.wait(PATIENCE) == 0

    [span] = [span for span in spans_in(collector) if span.trace_id.hex() == TRACE]
    assert (span.name, span.parent_span_id.hex()) == ("process post", PARENT)
    assert dict(report.headers)["traceparent"].decode() == f"00-{TRACE}-{span.span_id.hex()}-01"
    assert json.loads(report.value)["report_id"] in str(span.attributes)
    [batch] = [span for span in spans_in(collector) if span.name == "score batch"]
    assert [(link.trace_id, link.span_id) for link in batch.links] == [(span.trace_id, span.span_id)]
    [resource] = ExportMetricsServiceRequest.FromString(collector["/v1/metrics"][-1]).resource_metrics
    sums = {metric.name: metric.sum.data_points for scope in resource.scope_metrics for metric in scope.metrics}
    assert [sums[f"ufaformer_{name}"][0].as_int for name in ("consumed", "reported")] == [1, 1]
    assert "private" not in str(collector) + process.log.read_text()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="prometheus is not installed")
def test_prometheus_scrapes_two_processes_from_one_port(worker, bootstrap, settings, tmp_path):
    job = {"job_name": "worker", "static_configs": [{"targets": [f"{HOST}:{settings.monitor_port}"]}]}
    (tmp_path / "config.yml").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    port = free_port()
    line = ["prometheus", "--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={HOST}:{port}"]

    def value(query):
        answer = httpx2.get(f"http://{HOST}:{port}/api/v1/query", params={"query": query}, trust_env=False)
        return answer.is_success and [float(row["value"][1]) for row in answer.json()["data"]["result"]]

    with Server("prometheus", line, port, tmp_path):
        process, posts, _ = worker("--processes", 2, "--omit-status", "not_applicable")
        # A rebalance in the middle could repeat a record, and the counts would rightly show that.
        wait_until(lambda: all(f'"partitions": [{n}]' in process.log.read_text() for n in (0, 1)), "a partition each")
        wait_until(lambda: value("count(ufaformer_bundle_info)") == [2], "both processes")
        produce(bootstrap, posts, [post(0), post(1), post(2, image=None), b"{"])
        wait_until(lambda: value("sum(ufaformer_reported_total + ufaformer_filtered_total)") == [4], "four records")
        wait_until(lambda: value("sum(ufaformer_lag)") == [0], "no lag")
        assert value("sum(ufaformer_filtered_total)") == [1]
        assert value("sum(ufaformer_consumed_total - ufaformer_abandoned_total - ufaformer_in_flight)") == [4]
        assert value("count(ufaformer_score_bucket)") == [11 * value("count(ufaformer_score_count)")[0]]
