"""Each way that a commit can fail, or must not happen."""

from concurrent.futures import Future
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import MemberToRemove
from structlog.testing import capture_logs

from tests.support.pipelines import post
from tests.support.servers import wait_until
from ufaformer.errors import UfaformerError
from ufaformer_worker import outbox, pump
from ufaformer_worker.local import local_broker
from ufaformer_worker.messages import DeliveryError


def fail_commits(worker, error):
    """Once the worker has claimed its partitions, fail its commits until the returned list is cleared."""
    commit, failing, failures = worker.member._client.commit, [error], []

    def attempt(offsets, timeout_ms):
        if failing and any(saved.offset for saved in offsets.values()):
            failures.append(offsets)
            raise error
        commit(offsets, timeout_ms)

    worker.member._client.commit = attempt
    return failing, failures


def evict(stream, worker):
    member = worker.member._client.group_metadata().member_id
    with closing(KafkaAdminClient(bootstrap_servers=stream.bootstrap)) as admin:
        admin.remove_group_members(stream.group, [MemberToRemove(member_id=member)])
    return member


def refuse(worker, topic):
    send = worker.producer.send

    def attempt(message):
        if message.topic != topic:
            return send(message)
        refused = Future()
        refused.set_exception(DeliveryError(f"cannot write to topic {topic}"))
        return refused

    worker.producer.send = attempt


@pytest.mark.parametrize(
    "error",
    [
        pytest.param(errors.KafkaTimeoutError(), id="times out"),
        pytest.param(errors.NotCoordinatorError(), id="meets a coordinator that has moved"),
        pytest.param(errors.RebalanceInProgressError(), id="meets a rebalance"),
        pytest.param(errors.CommitFailedError(), id="is from an old generation"),
    ],
)
def test_work_goes_on_and_is_committed_later_when_a_commit(stream, error):
    worker = stream.worker()
    failing, failures = fail_commits(worker, error)
    stream.send([post(0)])
    worker.start()
    wait_until(lambda: failures)
    stream.send([post(1)])
    assert stream.ids(2) == ["p0", "p1"]
    assert stream.committed() == {0: 0}
    failing.clear()
    worker.stop()
    assert stream.committed() == {0: 2}


@pytest.mark.parametrize(
    "error",
    [
        pytest.param(errors.GroupAuthorizationFailedError("g"), id="is not authorised"),
        pytest.param(errors.FencedInstanceIdError(), id="is fenced by a twin"),
    ],
)
def test_the_worker_exits_with_the_cause_when_a_commit(stream, error):
    worker = stream.worker()
    fail_commits(worker, error)
    stream.send([post(0)])
    fault = worker.start().fault()
    assert isinstance(fault, UfaformerError)
    assert "cannot commit offsets" in str(fault)
    assert type(error).__name__ in str(fault)


def test_a_failed_last_commit_gives_duplicates_with_the_same_report_id(stream):
    worker = stream.worker()
    fail_commits(worker, errors.KafkaTimeoutError())
    stream.send([post(0)])
    worker.start()
    stream.reports(1)
    worker.stop()
    stream.worker().start()
    first, second = stream.reports(2)
    assert first == second


def test_a_last_commit_that_meets_a_rebalance_is_made_after_rejoining(stream, monkeypatch):
    monkeypatch.setattr(pump, "COMMIT_SECONDS", 1000)
    monkeypatch.setattr(pump, "HANDOVER_SECONDS", 30)
    worker = stream.worker()
    worker.model.gate.clear()
    stream.send([post(0)])
    worker.start()
    wait_until(lambda: worker.model.batches)
    worker.ask_to_stop()
    evict(stream, worker)
    worker.model.gate.set()
    worker.stop()
    assert (stream.ids(), stream.committed()) == (["p0"], {0: 1})


def test_an_unacknowledged_report_ends_the_worker_and_is_not_committed(stream):
    worker = stream.worker()
    refuse(worker, stream.output)
    stream.send([post(0)])
    assert isinstance(worker.start().fault(), DeliveryError)
    assert stream.committed() == {0: 0}


def test_an_unacknowledged_dead_letter_ends_the_worker_and_is_not_committed(stream):
    worker = stream.worker(max_in_flight=1)
    refuse(worker, stream.dead)
    stream.send([post(0), b"broken", post(2)])
    assert isinstance(worker.start().fault(), DeliveryError)
    assert stream.committed() == {0: 1}


def test_a_model_fault_ends_the_worker_with_nothing_committed_and_no_post_blamed(stream):
    worker = stream.worker()
    worker.model.fault = RuntimeError("CUDA error: an illegal memory access was encountered")
    stream.send([post(0), post(1)])
    assert worker.start().fault() is worker.model.fault
    assert (stream.committed(), stream.reports(), stream.letters()) == ({0: 0}, [], [])


def test_records_that_a_failing_poll_swallowed_are_read_again_and_not_committed(stream):
    worker, swallowed = stream.worker(), []
    poll = worker.member._client.poll

    def attempt(*arguments):
        if (batches := poll(*arguments)) and not swallowed:
            swallowed.append(batches)
            raise errors.KafkaConnectionError
        return batches

    worker.member._client.poll = attempt
    stream.send([post(0), post(1)])
    worker.start()
    stream.await_commit({0: 2})
    assert swallowed
    assert sorted(stream.ids()) == ["p0", "p1"]


def test_a_member_evicted_with_work_in_flight_rejoins_and_loses_nothing(stream):
    worker = stream.worker()
    worker.model.gate.clear()
    stream.send([post(number) for number in range(8)])
    worker.start()
    wait_until(lambda: worker.model.batches)
    before = evict(stream, worker)
    wait_until(lambda: worker.member._client.group_metadata().member_id not in (before, "") and worker.partitions)
    worker.model.gate.set()
    stream.send([post(8)])
    stream.await_commit({0: 9})
    assert sorted(stream.ids()) == [f"p{number}" for number in range(9)]


def test_a_broker_outage_pauses_work_and_loses_none(make_stream, tmp_path):
    with local_broker(tmp_path) as broker:
        stream = make_stream(2, on=broker.address)
        worker = stream.worker(max_in_flight=8)
        worker.model.gate.clear()
        stream.send([post(number) for number in range(20)], partition=0)
        worker.start()
        wait_until(lambda: worker.model.batches)
        broker.stop()
        worker.model.gate.set()  # its reports now have nowhere to go
        wait_until(lambda: sum(worker.model.batches) == 8 and worker.member._connected is False)
        assert not worker.ended.done()
        broker.start()
        stream.send([post(20)], partition=1)
        stream.await_commit({0: 20, 1: 1})
        assert set(stream.ids()) == {f"p{number}" for number in range(21)}
        worker.stop()


def test_a_write_that_goes_unacknowledged_is_logged_with_its_topic(stream, monkeypatch):
    monkeypatch.setattr(outbox, "STALL_SECONDS", 0.1)
    stream.send([post(0)])
    worker = stream.worker(drain_seconds=0)
    worker.producer.send = lambda _: Future()
    with capture_logs() as logs:
        worker.start()
        wait_until(lambda: any("not acknowledged" in entry["event"] for entry in logs), "a warning")
    assert {entry["topic"] for entry in logs if "topic" in entry} == {stream.output}


@pytest.mark.parametrize(("read_first", "lost"), [(2, [(2, 4)]), (0, [])])
def test_posts_that_retention_took_from_a_group_are_logged(stream, read_first, lost):
    if read_first:
        stream.send([post(number) for number in range(read_first)])
        worker = stream.worker().start()
        stream.await_commit({0: read_first})
        worker.stop()
    stream.send([post(number) for number in range(read_first, 7)])
    with closing(KafkaAdminClient(bootstrap_servers=stream.bootstrap)) as admin:
        admin.delete_records({TopicPartition(stream.input, 0): 5})
    with capture_logs() as logs:
        stream.worker().start()
        stream.await_commit({0: 7})
    assert [(entry["first"], entry["last"]) for entry in logs if "deleted" in entry["event"]] == lost
    assert stream.ids()[read_first:] in (["p5", "p6"], ["p6", "p5"])
