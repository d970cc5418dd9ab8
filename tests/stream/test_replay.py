import json
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from tests.support import servers
from tests.support.hosts import Host, reply
from tests.support.pipelines import post
from ufaformer.errors import UfaformerError
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.ranges import RangeSettings, parse_bound, read_range, read_recent

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def history(bootstrap):
    """Partitions 0 and 2 hold records from 5, 4, 3, 2 and 1 hours ago. Partition 1 is empty."""
    topic = servers.create_topic(bootstrap, 3)
    for partition in (0, 2):
        for hours in range(5, 0, -1):
            stamp = int((time.time() - 3600 * hours) * 1000)
            servers.produce(bootstrap, topic, [{"id": hours}], partition=partition, timestamp_ms=stamp)
    return topic


@pytest.fixture
def kafka(bootstrap):
    return KafkaSettings(bootstrap_servers=bootstrap)


def places(records):
    return sorted((record.source.partition, record.source.offset) for record in records)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("120", 120),
        ("2h", NOW - timedelta(hours=2)),
        (" 1d 1.5h", NOW - timedelta(hours=25.5)),
        ("2026-02-01", datetime(2026, 2, 1, tzinfo=UTC)),
        ("2026-02-01 08:30", datetime(2026, 2, 1, 8, 30, tzinfo=UTC)),
        ("2026-02-01T08:30+02:00", datetime(2026, 2, 1, 8, 30, tzinfo=timezone(timedelta(hours=2)))),
    ],
)
def test_a_bound_is_an_offset_an_age_or_a_time(text, expected):
    assert parse_bound(text, NOW) == expected


@pytest.mark.parametrize("text", ["", "yesterday", "01/02/2026", "-5", "2M", "9" * 30 + "d"])
def test_an_unclear_bound_is_refused(text):
    with pytest.raises(ValueError, match="must be an offset"):
        parse_bound(text, NOW)


@pytest.mark.parametrize(
    ("span", "offsets"),
    [
        ({}, range(5)),
        ({"since": "1", "until": "3"}, [1, 2]),
        ({"since": "3", "until": "5"}, [3, 4]),
        ({"since": "150m"}, [3, 4]),
        ({"since": "2001-01-01", "until": "3.5h"}, [0, 1]),
        ({"since": "10m"}, []),
        ({"until": "2001-01-01"}, []),
        ({"until": "0"}, []),
    ],
)
def test_a_range_is_chosen_by_offsets_or_times(kafka, history, span, offsets):
    found = places(read_range(kafka, RangeSettings(topic=history, **span)))
    assert found == [(partition, offset) for partition in (0, 2) for offset in offsets]


def test_a_range_can_be_limited_to_partitions(kafka, history):
    assert places(read_range(kafka, RangeSettings(topic=history, partitions=[1, 2], since="4"))) == [(2, 4)]
    with pytest.raises(UfaformerError, match="has no partition 3"):
        read_range(kafka, RangeSettings(topic=history, partitions=[3]))


@pytest.mark.parametrize("span", [{"since": "20260301"}, {"since": "1772323200"}, {"until": "20260301"}])
def test_a_date_typed_as_a_number_is_refused(kafka, history, span):
    with pytest.raises(UfaformerError, match="write a date as 2026-03-01"):
        read_range(kafka, RangeSettings(topic=history, **span))


def test_swapped_bounds_are_refused(kafka, history):
    with pytest.raises(UfaformerError, match="--since is later than --until"):
        read_range(kafka, RangeSettings(topic=history, since="1h", until="2h"))


def test_recent_records_are_shared_between_the_partitions_that_have_any(kafka, history):
    assert places(read_recent(kafka, history, 4)) == [(0, 3), (0, 4), (2, 3), (2, 4)]
    assert len(places(read_recent(kafka, history, 200))) == 10


def test_the_end_is_fixed_at_the_start(kafka, stream):
    stream.send([{"id": 1}])
    records = read_range(kafka, RangeSettings(topic=stream.input))
    stream.send([{"id": 2}])
    assert places(records) == [(0, 0)]


def test_gaps_at_the_start_middle_and_end_of_a_range_are_passed(kafka, stream):
    """Aborted records and transaction markers leave offsets with no record, as compaction does."""
    stream.send([b"expired"])
    with closing(KafkaProducer(bootstrap_servers=stream.bootstrap, transactional_id=stream.group)) as producer:
        producer.init_transactions()
        for value in (b"aborted", b"kept", b"aborted", b"kept", b"aborted"):
            producer.begin_transaction()
            producer.send(stream.input, value).get(servers.PATIENCE)
            producer.commit_transaction() if value == b"kept" else producer.abort_transaction()
    with closing(KafkaAdminClient(bootstrap_servers=stream.bootstrap)) as admin:
        admin.delete_records({TopicPartition(stream.input, 0): 1})
    assert places(read_range(kafka, RangeSettings(topic=stream.input))) == [(0, 3), (0, 7)]


def test_replay_beside_a_live_group_leaves_its_offsets_and_the_cache_alone(
    stream, cli, bundle_dir, redis_url, monkeypatch
):
    monkeypatch.setenv("UFAFORMER_GROUP", stream.group)  # as where one environment serves every command
    monkeypatch.setenv("UFAFORMER_OUTPUT_TOPIC", stream.output)
    monkeypatch.setenv("UFAFORMER_REDIS_URL", redis_url)
    worker = stream.worker(max_in_flight=1).start()
    stream.send([post(0), post(1)])
    stream.await_commit({0: 2})
    worker.model.gate.clear()
    stream.send([post(2), b"broken"])
    generation = worker.member._client.group_metadata().generation_id
    for _ in range(2):
        status, out, _ = cli("replay", "--topic", stream.input, "--model", bundle_dir)
        reports = [json.loads(line) for line in out.splitlines()]
        assert [report["status"] for report in reports] == ["scored", "scored", "scored", "failed"]
        assert (status, {(report["replay"], report["cached"]) for report in reports}) == (0, {(True, False)})
    assert (stream.committed(), len(stream.reports()), stream.letters()) == ({0: 2}, 2, [])
    assert worker.member._client.group_metadata().generation_id == generation


def test_replay_can_produce_to_another_topic_but_not_its_own(stream, cli, bundle_dir):
    stream.send([post(0), post(1)])
    command = "replay", "--topic", stream.input, "--model", bundle_dir, "--since", "1", "--to-topic"
    assert cli(*command, stream.output)[:2] == (0, "")
    assert [(report["post_id"], report["replay"]) for report in stream.reports()] == [("p1", True)]
    assert cli(*command, stream.input)[0] == 1


def test_a_replay_waits_out_no_outage(stream, cli, bundle_dir):
    with Host() as host:
        stream.send([{"id": 1, "images": [host.add(reply(status=503)) for _ in range(10)]}])
        fetching = "--allow-host", "127.0.0.1", "--fetch-timeout", "0.3", "--fetch-outage-wait", "60"
        status, out, err = cli("replay", "--topic", stream.input, "--model", bundle_dir, *fetching)
    assert (status, "image_unavailable" in out) == (0, True)
    assert host.requests[-1][0] - host.requests[0][0] < 30, err
