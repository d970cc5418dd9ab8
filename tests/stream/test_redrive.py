from contextlib import closing

import pytest
from kafka import KafkaAdminClient, TopicPartition

from tests.support import servers
from tests.support.pipelines import post

BROKEN, NO_ID = b"{broken", b'{"text": "no id"}'


@pytest.fixture
def redrive(cli):
    def run(stream, *flags):
        """The exit status, and the values that it added to the input topic."""
        before = len(servers.read(stream.bootstrap, stream.input))
        status, _, _ = cli("redrive", "--dead-letter-topic", stream.dead, "--group", stream.group, *flags)
        return status, [record.value for record in servers.read(stream.bootstrap, stream.input)[before:]]

    return run


def fail(stream, values, **options):
    """Have a worker dead-letter these, and whatever else is waiting."""
    stream.send(values, **options)
    worker = stream.worker(max_in_flight=1).start()
    stream.await_commit({0: len(servers.read(stream.bootstrap, stream.input))})
    worker.stop()


def test_a_post_that_failed_for_a_setting_is_scored_after_a_redrive(stream, redrive, slow_host):
    slow_host.release.set()
    fail(stream, [post(0, image=slow_host.url)], key=b"p0", headers=[("app", b"1")])
    assert redrive(stream, "--reason", "image_refused")[0] == 0
    original, again = servers.read(stream.bootstrap, stream.input)
    assert (again.key, again.value) == (original.key, original.value)
    assert again.headers == [("app", b"1"), ("ufaformer.redriven", b"true")]
    stream.worker(pipeline={"fetch": {"allow_host": ["127.0.0.1"]}}).start()
    assert [report["status"] for report in stream.reports(2)] == ["failed", "scored"]


def test_a_filter_leaves_other_reasons_for_later_and_nothing_is_sent_twice(stream, redrive):
    fail(stream, [BROKEN, NO_ID, BROKEN + b" too"])
    assert redrive(stream, "--reason", "invalid_post") == (0, [NO_ID])
    assert redrive(stream, "--reason", "invalid_post") == (0, [])
    assert redrive(stream) == (0, [BROKEN, BROKEN + b" too"])
    assert redrive(stream) == (0, [])


def test_a_record_that_fails_again_goes_round_only_when_asked(stream, redrive):
    fail(stream, [BROKEN])
    assert redrive(stream) == (0, [BROKEN])
    fail(stream, [BROKEN + b" too"])
    assert redrive(stream) == (0, [BROKEN + b" too"])
    assert redrive(stream, "--again") == (0, [BROKEN])
    assert redrive(stream, "--again") == (0, [])


def test_two_letters_for_one_record_are_sent_once(stream, redrive):
    fail(stream, [BROKEN, NO_ID])
    first = stream.letters()[0]
    servers.produce(stream.bootstrap, stream.dead, [first.value], headers=first.headers)
    assert redrive(stream, "--reason", "invalid_json") == (0, [BROKEN])
    assert redrive(stream) == (0, [NO_ID])


def test_a_pointer_is_resolved_and_one_whose_record_has_expired_fails_alone(make_stream, redrive):
    stream = make_stream(dead_limit=5_000)
    fail(stream, [b"a" * 9_000, b"b" * 9_000])
    with closing(KafkaAdminClient(bootstrap_servers=stream.bootstrap)) as admin:
        admin.delete_records({TopicPartition(stream.input, 0): 1})
    assert redrive(stream) == (1, [b"b" * 9_000])
    assert redrive(stream) == (0, [])


def test_a_foreign_record_fails_alone_and_letters_can_go_to_another_topic(stream, redrive, make_topic):
    servers.produce(stream.bootstrap, stream.dead, [b"not a dead letter"])
    fail(stream, [BROKEN])
    other = make_topic()
    assert redrive(stream, "--to-topic", other) == (1, [])
    assert [record.value for record in servers.read(stream.bootstrap, other)] == [BROKEN]


def test_letters_that_could_not_be_sent_wait_for_the_next_run(stream, redrive):
    fail(stream, [BROKEN])
    assert redrive(stream, "--to-topic", servers.unique("absent")) == (1, [])
    assert redrive(stream) == (0, [BROKEN])


def test_a_letter_refused_for_its_size_is_tried_again_and_its_neighbours_are_not(stream, redrive):
    large = BROKEN + b"x" * 5_000
    fail(stream, [BROKEN, large, BROKEN + b" too", NO_ID])
    small = servers.create_topic(stream.bootstrap, **{"max.message.bytes": "1000"})
    for _ in range(2):
        assert redrive(stream, "--to-topic", small) == (1, [])
    arrived = [record.value for record in servers.read(stream.bootstrap, small)]
    status, rest = redrive(stream)
    assert (status, large in rest) == (0, True)
    assert sorted(arrived + rest) == sorted([BROKEN, large, BROKEN + b" too", NO_ID])
    assert redrive(stream) == (0, [])
