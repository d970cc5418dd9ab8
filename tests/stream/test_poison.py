"""A fault in the model ends the pump with no further commit, which is all that the group sees of any crash."""

import hashlib
import json
import random
from concurrent.futures import Future

import pytest

from tests.support.photos import jpeg
from tests.support.pipelines import Spy, post
from tests.support.servers import wait_until
from ufaformer_worker import pump
from ufaformer_worker.poison import Watch


class Allergic(Spy):
    """Dies of the picture of post 5."""

    def score(self, pairs):
        if any(picture.sha256 == hashlib.sha256(jpeg(5)).hexdigest() for picture, _ in pairs):
            raise MemoryError
        return super().score(pairs)


def test_a_record_that_kills_every_worker_is_dead_lettered_and_its_partition_moves_on(make_stream):
    stream = make_stream(2)
    stream.send([post(number) for number in range(10)], partition=0)
    stream.send([post(number) for number in range(10, 20)], partition=1)
    for _ in range(4):
        assert isinstance(stream.worker(stream.model(Allergic)).start().fault(), MemoryError)
        assert stream.letters() == []
    worker = stream.worker(stream.model(Allergic)).start()
    stream.await_commit({0: 10, 1: 10})
    (letter,) = stream.letters()
    assert (json.loads(letter.value), dict(letter.headers)["ufaformer.reason"]) == (post(5), b"poison_record")
    statuses = {(report["post_id"], report["status"]) for report in stream.reports()}
    assert statuses == {(f"p{number}", "failed" if number == 5 else "scored") for number in range(20)}

    worker.model.gate.clear()
    stream.send([post(number) for number in range(20, 28)], partition=0)
    wait_until(lambda: hashlib.sha256(jpeg(27)).hexdigest() in worker.model.decoded, "records to run together again")


def test_a_record_that_hangs_the_model_is_blamed_although_each_worker_is_stopped_in_good_order(stream):
    stream.send([post(1)])
    for _ in range(4):
        worker = stream.worker(drain_seconds=0.1)
        score = worker.model.score

        def hang(pairs, score=score, model=worker.model):
            if pairs[0][0].sha256 == hashlib.sha256(jpeg(1)).hexdigest():
                model.gate.clear()
            return score(pairs)

        worker.model.score = hang
        worker.start()
        wait_until(lambda worker=worker: not worker.model.gate.is_set(), "the model to hang")
        worker.stop()
    stream.worker().start()
    assert dict(stream.letters(1)[0].headers)["ufaformer.reason"] == b"poison_record"


def test_a_broken_model_blames_no_record_however_often_it_crashes(stream):
    stream.send([post(number) for number in range(3)])
    for _ in range(6):
        worker = stream.worker()
        worker.model.fault = RuntimeError("CUDA error")
        assert worker.start().fault() is worker.model.fault
    stream.worker().start()
    assert [report["status"] for report in stream.reports(3)] == ["scored"] * 3
    assert stream.letters() == []


def kill(worker):
    """End it between two steps, with no last commit."""

    def die(*_):
        raise SystemError("killed")

    worker.member.poll = die
    assert isinstance(worker.fault(), SystemError)


def test_one_kill_costs_no_trials(stream):
    stream.send([post(number) for number in range(8)])
    for ending in (kill, lambda worker: worker.model.gate.set()):
        worker = stream.worker()
        worker.model.gate.clear()
        worker.start()
        wait_until(lambda worker=worker: len(worker.model.decoded) == 8, "all eight to be in work together")
        ending(worker)
    assert [report["status"] for report in stream.reports(8)] == ["scored"] * 8


def test_kills_while_a_scored_record_waits_for_the_broker_are_not_held_against_it(stream, monkeypatch):
    monkeypatch.setattr(pump, "COMMIT_SECONDS", 0)
    stream.send([post(0)])
    for _ in range(6):
        worker, held = stream.worker(), []
        worker.producer.send = lambda message, held=held: held.append(message) or Future()
        worker.start()
        wait_until(lambda held=held: held)
        kill(worker)
    stream.worker().start()
    assert stream.reports(1)[0]["status"] == "scored"


def test_kills_during_a_long_wait_for_an_image_host_are_not_held_against_the_record(stream, slow_host, monkeypatch):
    monkeypatch.setattr(pump, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(pump, "TRIAL_SECONDS", 0)
    settings = {"fetch": {"allow_host": ["127.0.0.1"]}}
    stream.send([post(0, image=slow_host.url)])
    for attempt in range(1, 7):
        worker = stream.worker(pipeline=settings).start()
        wait_until(lambda attempt=attempt: slow_host.requests == attempt)
        kill(worker)
    slow_host.release.set()
    stream.worker(pipeline=settings).start()
    assert stream.reports(1)[0]["status"] == "scored"


@pytest.mark.parametrize("seed", range(5))
def test_random_kills_blame_only_the_poison_and_always_find_it(seed):
    """Each worker either meets a poison record, or is killed at random but never twice at one offset."""
    rng = random.Random(seed)
    for _ in range(40):
        end = rng.randint(1, 1500)
        poison = set(rng.sample(range(end), min(end, rng.randrange(3))))
        offset, note, blamed, killed_at = 0, "", set(), set()
        for _ in range(200):
            watch = Watch.from_note(note)
            watch.inherit(offset, end)
            note, at = watch.note(offset, held=True), offset
            while at < end:
                if watch.suspects(at):
                    watch.begin_trial(at)
                if watch.suspects(at) or rng.random() < 0.01:
                    offset, note = at, watch.note(at, held=True)
                if watch.blames(at):
                    blamed.add(at)
                elif at in poison:
                    break
                elif at not in killed_at and rng.random() < 0.005:
                    killed_at.add(at)
                    break
                if watch.on_trial:
                    watch.acquit()
                    note = watch.note(at, held=True)
                at += 1
            else:
                break
        assert (at, blamed) == (end, poison)


@pytest.mark.parametrize("note", ["", "another program's note", '{"held": true, "other": 1}', "[]"])
def test_a_foreign_note_counts_as_no_crash(note):
    assert Watch.from_note(note) == Watch()
