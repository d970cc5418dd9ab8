"""Stream posts through real workers while things break, then account for every post.

    python -m benchmarks.drill [--short] [--bootstrap-servers HOST:PORT [--restart-command COMMAND]]

On your own test cluster it makes three topics and deletes them afterwards. TLS and SASL come from the usual
UFAFORMER_* variables. Redis is always a local one.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.streaming import Rig, bundle, tansu_rig
from tests.support.pipelines import post
from ufaformer.config import PREFIX
from ufaformer.errors import UfaformerError
from ufaformer_worker.adapters.kafka import Admin, Producer
from ufaformer_worker.deadletters import Envelope
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.local import local_broker, local_redis
from ufaformer_worker.messages import Message, origin

PARTITIONS = 6
POSTS_PER_SECOND = 60
MAX_BACKLOG = 300
SETTLE_LIMIT = 10


@contextmanager
def paused(*processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


class Drill:
    """Feeds a rig from a thread, and inflicts faults on it. Each fault gives the seconds that it took to settle."""

    def __init__(self, rig, restart=None, *, redis, pause):
        self.rig, self._restart, self._redis, self._pause = rig, restart, redis, pause
        self._sent, self._reported, self._enough = [], 0, None
        self._sending = threading.Lock()

    def _feed(self):
        rng, pictures = random.Random(0), [post(seed)["image"] for seed in range(50)]
        with Producer(self.rig.kafka, self.rig.input, patient=True) as producer:
            while self._enough is None or len(self._sent) < self._enough:
                time.sleep(1 / POSTS_PER_SECOND)
                if (number := len(self._sent)) - self._reported < MAX_BACKLOG:
                    row = {"id": number, "text": f"post {rng.randrange(100)}", "image": rng.choice(pictures)}
                    row |= rng.choices([{}, {"image": None}, {"image": {"base64": "corrupt"}}], [93, 5, 2])[0]
                    message = Message(self.rig.input, str(number).encode(), json.dumps(row).encode())
                    with self._sending:
                        self._sent.append(producer.send(message))
            for sent in self._sent:
                sent.exception()

    def _flow(self, more):
        """Wait for some more reports, and give the seconds that it took."""
        started, target = time.time(), self.rig.reported() + more
        self.rig.wait(lambda: self._count() >= target, f"{more} more reports")
        return time.time() - started

    def _count(self):
        self._reported = self.rig.reported()
        return self._reported

    def _settle(self):
        # The feeder pauses unless it hears of progress, and rebalances must happen under load.
        return self.rig.settle(also=self._count)

    @contextmanager
    def frozen(self):
        """Hold the feeder and the workers still, with their work in flight."""
        with self._sending, paused(*(worker.process for worker in self.rig.workers)):
            time.sleep(0.5)
            yield

    def add_a_replica(self):
        worker = self.rig.start()
        return self._settle() - worker.events("serving")[0][0]  # from when its model was warm

    def remove_a_replica(self):
        started = time.time()
        self.rig.stop(self.rig.workers[0])
        return self._settle() - started

    def kill_a_replica(self):
        started = time.time()
        self.rig.kill(self.rig.workers[0])
        return self._settle() - started

    def add_partitions(self):
        started = time.time()
        self.rig.partitions += 2
        with Admin(self.rig.kafka) as admin:
            admin.grow_topic(self.rig.input, self.rig.partitions)
        return self._settle() - started

    def freeze_redis(self):
        with paused(self._redis.process):
            seconds = self._flow(10)
            self._flow(self._pause * POSTS_PER_SECOND)
        return seconds

    def restart_the_broker(self):
        self._restart(self)
        return self._flow(POSTS_PER_SECOND)

    def run(self, title, faults, posts):
        """Gives the ledger, and the settling times of the graceful changes."""
        print(f"\n{title}", flush=True)
        self.rig.start(), self.rig.start()
        self.rig.settle()
        feeder = threading.Thread(target=self._feed, daemon=True)
        feeder.start()
        graceful = []
        try:
            for name in faults:
                self._flow(self._pause * POSTS_PER_SECOND)
                seconds = getattr(self, name)()
                print(f"  {name.replace('_', ' '):<22} settled in {seconds:4.1f} s", flush=True)
                if name in ("add_a_replica", "remove_a_replica"):
                    graceful.append(seconds)
        except BaseException:
            self._enough = 0
            raise
        self._enough = posts
        self.rig.wait(lambda: self._count() and not feeder.is_alive(), "the last post to be sent")
        self.rig.wait(self.rig.caught_up, "the group to commit the whole topic")
        for worker in list(self.rig.workers):
            self.rig.stop(worker)
        return self._ledger(), graceful

    def _ledger(self):
        rig = self.rig
        posts = {origin(record.source): json.loads(record.value) for record in rig.records(rig.input)}
        reports = defaultdict(list)
        for report in rig.reports():
            reports["{topic}/{partition}/{offset}".format(**report["source"])].append(report)
        letters = {Envelope.of(letter).origin for letter in rig.records(rig.dead)}
        corrupt = {place for place, row in posts.items() if row["image"] == {"base64": "corrupt"}}
        failed = {place for place, copies in reports.items() if any(copy["status"] == "failed" for copy in copies)}
        never_stored = set(range(len(self._sent))) - {row["id"] for row in posts.values()}
        return {
            "posts sent": len(self._sent),
            "reports": sum(map(len, reports.values())),
            "from the cache": sum(copy["cached"] for copies in reports.values() for copy in copies),
            "corrupt posts": len(corrupt),
            "duplicates": sum(len(copies) - 1 for copies in reports.values()),
            "posts lost": len(posts.keys() - reports.keys()) + len(never_stored),
            "dead letters missing": len(corrupt - letters),
            "sound posts failed": len((failed | letters) - corrupt),
            "duplicates with another report_id": sum(len({c["report_id"] for c in cs}) - 1 for cs in reports.values()),
        }


MUST_BE_ZERO = ("posts lost", "dead letters missing", "sound posts failed", "duplicates with another report_id")
MEMBERSHIP = ["kill_a_replica", "add_a_replica", "freeze_redis", "remove_a_replica"]
CLUSTER = ["add_partitions", "restart_the_broker"]


def locally(folder, flags, drill, short):
    """Neither local broker stands every fault, so each gets those that it does."""
    membership = MEMBERSHIP if short else ["add_a_replica", *MEMBERSHIP, "add_a_replica"] * 2
    with tansu_rig(PARTITIONS, flags) as rig:
        title = "On Tansu, which expires a killed member but cannot restart or add partitions"
        yield drill(rig).run(title, membership, 400 if short else 3500)
    with local_broker(folder) as broker, Rig(KafkaSettings(bootstrap_servers=broker.address), PARTITIONS, flags) as rig:

        def restart(drill):
            # noida-db goes on acknowledging writes while it saves, and then forgets them: nobody may write meanwhile.
            with drill.frozen():
                broker.stop()
            time.sleep(2 if short else 5)
            broker.start()

        title = "On noida-db, which can restart and add partitions but takes minutes to expire a killed member"
        yield drill(rig, restart).run(title, CLUSTER * (1 if short else 2), 200 if short else 1500)


def on_a_cluster(options, flags, drill):
    names = {PREFIX + name.upper(): name for name in KafkaSettings.model_fields}
    environment = {variable: value for variable, value in os.environ.items() if variable in names}
    given = {names[variable]: value for variable, value in environment.items()}
    kafka = KafkaSettings(**given | {"bootstrap_servers": options.bootstrap_servers})
    faults = ["add_a_replica", *MEMBERSHIP, "add_a_replica", *CLUSTER]
    if not options.restart_command:
        print("The broker will not be restarted: --restart-command says how to.")
        faults.remove("restart_the_broker")

    def restart(_):
        subprocess.run(options.restart_command, shell=True, check=True)

    with Rig(kafka, PARTITIONS, flags, environment=environment) as rig:
        try:
            yield drill(rig, restart).run(f"On {kafka.bootstrap_servers}", faults, 600 if options.short else 5000)
        finally:
            with Admin(kafka) as admin:
                admin.delete_topics(rig.input, rig.output, rig.dead)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--short", action="store_true", help="each fault once, with no limit on settling times")
    parser.add_argument("--model", help="a bundle; by default an untrained miniature")
    parser.add_argument("--bootstrap-servers", help="your own test cluster, in place of the local brokers")
    parser.add_argument("--restart-command", help="a shell command that restarts a broker of that cluster")
    options = parser.parse_args()
    ledger, graceful, started = Counter(), [], time.time()
    with tempfile.TemporaryDirectory() as folder, bundle(options.model) as model, local_redis(Path(folder)) as redis:
        flags = ["--model", model, "--threads", 1, "--redis-url", f"redis://{redis.address}"]
        drill = partial(Drill, redis=redis, pause=1 if options.short else 2)
        if options.bootstrap_servers:
            acts = on_a_cluster(options, flags, drill)
        else:
            acts = locally(Path(folder), flags, drill, options.short)
        for counts, seconds in acts:
            ledger.update(counts)
            graceful += seconds
    print("\nLedger")
    for name, count in ledger.items():
        print(f"  {name:<34} {count:>6}")
    print(
        f"\nThe slowest graceful change settled in {max(graceful):.1f} s. The drill took {time.time() - started:.0f} s."
    )
    failures = [name for name in MUST_BE_ZERO if ledger[name]]
    if max(graceful) > SETTLE_LIMIT and not options.short:
        failures.append(f"a graceful change took over {SETTLE_LIMIT} s")
    if failures:
        sys.exit("FAILED: " + "; ".join(failures))
    print("Passed.")


if __name__ == "__main__":
    try:
        main()
    except UfaformerError as error:
        sys.exit(str(error))
