import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from ufaformer.bundle import Bundle
from ufaformer.config import PREFIX
from ufaformer.errors import UfaformerError
from ufaformer.postfile import read_rows
from ufaformer_schemas import Report
from ufaformer_worker.adapters.kafka import Admin, Reader
from ufaformer_worker.commands.publish import publish
from ufaformer_worker.kafka_settings import DEAD_LETTER_TOPIC, OUTPUT_TOPIC, KafkaSettings
from ufaformer_worker.local import local_broker, local_redis
from ufaformer_worker.showcase import against_the_truth

POSTS = "posts"
PATIENCE_SECONDS = 600


def demo(*, model: str = "starter") -> None:
    """Stream a few posts through the real worker, on a local broker and cache, and show the reports.

    Args:
        model: A bundle folder, or `starter`.
    """
    console = Console(highlight=False, markup=False)
    name = Bundle.open(model).id.name
    with tempfile.TemporaryDirectory(prefix="ufaformer-demo-") as temporary:
        folder = Path(temporary)
        with local_broker(folder) as broker, local_redis(folder) as redis:
            print(f"Started a Kafka broker on {broker.address} and Redis on {redis.address}.", flush=True)
            kafka = KafkaSettings(bootstrap_servers=broker.address)
            with Admin(kafka) as admin:
                admin.create_topics({POSTS: 1, OUTPUT_TOPIC: 1, DEAD_LETTER_TOPIC: 1})
            command = ["run", "--model", model, "--bootstrap-servers", broker.address, "--input-topic", POSTS]
            command += ["--redis-url", f"redis://{redis.address}"]
            print("Starting the worker: ufaformer", *command, flush=True)
            with _worker(command, folder / "worker.log") as worker, Reader(kafka, OUTPUT_TOPIC) as output:
                file = _write_posts(folder)
                posts = {row.data["id"]: row.data for row in read_rows(file) if isinstance(row.data, dict)}
                publish(file, topic=POSTS, kafka=kafka)
                reports = _await_reports(output, range(len(posts)), worker)
                console.print(against_the_truth(posts, reports))
                publish(file, topic=POSTS, kafka=kafka)
                cached = sum(
                    report.cached for report in _await_reports(output, range(len(posts), 2 * len(posts)), worker)
                )
    print(f"The second time, {cached} of {len(posts)} reports came from the cache.\n\nOne report in full, from {name}:")
    top = max(reports, key=lambda report: report.score or 0)
    console.print(top.model_dump_json(), soft_wrap=True)


def _write_posts(folder: Path) -> Path:
    """The forge makes them, in a process of its own: the worker does not import the trainer."""
    made = subprocess.run(
        [sys.executable, "-m", "ufaformer_trainer.forge.samples", folder / "posts"], capture_output=True, text=True
    )
    if made.returncode:
        raise UfaformerError(f"cannot make the demo's posts: {_last_line(made.stderr)}")
    return Path(made.stdout.strip())


@contextmanager
def _worker(arguments: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    # The user's own settings could name a real cluster's topics or credentials.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    with log.open("wb") as output:
        worker = subprocess.Popen([sys.executable, "-m", "ufaformer", *arguments], stderr=output, env=environment)
    try:
        yield worker
    except ChildProcessError as error:
        raise UfaformerError(f"the worker {error}: {_last_line(log.read_text(errors='replace'))}") from None
    finally:
        worker.terminate()
        worker.wait()


def _await_reports(output: Reader, offsets: range, worker: subprocess.Popen[bytes]) -> list[Report]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while output.extent()[0].stop < offsets.stop:
        if worker.poll() is not None:
            raise ChildProcessError("stopped")
        if time.monotonic() > deadline:
            raise ChildProcessError(f"gave too few reports in {PATIENCE_SECONDS} s")
        time.sleep(0.1)
    reports = [Report.model_validate_json(record.value or b"") for record in output.read({0: offsets})]
    return sorted(reports, key=lambda report: report.source.offset or 0)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
