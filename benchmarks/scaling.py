"""Throughput of 1, 2 and 4 replicas in one group.

A stand-in that sleeps for a fixed time takes the GPU's place, so this measures the worker and the group, not the model.
"""

import argparse
import sys

from benchmarks.streaming import bundle, tansu_rig
from tests.support.pipelines import post

BATCH = 8
TARGET = 0.9


def rate(model, replicas, batch_ms, seconds):
    environment = {"STANDIN_BATCH_MS": str(batch_ms), "STANDIN_BATCH_SIZE": str(BATCH)}
    count = replicas * BATCH * round(seconds * 1000 / batch_ms)
    pictures = [post(seed)["image"] for seed in range(20)]
    with tansu_rig(8, ["--model", model], module="benchmarks.standin", environment=environment) as rig:
        for _ in range(replicas):
            rig.start()
        rig.settle()
        rig.send({"id": n, "text": f"post {n}", "image": pictures[n % 20]} for n in range(count))
        rig.await_reports(count)
        assert sorted(report["post_id"] for report in rig.reports()) == list(range(count))
        return rig.steady_rate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-ms", type=float, default=100)
    parser.add_argument("--seconds", type=float, default=6, help="of work for each replica")
    options = parser.parse_args()
    print(f"With a stand-in for the GPU that takes {options.batch_ms:g} ms for each batch of {BATCH}:")
    rates = {}
    with bundle() as model:
        for replicas in (1, 2, 4):
            rates[replicas] = found = rate(model, replicas, options.batch_ms, options.seconds)
            print(
                f"  {replicas} replicas  {found:6.1f} posts/s  {found / replicas / rates[1]:4.0%} of linear", flush=True
            )
    if any(found < TARGET * replicas * rates[1] for replicas, found in rates.items()):
        sys.exit(f"FAILED: under {TARGET:.0%} of linear")


if __name__ == "__main__":
    main()
