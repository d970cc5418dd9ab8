"""Rebalances, and the traps in kafka-python that the adapter's use of its private code is there to avoid."""

import os
import socket
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient

from tests.support import servers
from tests.support.pipelines import post
from tests.support.servers import wait_until
from ufaformer_worker import pump
from ufaformer_worker.adapters.kafka import Member, Reader
from ufaformer_worker.kafka_settings import KafkaSettings


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """A broker that waits for a busy member during a rebalance, as Apache Kafka does and noida-db does not."""
    options = {"heartbeat_interval_ms": "100"}
    if outside := os.environ.get("TEST_KAFKA_BOOTSTRAP"):
        yield KafkaSettings(bootstrap_servers=outside, kafka_option=options)
    else:
        with servers.tansu(tmp_path_factory.mktemp("tansu")) as server:
            options["session_timeout_ms"] = servers.TANSU_SESSION_MS
            yield KafkaSettings(bootstrap_servers=server.address, kafka_option=options)


def test_scaling_up_and_down_under_load_gives_each_post_one_report(make_stream, strict, monkeypatch):
    monkeypatch.setattr(pump, "HANDOVER_SECONDS", 30)  # a busy test machine is not to cause duplicates
    stream = make_stream(4, on=strict.bootstrap_servers)
    stream.kafka = strict
    sent = 0

    def feed():
        nonlocal sent
        if sent - sum(worker.tally.ended for worker in stream.workers) > 60:
            return
        for partition in range(4):
            stream.send([post(0, id=sent + n, text=f"post {sent + n}") for n in range(5)], partition=partition)
            sent += 5

    first = stream.worker(stream.model(batch_ms=40), max_in_flight=16).start()
    wait_until(lambda: feed() or first.tally.ended)
    second = stream.worker(stream.model(batch_ms=40), max_in_flight=16).start()
    wait_until(lambda: feed() or second.tally.ended)
    first.stop()
    feed()
    stream.await_commit(dict.fromkeys(range(4), sent // 4))
    assert Counter(stream.ids()) == Counter(range(sent))


def test_work_that_outlasts_a_handover_is_finished_if_kept_and_redone_if_moved(make_stream, strict, monkeypatch):
    monkeypatch.setattr(pump, "HANDOVER_SECONDS", 0.1)
    stream = make_stream(2, on=strict.bootstrap_servers)
    stream.kafka = strict
    for partition in range(2):
        stream.send([post(3 * partition + number) for number in range(3)], partition=partition)
    stuck = stream.worker()
    stuck.model.gate.clear()
    stuck.start()
    wait_until(lambda: len(stuck.model.decoded) == 6)
    other = stream.worker().start()
    assert {report["source"]["partition"] for report in stream.reports(3)} == other.partitions
    wait_until(lambda: len(stuck.partitions) == 1)
    stuck.model.gate.set()
    stream.await_commit({0: 3, 1: 3})
    wait_until(lambda: stuck.tally.ended == 6)
    assert sorted(stream.ids()) == [f"p{number}" for number in range(6)]


def test_members_that_work_between_short_polls_settle_without_a_storm(strict):
    topic, group = servers.create_topic(strict.bootstrap_servers, 4), servers.unique("group")
    with ExitStack() as stack:
        owned = {stack.enter_context(Member(strict, topic, group)): None for _ in range(4)}

        def settled():
            for member in owned:
                if member.must_join:
                    owned[member] = member.join(0.001)
                member.poll(0.001, 0)
            time.sleep(0.15)
            return all(claims and len(claims) == 1 and not member.must_join for member, claims in owned.items())

        wait_until(settled)
        assert max(member._client.group_metadata().generation_id for member in owned) <= 8


def test_partitions_added_under_load_are_read_from_their_start(stream):
    worker = stream.worker().start()
    with closing(KafkaAdminClient(bootstrap_servers=stream.bootstrap)) as admin:
        for partitions in range(2, 5):
            wait_until(lambda count=partitions: len(worker.partitions) == count - 1)
            admin.create_partitions({stream.input: partitions})
            stream.send([post(partitions)], partition=partitions - 1)
    assert sorted(stream.ids(3)) == ["p2", "p3", "p4"]


def test_sockets_are_read_in_large_pieces_since_each_read_must_win_the_gil_back(bootstrap, make_topic, monkeypatch):
    topic, sizes, recv = make_topic(), [], socket.socket.recv
    servers.produce(bootstrap, topic, [bytes(100_000)] * 20)
    monkeypatch.setattr(socket.socket, "recv", lambda *call: sizes.append(len(data := recv(*call))) or data)
    with Reader(KafkaSettings(bootstrap_servers=bootstrap), topic) as reader:
        assert sum(1 for _ in reader.read(reader.extent())) == 20
    assert max(sizes) > 4096
