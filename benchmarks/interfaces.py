"""Wall time of each command and of the Python API, on small and large inputs: `python -m benchmarks.interfaces`."""

import argparse
import io
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.streaming import tansu_rig
from benchmarks.workload import write_posts
from tests.support.squares import write
from ufaformer import Detector

WORDS = "the council met on Tuesday to discuss a plan for new homes near the river after years of delay".split()  # noqa: SIM905


def show(name, action, count=None):
    began = time.perf_counter()
    action()
    seconds = time.perf_counter() - began
    print(f"| {name} | {seconds:.3f} | {f'{count / seconds:,.1f}' if count else ''} |", flush=True)


def command(name, *arguments, count=None, into=None):
    def run():
        done = subprocess.run([sys.executable, "-m", "ufaformer", *map(str, arguments)], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode()[-2000:])
        if into:
            into.write_bytes(done.stdout)

    show(f"`{arguments[0]}` {name}", run, count)


def caption(words):
    return " ".join(random.choices(WORDS, k=words))


def api(model, photos):
    detector, large = Detector.load(model), io.BytesIO()
    detector.warm_up()
    detector.detect_many((photo, caption(15)) for photo in photos[-8:])
    Image.open(photos[0]).resize((4000, 3000), Image.Resampling.BICUBIC).save(large, "JPEG", quality=92)
    show("`detect`, one post", lambda: detector.detect(photos[0], caption(15)))
    show("`detect`, a 12-megapixel photo", lambda: detector.detect(large.getvalue(), caption(15)))
    show("`detect`, 20 images", lambda: detector.detect(photos[1:21], caption(15)))
    show("`detect`, a caption of 1,000 words", lambda: detector.detect(photos[21], caption(1000)))
    show("`detect_many`, 200 posts", lambda: detector.detect_many((each, caption(15)) for each in photos[22:222]), 200)


def commands(model, photos, folder):
    posts = [
        {"id": n, "image": str(photo), "text": caption(15), "manipulated": n % 3 == 0} for n, photo in enumerate(photos)
    ]
    labelled, served = write(folder / "labelled.jsonl", posts), ("--model", model)
    mixed = (posts[n // 200] if n % 200 == 0 else {"id": f"t{n}", "text": caption(15)} for n in range(100_000))
    count, reports = len(posts), folder / "reports.jsonl"
    command("", "--help")
    command("of one photo", "scan", photos[0], "--text", caption(15), *served)
    command("of 500 posts", "scan", labelled, *served, count=count, into=reports)
    command(
        "of 100,000 records, 500 with an image", "scan", write(folder / "mixed.jsonl", mixed), *served, count=100_000
    )
    command("of 500 posts", "evaluate", labelled, *served, "--json", count=count)
    command(
        "on 500 posts",
        "calibrate",
        labelled,
        *served,
        "--false-positive-rate=5%",
        "--output",
        folder / "c",
        count=count,
    )
    command("of 500 reports", "view", reports, "--posts", labelled, "--output", folder / "view.html", count=count)
    for bundle in (model, folder / "c"):
        command("", "promote", bundle, "--to", folder / "serving")
    command("", "rollback", folder / "serving")
    with tansu_rig(1, []) as rig:
        topic = "--bootstrap-servers", rig.kafka.bootstrap_servers, "--topic", rig.input
        command("of 500 posts", "publish", labelled, *topic, count=count)
        command("of those", "replay", *topic, *served, count=count)
    command("", "demo", *served)
    command(
        "of 500 captioned photos, no face edits",
        "forge",
        folder / "posts.jsonl",
        "--kinds",
        "text_swap",
        "text_attribute",
        "--output",
        folder / "f",
        count=count,
    )
    command(
        "of `tiny`, 480 samples",
        "train",
        "--preset=tiny",
        "--train",
        labelled,
        "--max-steps=30",
        "--output",
        folder / "t",
        count=480,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter")
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        lines = write_posts(None, 500, Path(scratch)).read_text().splitlines()
        files = [Path(scratch) / json.loads(line)["image"] for line in lines]
        print("| | Seconds | Per second |\n|---|--:|--:|")
        api(options.model, files)
        commands(options.model, files, Path(scratch))
