"""Real `ufaformer run` processes on a real broker, for the drill and the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tests.support import servers
from ufaformer.config import PREFIX
from ufaformer_worker.adapters.kafka import Admin, Producer, Reader
from ufaformer_worker.commands.publish import publish
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.messages import Message

PATIENCE = 1800


class Tail(Reader):
    """Tansu says that a partition ends just inside its last batch, so this goes by what that batch holds."""

    def records(self, last_batch_only=False):
        held = {self._at(partition): span for partition, span in self.extent().items() if span}
        if held:
            self._client.assign(list(held))
        for place, span in held.items():
            self.seek(place.partition, span.stop - 1 if last_batch_only else span.start)
        records = []

        def read_on():
            records.extend(self._poll(100, sys.maxsize) if held else ())
            return all(self._client.position(place) >= span.stop for place, span in held.items())

        servers.wait_until(read_on, f"the end of {self.topic}", PATIENCE, pause=0)
        return records

    def ends(self):
        return {record.partition: record.offset + 1 for record in self.records(last_batch_only=True)}


class Worker:
    def __init__(self, command, environment, log):
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, stderr=output, env=environment)

    def events(self, name):
        """(Unix time, fields) of each log line with this message."""
        lines = (json.loads(line) for line in self.log.read_text().splitlines() if line[:1] + line[-1:] == "{}")
        return [
            (datetime.fromisoformat(line["timestamp"]).timestamp(), line) for line in lines if line["event"] == name
        ]

    def failure(self):
        return RuntimeError(f"a worker exited with status {self.process.returncode}:\n{self.log.read_text()[-3000:]}")


class Rig:
    """Three new topics, a new group, and the workers in it. A context manager that leaves nothing running."""

    def __init__(self, kafka, partitions, flags, *, module="ufaformer", environment=None):
        self.kafka, self.partitions, self.workers = kafka, partitions, []
        self.input, self.output, self.dead, self.group = map(servers.unique, ("posts", "reports", "dead", "group"))
        self._command = [sys.executable, "-m", module, "run", "--bootstrap-servers", kafka.bootstrap_servers]
        self._command += ["--input-topic", self.input, "--output-topic", self.output, "--dead-letter-topic", self.dead]
        self._command += ["--group", self.group, *map(str, flags)]
        # The user's own settings could name live topics or a live cache.
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        self.environment |= environment or {}

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ufaformer-")))
            with Admin(self.kafka) as admin:
                admin.create_topics({self.input: self.partitions, self.output: 1, self.dead: 1})
            self._reader = stack.enter_context(Tail(self.kafka, self.output))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        with self._stack:
            for worker in self.workers:
                worker.process.kill()
                worker.process.wait()

    def start(self):
        self.workers.append(Worker(self._command, self.environment, self._folder / servers.unique("log")))
        return self.workers[-1]

    def stop(self, worker):
        """SIGTERM, which must end in status 0."""
        worker.process.terminate()
        if worker.process.wait(PATIENCE):
            raise worker.failure()
        self.workers.remove(worker)

    def kill(self, worker):
        worker.process.kill()
        worker.process.wait()
        self.workers.remove(worker)

    def wait(self, condition, what):
        """Until the condition holds, failing at once if a worker exits."""

        def check():
            for worker in self.workers:
                if worker.process.poll() is not None:
                    raise worker.failure()
            return condition()

        return servers.wait_until(check, what, PATIENCE, pause=0.2)

    def settle(self, also=lambda: None):
        """Wait until the workers share all the partitions, and give the Unix time at which they came to."""

        def settled():
            also()
            latest = [worker.events("assigned")[-1:] for worker in self.workers]
            if not all(own and own[0][1]["partitions"] for own in latest):
                return None
            owned = sorted(partition for ((_, line),) in latest for partition in line["partitions"])
            return owned == list(range(self.partitions)) and max(time for ((time, _),) in latest)

        return self.wait(settled, "the workers to share the partitions")

    def send(self, rows):
        """Evenly over the partitions."""
        messages = (
            (None, Message(self.input, None, json.dumps(row).encode(), partition=index % self.partitions))
            for index, row in enumerate(rows)
        )
        with Producer(self.kafka, self.input) as producer:
            for _, error in producer.send_all(messages):
                if error:
                    raise error

    def publish(self, file):
        with redirect_stdout(sys.stderr):
            publish(Path(file), topic=self.input, kafka=self.kafka)

    def reported(self):
        return self._reader.ends().get(0, 0)

    def await_reports(self, count):
        self.wait(lambda: self.reported() >= count, f"{count} reports")

    def caught_up(self):
        with Tail(self.kafka, self.input, self.group) as reader:
            committed = {partition: bookmark.offset for partition, bookmark in reader.bookmarks().items()}
            return all(committed.get(partition, 0) >= end for partition, end in reader.ends().items())

    def records(self, topic):
        with Tail(self.kafka, topic) as reader:
            return reader.records()

    def reports(self):
        return [json.loads(record.value) for record in self.records(self.output)]

    def steady_rate(self):
        """Posts a second, by the times at which reports were written, leaving out the first fifth."""
        times = sorted(record.timestamp for record in servers.read(self.kafka.bootstrap_servers, self.output))
        # Reports come in bursts, one for each batch, so the clock starts at the end of one.
        first = len(times) // 5
        while first + 1 < len(times) and times[first + 1] - times[len(times) // 5] < 20:
            first += 1
        return (len(times) - 1 - first) / max(times[-1] - times[first], 1) * 1000


@contextmanager
def tansu_rig(partitions, flags, **options):
    """A rig on its own Tansu, which, unlike noida-db, keeps to fetch size limits under load."""
    with tempfile.TemporaryDirectory() as folder, servers.tansu(Path(folder)) as broker:
        flags = [*flags, f"--kafka-option.session_timeout_ms={servers.TANSU_SESSION_MS}"]
        with Rig(KafkaSettings(bootstrap_servers=broker.address), partitions, flags, **options) as rig:
            yield rig


@dataclass(frozen=True)
class Streamed:
    reports: list[dict]
    posts_per_second: float


def stream_file(posts, model, *flags, module="ufaformer", environment=None):
    """Publish a file of posts, then have one worker, with no cache, work through that backlog.

    `module` is run as `python -m MODULE run ...`, so it can put another model in place of the real one.
    """
    with tansu_rig(1, ["--model", model, *flags], module=module, environment=environment) as rig:
        rig.publish(posts)
        count = len(rig.records(rig.input))
        worker = rig.start()
        rig.await_reports(count)
        rig.stop(worker)
        return Streamed(rig.reports(), rig.steady_rate())


@contextmanager
def bundle(model=None):
    """The given bundle, or an untrained miniature."""
    if model:
        yield model
        return
    from tests.support.bundles import make_bundle

    with tempfile.TemporaryDirectory() as folder:
        yield make_bundle(Path(folder) / "miniature")
