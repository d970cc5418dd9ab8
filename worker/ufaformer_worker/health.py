"""/metrics, /ready and /live, for one process or for all the processes of `run --processes`."""

import errno
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import structlog
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from ufaformer.errors import UfaformerError
from ufaformer_worker.exporters import exporting
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.settings import MonitorSettings
from ufaformer_worker.telemetry import Telemetry

log = structlog.get_logger()

Answer = tuple[int, str]
DEFAULT_PORTS = range(9464, 9464 + 256)
MEMBER_TIMEOUT = 5.0


class Monitor:
    """Answers for this process. Neither the broker nor Redis has a say: a restart would not cure their outages."""

    def __init__(self, telemetry: Telemetry, registry: CollectorRegistry, stall_seconds: float) -> None:
        self.telemetry = telemetry
        self._registry, self._stall_seconds = registry, stall_seconds
        self._pipeline: Pipeline | None = None

    def watch(self, pipeline: Pipeline) -> None:
        """Become ready, once a known-good input has passed through the model."""
        pipeline.self_test()
        self._pipeline = pipeline

    def answer(self, path: str) -> Answer:
        if path == "/metrics":
            return 200, generate_latest(self._registry).decode()
        if self._pipeline is None:
            return (200 if path == "/live" else 503), "starting"
        if trouble := self._pipeline.trouble(self._stall_seconds):
            return 503, trouble
        return 200, "ok"


@contextmanager
def monitor(settings: MonitorSettings, member: str | None = None) -> Iterator[Monitor]:
    """Serve this process's endpoints: on a port, or to `monitor_group` at the address that it gave this member."""
    registry = CollectorRegistry()
    with exporting(registry) as telemetry:
        own = Monitor(telemetry, registry, settings.stall_seconds)
        with _serving(_Server(socket.AF_UNIX, member) if member else _listen(settings), own.answer):
            yield own


@contextmanager
def monitor_group(settings: MonitorSettings, processes: int) -> Iterator[list[str]]:
    """Serve several processes' endpoints as one. Gives each one's address, for it to pass to `monitor`."""
    with tempfile.TemporaryDirectory(prefix="ufaformer-") as folder:
        members = [f"{folder}/{index}" for index in range(processes)]
        with _serving(_listen(settings), partial(_answer_for_all, members)):
            yield members


def _answer_for_all(members: list[str], path: str) -> Answer:
    answers = [_ask(member, path) for member in members]
    if path != "/metrics":
        return max(status for status, _ in answers), "\n".join(f"process {n}: {a[1]}" for n, a in enumerate(answers))
    families: dict[str, Metric] = {}
    for index, (status, text) in enumerate(answers):
        for family in text_string_to_metric_families(text if status == 200 else ""):
            samples = [sample._replace(labels=sample.labels | {"process": str(index)}) for sample in family.samples]
            family.samples = []
            families.setdefault(family.name, family).samples.extend(samples)
    return 200, generate_latest(SimpleNamespace(collect=families.values)).decode()


def _ask(member: str, path: str) -> Answer:
    connection = HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        try:
            connection.sock.settimeout(MEMBER_TIMEOUT)
            connection.sock.connect(member)
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.status, response.read().decode()
        except FileNotFoundError:
            return (200 if path == "/live" else 503), "starting"
        except (OSError, HTTPException):
            return 503, "not answering"


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    answer: Callable[[str], Answer]

    def __init__(self, family: socket.AddressFamily, address: str | tuple[str, int]) -> None:
        self.address_family = family
        super().__init__(address, _Handler)  # type: ignore[arg-type]

    def handle_error(self, *_: object) -> None:
        log.debug("a monitoring request failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        known = path in ("/metrics", "/ready", "/live")
        status, text = self.server.answer(path) if known else (404, "try /metrics, /ready or /live")
        body = text.rstrip("\n").encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Probes and scrapes come every few seconds."""


def _listen(settings: MonitorSettings) -> _Server:
    host = settings.monitor_host
    *others, last = DEFAULT_PORTS if settings.monitor_port is None else [settings.monitor_port]
    for port in (*others, last):
        try:
            server = _Server(socket.AF_INET6 if ":" in host else socket.AF_INET, (host, port))
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE or port == last:
                raise UfaformerError(f"cannot serve metrics on {host} port {port}: {error.strerror}") from None
    log.info("serving /metrics, /ready and /live", host=host, port=server.server_address[1])
    return server


@contextmanager
def _serving(server: _Server, answer: Callable[[str], Answer]) -> Iterator[None]:
    server.answer = answer
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="monitor", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
