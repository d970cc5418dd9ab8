"""How replay and evaluation grow with the number of posts. Run `python -m benchmarks.evaluation`.

Each command reads a topic on a local broker, in a process of its own, with a stand-in for the model: the model's time
is linear anyway, and would hide everything else. The time of a run over ten posts is taken off as start-up.
"""

import base64
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cyclopts
import numpy as np
from PIL import Image

from tests.support.servers import create_topic, produce
from ufaformer.metrics import TALLY, Scoresheet
from ufaformer_worker.evaluation.intervals import intervals
from ufaformer_worker.local import local_broker

START_UP_POSTS = 10


def main(model: str = "starter", posts: int = 500, bootstrap_posts: int = 100_000) -> None:
    """
    Args:
        model: The bundle whose tokenizer and post-processing are used.
        posts: The smaller run. The larger has ten times as many.
        bootstrap_posts: The larger size at which the intervals are timed alone.
    """
    with tempfile.TemporaryDirectory() as name, local_broker(Path(name)) as broker:
        bootstrap = broker.address
        topic, image_bytes = create_topic(bootstrap), len(json.dumps(next(_posts(1))))
        produce(bootstrap, topic, _posts(10 * posts))
        print(f"{'':10}{'posts':>8}{'images, MB':>12}{'seconds':>9}{'peak, MB':>10}")
        for command in ("replay", "evaluate"):
            flags = [command, "--model", model, "--bootstrap-servers", bootstrap, "--topic", topic, "--until"]
            start_up, _ = _run([*flags, str(START_UP_POSTS)])
            for count in (posts, 10 * posts):
                seconds, peak = _run([*flags, str(count)])
                print(f"{command:10}{count:8}{count * image_bytes / 1e6:12.0f}{seconds - start_up:9.1f}{peak:10.0f}")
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


def _run(arguments: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    started, command = time.monotonic(), [sys.executable, "-m", "benchmarks.standin", *arguments]
    process = subprocess.Popen([*command, "--log-level", "warning"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.monotonic() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def _tallies(count: int) -> np.ndarray:
    rng, rows = np.random.default_rng(0), np.ones(count, TALLY)
    for field in ("score", "kind_scores", "iou"):
        rows[field] = rng.random(rows[field].shape)
    for field in ("truth", "flagged", "kinds"):
        rows[field] = rng.integers(0, 2, rows[field].shape)
    return rows


if __name__ == "__main__":
    cyclopts.run(main)
