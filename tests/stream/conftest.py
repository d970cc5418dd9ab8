import threading
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support import servers
from tests.support.photos import jpeg
from tests.support.pipelines import Spy, pipeline_of
from ufaformer_worker.adapters.kafka import Member, Producer
from ufaformer_worker.kafka_settings import KafkaSettings, StreamSettings
from ufaformer_worker.pump import Pump
from ufaformer_worker.telemetry import Telemetry

QUICK = {"heartbeat_interval_ms": "100", "metadata_max_age_ms": "300"}


class Tally(Telemetry):
    """Keeps the pump's counts where a test can read them."""

    def __init__(self):
        super().__init__()
        self.taken = self.ended = 0
        self.lag = {}

    def consumed(self, records=1):
        self.taken += records

    def abandoned(self, records=1):
        self.ended += records

    reported = filtered = abandoned

    def backlog(self, lag, oldest):
        self.lag = lag


class Worker:
    """The real pump, pipeline and clients on a thread, with a stand-in for the model."""

    def __init__(self, stream, model, changes, pipeline_settings):
        self.model, self.tally, self.ended = model, Tally(), Future()
        self._stop = threading.Event()
        settings = stream.settings.model_copy(update=changes)
        self._stack = stack = ExitStack()
        pipeline = stack.enter_context(pipeline_of(model, settings=pipeline_settings))
        self.producer = stack.enter_context(Producer(stream.kafka, stream.output, stream.dead, patient=True))
        self.member = stack.enter_context(Member(stream.kafka, stream.input, settings.group))
        self._pump = Pump(self.member, self.producer, pipeline, settings, self.tally)

    def start(self):
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def _run(self):
        try:
            with self._stack:
                try:
                    self._pump.run(self._stop.is_set)
                finally:
                    self.model.gate.set()
        except Exception as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    @property
    def partitions(self):
        return set() if self.member.must_join else {place.partition for place in self.member._client.assignment()}

    def ask_to_stop(self):
        self._stop.set()

    def stop(self):
        self.ask_to_stop()
        self.ended.result(servers.PATIENCE)

    def fault(self):
        return self.ended.exception(servers.PATIENCE)


class Stream:
    """Three new topics and a new group."""

    def __init__(self, bootstrap, bundle_dir, partitions=1, output_limit=None, dead_limit=None):
        self.bootstrap, self._bundle_dir, self.workers = bootstrap, bundle_dir, []
        self.input = servers.create_topic(bootstrap, partitions)
        self.output, self.dead = (
            servers.create_topic(bootstrap, **{"max.message.bytes": str(limit)} if limit else {})
            for limit in (output_limit, dead_limit)
        )
        self.group = servers.unique("group")
        self.kafka = KafkaSettings(bootstrap_servers=bootstrap, kafka_option=QUICK)
        self.settings = StreamSettings(
            input_topic=self.input, output_topic=self.output, dead_letter_topic=self.dead, group=self.group
        )
        self.flags = ["--input-topic", self.input, "--output-topic", self.output]
        self.flags += ["--dead-letter-topic", self.dead, "--group", self.group]

    def model(self, kind=Spy, **options):
        return kind(self._bundle_dir, **{"batch_size": 4} | options)

    def worker(self, model=None, pipeline=None, **changes):
        """Not yet started, so that a test can first plant a fault."""
        self.workers.append(Worker(self, model or self.model(), changes, pipeline))
        return self.workers[-1]

    def send(self, values, **options):
        return servers.produce(self.bootstrap, self.input, values, **options)

    def reports(self, count=0):
        return servers.read_reports(self.bootstrap, self.output, count)

    def ids(self, count=0):
        return [report["post_id"] for report in self.reports(count)]

    def letters(self, count=0):
        return servers.read(self.bootstrap, self.dead, count)

    def committed(self):
        return servers.committed(self.bootstrap, self.group, self.input)

    def await_commit(self, offsets):
        servers.wait_until(lambda: self.committed() == offsets, f"a commit of {offsets}")


@pytest.fixture
def make_stream(bootstrap, bundle_dir):
    streams = []

    def make(partitions=1, on=bootstrap, **limits):
        streams.append(Stream(on, bundle_dir, partitions, **limits))
        return streams[-1]

    yield make
    running = [worker for stream in streams for worker in stream.workers if not worker.ended.done()]
    for worker in running:
        worker.model.gate.set()
        worker.ask_to_stop()
    for worker in running:
        worker.stop()


@pytest.fixture
def stream(make_stream):
    return make_stream()


@pytest.fixture
def slow_host():
    """Serves a photo at `.url`, once `.release` is set."""
    host = SimpleNamespace(release=threading.Event(), requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests += 1
            host.release.wait(servers.PATIENCE)
            with suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(jpeg(0))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host.url = f"http://127.0.0.1:{server.server_port}/photo.jpg"
        yield host
        host.release.set()
        server.shutdown()


@pytest.fixture
def cli(bootstrap, capfd):
    """Runs a command in this process, on the test broker, and gives (status, standard output, standard error)."""
    from ufaformer.cli import main

    def run(*arguments, on=bootstrap):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments), "--bootstrap-servers", on])
        return ended.value.code, *capfd.readouterr()

    return run
