"""How replay and evaluation grow with the number of posts. Run `python -m benchmarks.evaluation`.

Each command reads a topic on a local broker, in a process of its own, with a stand-in for the model: the model's time
is linear anyway, and would hide everything else. A first run over ten posts, which is not timed, does the imports.
"""

import base64
import io
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import cyclopts
import numpy as np
from PIL import Image

from tests.support.servers import create_topic, produce, tansu
from ufaformer import cli
from ufaformer.metrics import TALLY, Scoresheet
from ufaformer_worker.evaluation.intervals import intervals

START_UP_POSTS = 10


def main(model: str = "starter", posts: int = 400, bootstrap_posts: int = 100_000) -> None:
    """
    Args:
        model: The bundle whose tokenizer and post-processing are used.
        posts: The smaller run. The larger has ten times as many.
        bootstrap_posts: The larger size at which the intervals are timed alone.
    """
    with tempfile.TemporaryDirectory() as name, tansu(Path(name)) as broker:
        bootstrap = broker.address
        topic, image_bytes = create_topic(bootstrap), len(json.dumps(next(_posts(1))))
        produce(bootstrap, topic, _posts(10 * posts))
        print(f"{'':10}{'posts':>8}{'images, MB':>12}{'seconds':>9}{'CPU, s':>8}{'peak, MB':>10}")
        for command in ("replay", "evaluate"):
            flags = [command, "--model", model, "--bootstrap-servers", bootstrap, "--topic", topic]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(_run, flags, START_UP_POSTS).result()
                for count in (posts, 10 * posts):
                    seconds, cpu, peak = process.submit(_run, flags, count).result()
                    print(f"{command:10}{count:8}{count * image_bytes / 1e6:12.0f}{seconds:9.1f}{cpu:8.1f}{peak:10.0f}")
    for count in (bootstrap_posts // 10, bootstrap_posts):
        rows, started = _tallies(count), time.monotonic()
        intervals(Scoresheet(rows))
        print(f"{'intervals':10}{count:8}{'':12}{time.monotonic() - started:9.1f}")


def _posts(count: int) -> Iterator[dict[str, object]]:
    file, rng = io.BytesIO(), np.random.default_rng(0)
    Image.fromarray(rng.integers(0, 256, (40, 60, 3), np.uint8)).resize((480, 320)).save(file, "JPEG")
    edited = {"fake_cls": "face_swap&text_attribute", "fake_image_box": [190, 110, 290, 210], "fake_text_pos": [0]}
    for number in range(count):
        image = base64.b64encode(file.getvalue() + b"%d" % number).decode()  # no two alike, so none is shared
        label = edited if number % 2 else {"fake_cls": "orig"}
        yield {"id": number, "text": "The mayor lost the vote", "image": {"base64": image}, **label}


def _run(flags: list[str], count: int) -> tuple[float, float, float]:
    """Seconds on the clock and on the CPU, and this process's peak of resident memory so far, in MB."""
    from benchmarks.standin import StandIn

    started, cpu = time.monotonic(), time.process_time()
    with Path(os.devnull).open("w") as sink, redirect_stdout(sink), patch("ufaformer.detector.Detector.load", StandIn):
        try:
            cli.main([*flags, "--until", str(count), "--log-level", "warning"])
        except SystemExit as ended:
            if ended.code:
                raise
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.monotonic() - started, time.process_time() - cpu, peak


def _tallies(count: int) -> np.ndarray:
    rng, rows = np.random.default_rng(0), np.ones(count, TALLY)
    for field in ("score", "kind_scores", "iou"):
        rows[field] = rng.random(rows[field].shape)
    for field in ("truth", "flagged", "kinds"):
        rows[field] = rng.integers(0, 2, rows[field].shape)
    return rows


if __name__ == "__main__":
    cyclopts.run(main)
