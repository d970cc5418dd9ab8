import json
import time
from concurrent.futures import Future
from contextlib import closing

import pytest
from kafka import KafkaProducer

from tests.support import servers
from tests.support.pipelines import post
from tests.support.servers import wait_until
from ufaformer_worker.pump import POLL_RECORDS


def posts(count, start=0):
    return [post(number) for number in range(start, start + count)]


def test_each_record_gives_one_report_keyed_by_post_id_or_origin(stream):
    stream.send([post(0), b"{not json", {"id": 7, "text": "no picture"}])
    stream.send([None], key=b"p9")
    worker = stream.worker().start()
    records = servers.read(stream.bootstrap, stream.output, 4)
    assert {record.key.decode(): json.loads(record.value)["status"] for record in records} == {
        "p0": "scored",
        f"{stream.input}/0/1": "failed",
        "7": "not_applicable",
        "p9": "retracted",
    }
    worker.stop()
    assert stream.committed() == {0: 4}
    assert len(stream.letters()) == 1
    assert worker.tally.taken == worker.tally.ended == 4


def test_a_failed_record_is_dead_lettered_unchanged_with_its_reason_and_origin(stream):
    headers = [("app", b"\xff\x00"), ("ufaformer.topic", b"forged")]
    stream.send([b"\xff\xfe broken"], key=b"k", headers=headers)
    stream.worker().start()
    (letter,) = stream.letters(1)
    assert (letter.key, letter.value) == (b"k", b"\xff\xfe broken")
    assert letter.headers == [
        ("app", b"\xff\x00"),
        ("ufaformer.reason", b"invalid_json"),
        ("ufaformer.message", stream.reports(1)[0]["reason"]["message"].encode()),
        ("ufaformer.retryable", b"false"),
        ("ufaformer.topic", stream.input.encode()),
        ("ufaformer.partition", b"0"),
        ("ufaformer.offset", b"0"),
    ]


def test_a_dead_letter_over_the_size_limit_falls_back_to_a_pointer(make_stream):
    stream = make_stream(dead_limit=20_000)
    stream.send([b"x" * 19_900, b"small"])
    stream.worker().start()
    letters = {dict(letter.headers)["ufaformer.offset"]: letter for letter in stream.letters(2)}
    assert json.loads(letters[b"0"].value) == {"topic": stream.input, "partition": 0, "offset": 0}
    assert dict(letters[b"0"].headers)["ufaformer.pointer"] == b"true"
    assert letters[b"1"].value == b"small"
    stream.await_commit({0: 2})


def test_a_report_over_the_size_limit_fails_alone_and_keeps_its_place(make_stream):
    stream = make_stream(output_limit=4_000)
    stream.send([post(0, extra="x" * 8_000), post(0, extra="short")])
    stream.worker(pipeline={"mapping": {"pass_field": {"extra": "extra"}}}).start()
    first, second = stream.reports(2)
    assert (first["status"], first["reason"]["code"], first["score"]) == ("failed", "record_too_large", None)
    assert second["fields"] == {"extra": "short"}
    assert len(stream.letters(1)) == 1


def test_omitted_statuses_are_committed_and_still_dead_lettered(stream):
    stream.send([{"id": "text only"}, b"broken", post(2)])
    stream.worker(omit_status=["not_applicable", "failed"]).start()
    stream.await_commit({0: 3})
    assert stream.ids() == ["p2"]
    assert [letter.value for letter in stream.letters()] == [b"broken"]


def test_a_slow_image_holds_back_its_own_post_and_the_commit_but_no_other_post(stream, slow_host):
    stream.send([post(0, image=slow_host.url), post(0, text="edited")])
    stream.send([None], key=b"p0")
    stream.send(posts(30, start=1))
    worker = stream.worker(pipeline={"fetch": {"allow_host": ["127.0.0.1"]}}, max_in_flight=8).start()
    assert "p0" not in stream.ids(30)
    wait_until(lambda: worker.tally.lag == {(stream.input, 0): 33})
    assert stream.committed() == {0: 0}
    slow_host.release.set()
    own = [(r["source"]["offset"], r["status"]) for r in stream.reports(33) if r["post_id"] == "p0"]
    assert own == [(0, "scored"), (1, "scored"), (2, "retracted")]
    stream.await_commit({0: 33})


@pytest.mark.parametrize(("limit", "expected"), [({"max_in_flight": 10}, 10), ({"max_in_flight_mib": 0.05}, 5)])
def test_with_the_output_blocked_work_stays_within_its_bounds_and_the_member_stays(make_stream, limit, expected):
    stream = make_stream()
    stream.kafka.kafka_option["max_poll_interval_ms"] = "1000"
    stream.send([{"id": number, "text": "x" * 10_000} for number in range(300)])
    worker, held = stream.worker(**limit), []
    send = worker.producer.send
    worker.producer.send = lambda message: held.append((message, Future())) or held[-1][1]
    worker.start()
    wait_until(lambda: len(held) == expected)
    generation = worker.member._client.group_metadata().generation_id
    time.sleep(1.5)  # longer than a member that did not poll would last
    assert len(held) == expected
    assert worker.tally.taken <= expected + POLL_RECORDS
    assert worker.member._client.group_metadata().generation_id == generation
    assert stream.committed() == {0: 0}
    worker.producer.send = send
    for message, acknowledged in held:
        send(message).result()
        acknowledged.set_result(None)
    assert sorted(stream.ids(300)) == list(range(300))


def test_lag_goes_on_growing_while_the_worker_is_full(stream, monkeypatch):
    monkeypatch.setattr("ufaformer_worker.adapters.kafka.member.ENDS_SECONDS", 0)
    stream.send(posts(3))
    worker = stream.worker(max_in_flight=1)
    worker.model.gate.clear()
    worker.start()
    wait_until(lambda: worker.tally.lag == {(stream.input, 0): 3})
    stream.send(posts(4))
    wait_until(lambda: worker.tally.lag == {(stream.input, 0): 7})
    assert worker.tally.taken == 3


def test_a_record_larger_than_the_byte_bound_is_still_taken(stream):
    stream.send(posts(3))
    stream.worker(max_in_flight_mib=0.0001).start()
    assert stream.ids(3) == ["p0", "p1", "p2"]


def test_a_stop_finishes_the_work_in_flight_so_the_next_worker_repeats_nothing(stream):
    stream.send(posts(20))
    worker = stream.worker(max_in_flight=8)
    worker.model.gate.clear()
    worker.start()
    wait_until(lambda: len(worker.model.decoded) == 8)
    worker.ask_to_stop()
    time.sleep(0.2)
    worker.model.gate.set()
    worker.stop()
    assert stream.committed() == {0: 8}
    assert worker.tally.taken == worker.tally.ended
    stream.worker().start()
    stream.await_commit({0: 20})
    assert sorted(stream.ids()) == sorted(f"p{number}" for number in range(20))


def test_work_that_outlasts_the_drain_is_left_for_the_next_worker(stream):
    stream.send(posts(2))
    worker = stream.worker(drain_seconds=0.1)
    worker.model.gate.clear()
    worker.start()
    wait_until(lambda: worker.model.batches)
    worker.stop()
    assert (stream.committed(), stream.ids()) == ({0: 0}, [])
    stream.worker().start()
    assert sorted(stream.ids(2)) == ["p0", "p1"]


def test_aborted_posts_are_not_scored_and_the_commit_passes_transaction_markers(stream):
    with closing(KafkaProducer(bootstrap_servers=stream.bootstrap, transactional_id=stream.group)) as producer:
        producer.init_transactions()
        for number, end in enumerate([producer.abort_transaction, producer.commit_transaction]):
            producer.begin_transaction()
            producer.send(stream.input, json.dumps(post(number)).encode()).get(servers.PATIENCE)
            end()
    stream.worker().start()
    stream.await_commit({0: 4})
    assert stream.ids() == ["p1"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_is_read_and_written(make_stream, codec):
    stream = make_stream(output_limit=3_000)  # a report that fits only when compressed
    stream.kafka = stream.kafka.model_copy(update={"compression": codec})
    with closing(KafkaProducer(bootstrap_servers=stream.bootstrap, compression_type=codec)) as producer:
        producer.send(stream.input, json.dumps(post(0, extra="x" * 8_000)).encode()).get(servers.PATIENCE)
    stream.worker(pipeline={"mapping": {"pass_field": {"extra": "extra"}}}).start()
    assert stream.reports(1)[0]["fields"] == {"extra": "x" * 8_000}
