"""What the pipeline costs around the model, which a stand-in replaces. Run `python -m benchmarks.host`.

Records go in as JSON bytes and reports come out as JSON. Kafka's own share is not included.
"""

import base64
import io
import json
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch

import cyclopts
import numpy as np
from PIL import Image
from prometheus_client import CollectorRegistry

from benchmarks.standin import StandIn
from ufaformer import logs
from ufaformer_schemas import Source
from ufaformer_worker.exporters import exporting
from ufaformer_worker.local import HOST, local_redis
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.record import Record
from ufaformer_worker.settings import CacheSettings, PipelineSettings
from ufaformer_worker.telemetry import Stage, Telemetry

SIZE = 640, 427
CAPTION = "The mayor speaks to reporters outside the town hall after the council rejected the new budget on day {}"
BATCH_SIZE, BATCH_MS, IMAGE_MS = 32, 2.0, 0.2  # about a large GPU, for the test of delay


def main(model: str = "starter", photo: Path | None = None, posts: int = 500, rounds: int = 5) -> None:
    """
    Args:
        model: The bundle whose tokenizer and post-processing are used.
        photo: The picture to post, resized to 640×427. By default, one that scikit-learn ships.
        posts: Posts in each round.
        rounds: The variants take turns this many times, and each one's median is printed.
    """
    logs.configure("warning")
    records = _records(photo, posts)
    settings, detector = PipelineSettings(model=model), StandIn(model, batch_size=BATCH_SIZE, image_size=256)

    def cost(cache: CacheSettings | None, telemetry: Telemetry | None = None, hits: bool = False) -> float:
        with Pipeline(settings, cache, detector=detector, telemetry=telemetry) as pipeline:
            started = time.process_time()
            for outcome in pipeline.map(records):
                outcome.report.model_dump_json()
                assert (outcome.report.status, outcome.report.cached) == ("scored", hits)
        return (time.process_time() - started) * 1000 / posts

    def cost_with_exporters(**variables: str) -> float:
        with patch.dict(os.environ, variables), exporting(CollectorRegistry()) as telemetry:
            during, ended = cost(None, telemetry), time.process_time()
        return during + (time.process_time() - ended) * 1000 / posts

    cost(None)  # warms the allocator and the tokenizer
    costs: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, local_redis(Path(folder)) as redis, _collector() as endpoint:
        for number in range(rounds):
            cache = CacheSettings(redis_url=f"redis://{redis.address}/{number}", redis_timeout_ms=5000)
            for name, milliseconds in {
                "new post, no cache": cost(None),
                "  with Prometheus metrics": cost_with_exporters(),
                "  with OTLP too, every post traced": cost_with_exporters(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint),
                "new post, cache miss": cost(cache),
                "cache hit": cost(cache, hits=True),
            }.items():
                costs.setdefault(name, []).append(milliseconds)
    print(f"CPU ms a post; {SIZE[0]}×{SIZE[1]} JPEG, {records[0].size / 1000:.0f} KB as a record; no model")
    for name, values in costs.items():
        print(f"  {name:36}{statistics.median(values):6.2f}  ({min(values):.2f} to {max(values):.2f})")

    # Full load is what this process can decode, which is less than the stand-in can score.
    rate = 0.1 * 1000 / statistics.median(costs["new post, no cache"])
    waits = _waits(settings, StandIn(model, BATCH_MS, IMAGE_MS, BATCH_SIZE, image_size=256), records, rate)
    print(
        f"ms at 10% load ({rate:.0f} posts/s at random; a stand-in of {BATCH_MS} ms a batch + {IMAGE_MS} ms an image)"
    )
    for name, stage in (("waiting for a batch", "queue"), ("record in to report out", "total")):
        median, tail = np.percentile(waits[stage], [50, 99]) * 1000
        print(f"  {name:36}p50 {median:.2f}  p99 {tail:.2f}")


def _records(photo: Path | None, count: int) -> list[Record]:
    if photo is None:
        import sklearn

        photo = Path(sklearn.__file__).parent / "datasets/images/china.jpg"
    image, records = Image.open(photo).convert("RGB").resize(SIZE), []
    for number in range(count):
        file = io.BytesIO()
        image.save(file, "JPEG", quality=85, comment=str(number))
        post = {
            "id": number,
            "text": CAPTION.format(number),
            "image": {"base64": base64.b64encode(file.getvalue()).decode()},
        }
        records.append(Record(json.dumps(post).encode(), Source(topic="posts", partition=0, offset=number)))
    return records


def _waits(settings: PipelineSettings, detector: StandIn, records: list[Record], rate: float) -> dict[str, list[float]]:
    stages: dict[str, list[float]] = {}

    class Stopwatch(Telemetry):
        def stage(self, stage: Stage, seconds: float) -> None:
            stages.setdefault(stage, []).append(seconds)

    gaps, futures = random.Random(0), []
    with Pipeline(settings, detector=detector, telemetry=Stopwatch()) as pipeline:
        for record in records:
            futures.append(pipeline.submit(record))
            time.sleep(gaps.expovariate(rate))
        wait(futures)
    return stages


@contextmanager
def _collector() -> Iterator[str]:
    """Accepts OTLP on loopback, and drops it."""

    class Sink(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer((HOST, 0), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


if __name__ == "__main__":
    cyclopts.run(main)
