"""Check that two workers and a cache report on a file of posts just as `scan` does."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.streaming import tansu_rig
from tests.support import servers
from ufaformer_worker.local import local_redis

CORRUPT = b"\xff\x00 not a post"
TOLERANCE = 0.02


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posts", type=Path, help="a file of sound posts with distinct ids")
    parser.add_argument("--model", required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, local_redis(Path(folder)) as redis:
        flags = ["--model", options.model, "--threads", 1, "--redis-url", f"redis://{redis.address}"]
        with tansu_rig(4, flags) as rig:
            command = [sys.executable, "-m", "ufaformer", "scan", options.posts, "--model", options.model]
            lines = subprocess.run(command, stdout=subprocess.PIPE, env=rig.environment, check=True).stdout.splitlines()
            scanned = {report["post_id"]: report for report in map(json.loads, lines)}
            workers = rig.start(), rig.start()
            rig.settle()
            rig.publish(options.posts)
            servers.produce(rig.kafka.bootstrap_servers, rig.input, [CORRUPT])  # while the first pass is under way
            rig.wait(rig.caught_up, "the first pass")
            count = rig.reported()
            rig.publish(options.posts)
            rig.wait(rig.caught_up, "the second pass")
            for worker in workers:
                rig.stop(worker)
            reports, letters = rig.reports(), [letter.value for letter in rig.records(rig.dead)]

    first, second = [report for report in reports[:count] if report["post_id"] is not None], reports[count:]
    pairs = [(report, scanned[report["post_id"]]) for report in first + second]
    gap = max(
        abs(ours["score"] - theirs["score"]) for ours, theirs in pairs if None not in (ours["score"], theirs["score"])
    )
    cacheable = [report for report in second if report["score"] is not None]
    cached = sum(report["cached"] for report in cacheable)
    checks = {
        f"{len(scanned)} posts gave {len(first)} reports, and {len(second)} when published again": all(
            Counter(report["post_id"] for report in each) == Counter(scanned.keys()) for each in (first, second)
        ),
        "each has the status that scan gives": all(ours["status"] == theirs["status"] for ours, theirs in pairs),
        f"scores differ from scan's by at most {gap:.6f} (limit {TOLERANCE})": gap <= TOLERANCE,
        f"{cached} of {len(cacheable)} came from the cache the second time": cached == len(cacheable),
        f"{len(letters)} dead letter: the corrupt record, unchanged": letters == [CORRUPT],
    }
    for text, passed in checks.items():
        print("ok    " if passed else "FAILED", text)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
