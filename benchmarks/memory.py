"""A worker's peak memory on a usual backlog, on one ten times the size, and with its output blocked.

The model is a stand-in, so this measures the queues and buffers around it.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.streaming import Rig, bundle
from tests.support import servers
from tests.support.gateway import FETCH, PRODUCE, Gateway
from tests.support.photos import jpeg
from tests.support.pipelines import inline
from ufaformer_worker.kafka_settings import KafkaSettings

LIMIT = 1.10


def measure(rig, gateway, usual, blocked_seconds):
    pictures = [inline(jpeg(seed, (480, 360))) for seed in range(20)]
    process, sent = psutil.Process(rig.start().process.pid), 0

    def pile_up(count):
        nonlocal sent
        gateway.stalled = FETCH
        rig.send({"id": n, "text": f"post {n}", "image": pictures[n % 20]} for n in range(sent, sent + count))
        sent += count
        gateway.stalled = None

    def peak_until(condition):
        samples = []
        rig.wait(lambda: samples.append(process.memory_info().rss) or condition(), "the phase to end")
        return max(samples) / 2**20

    rig.settle()
    for _ in range(2):  # the first round warms the allocator
        pile_up(usual)
        steady = peak_until(lambda: rig.reported() >= sent)
    pile_up(10 * usual)
    before = peak_until(lambda: rig.reported() >= sent - 5 * usual)
    gateway.stalled, deadline = PRODUCE, time.monotonic() + blocked_seconds
    blocked = peak_until(lambda: time.monotonic() > deadline)
    assert rig.reported() < sent, "the backlog ran out before the output was blocked"
    gateway.stalled = None
    backlog = max(before, peak_until(lambda: rig.reported() >= sent))
    return {f"a backlog of {usual} posts": steady, f"a backlog of {10 * usual}": backlog, "output blocked": blocked}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--posts", type=int, default=1000, help="the usual backlog")
    parser.add_argument("--blocked-seconds", type=float, default=10)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        bundle() as model,
        Gateway() as gateway,
        servers.tansu(Path(folder), gateway.address) as broker,
    ):
        gateway.broker_port = broker.port
        flags = ["--model", model, f"--kafka-option.session_timeout_ms={servers.TANSU_SESSION_MS}"]
        with Rig(KafkaSettings(bootstrap_servers=gateway.address), 2, flags, module="benchmarks.standin") as rig:
            peaks = measure(rig, gateway, options.posts, options.blocked_seconds)
    steady = next(iter(peaks.values()))
    for name, peak in peaks.items():
        print(f"{name:<26} {peak:6.0f} MiB  {peak / steady - 1:+.1%}")
    if max(peaks.values()) > LIMIT * steady:
        sys.exit(f"FAILED: memory grew by more than {LIMIT - 1:.0%}")


if __name__ == "__main__":
    main()
