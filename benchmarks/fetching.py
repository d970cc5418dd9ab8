"""Throughput with images behind slow URLs, against the same images inline. Run `python -m benchmarks.fetching`.

Records go through the whole pipeline, without Kafka. The image host is another process on loopback, over plain HTTP.
"""

import base64
import json
import multiprocessing
import statistics
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import cyclopts

from benchmarks.standin import StandIn
from tests.support.hosts import Host, reply
from tests.support.photos import jpeg
from ufaformer import Detector, logs
from ufaformer_schemas import Source
from ufaformer_worker.adapters.fetch import FetchSettings
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.record import Record
from ufaformer_worker.settings import PipelineSettings

SIZE = 640, 427
RECORD_KB = 111
CAPTION = "The mayor speaks to reporters outside the town hall after the council rejected the new budget on day {}"


def main(
    model: str = "starter", delay_ms: float = 200, seconds: float = 12, rounds: int = 2, image_ms: float | None = None
) -> None:
    """
    Args:
        model: The bundle to serve.
        delay_ms: How long the host waits before each answer.
        seconds: About how long each measurement lasts.
        rounds: The two variants take turns this many times, and each one's median is printed.
        image_ms: Replace the model with a stand-in that takes this long for an image, and no CPU.
    """
    logs.configure("warning")
    detector = Detector.load(model) if image_ms is None else StandIn(model, image_ms=image_ms, image_size=256)
    settings = PipelineSettings(model=model, fetch=FetchSettings(allow_host=("127.0.0.1",)))
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_serve, args=(theirs, delay_ms / 1000), daemon=True).start()
    photo, used = jpeg(0, SIZE), 0

    def rate(pipeline: Pipeline, count: int, linked: bool) -> float:
        nonlocal used
        # Bytes after a JPEG's end make every image new to the caches, and bring it to a usual size.
        images = [(photo + b"%d" % number).ljust(RECORD_KB * 750) for number in range(used, used + count)]
        used += count
        if linked:
            ours.send(images)
        refs = ours.recv() if linked else [{"base64": base64.b64encode(image).decode()} for image in images]
        posts = ({"id": number, "text": CAPTION.format(number), "image": ref} for number, ref in enumerate(refs))
        records = [Record(json.dumps(post).encode(), Source(line=post["id"])) for post in posts]
        started = time.perf_counter()
        for outcome in pipeline.map(records):
            assert (outcome.report.status, outcome.report.cached) == ("scored", False), outcome.report.reason
        return count / (time.perf_counter() - started)

    with Pipeline(settings, detector=detector) as pipeline:
        rate(pipeline, 16, linked=True)  # waits for the host, and imports the client
        count = max(16, round(seconds * rate(pipeline, 64, linked=False)))
        inline, linked = zip(
            *((rate(pipeline, count, False), rate(pipeline, count, True)) for _ in range(rounds)), strict=True
        )

    print(f"posts/s; {count} posts a round, first wait included; {model if image_ms is None else 'a stand-in model'}")
    for name, rates in (("inline", inline), (f"URLs that answer after {delay_ms:.0f} ms", linked)):
        print(f"  {name:32}{statistics.median(rates):7.1f}  ({min(rates):.1f} to {max(rates):.1f})")
    print(f"  {'URLs as a share of inline':32}{statistics.median(linked) / statistics.median(inline):7.0%}")


def _serve(pipe: Connection, delay: float) -> None:
    """Answers each list of images with their URLs."""
    with Host() as host, suppress(EOFError):
        while True:
            images = pipe.recv()
            host.routes.clear()
            pipe.send([host.add(reply(image, delay=delay)) for image in images])


if __name__ == "__main__":
    cyclopts.run(main)
