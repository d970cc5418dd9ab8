import threading
from dataclasses import replace
from itertools import count

import pytest
import torch

from tests.support.photos import jpeg
from tests.support.pipelines import inline, pipeline_of, post, record, reports
from tests.support.servers import PATIENCE, wait_until
from ufaformer.errors import InputError, UfaformerError
from ufaformer_schemas import Reason, Source
from ufaformer_worker import examiner
from ufaformer_worker import pipeline as pipeline_module
from ufaformer_worker.record import Record


def test_reports_come_in_input_order_with_the_scores_of_the_python_api(detector):
    texts = ["the vote " * (number % 5 * 9) for number in range(20)]
    with pipeline_of(detector) as pipeline:
        made = reports(pipeline, (record(number, text=text) for number, text in enumerate(texts)))
    expected = [detector.detect(jpeg(number), text).score for number, text in enumerate(texts)]
    assert [report.post_id for report in made] == [f"p{number}" for number in range(20)]
    assert [report.score for report in made] == pytest.approx(expected, abs=1e-4)
    assert len(set(expected)) > 10


def test_bad_records_fail_alone(spy):
    records = [
        record(0),
        record(1, value=b"{not json"),
        record(2, image=inline(jpeg(2)[:200])),
        record(3, image="/a/path/on/a/topic.jpg"),
        record(4, value=InputError("invalid_json", "line 5 is not JSON")),
        record(5, image=None),
        record(6, image=None, images=[inline(jpeg(6)), inline(b"not an image")]),
        record(7),
    ]
    with pipeline_of(spy) as pipeline:
        made = reports(pipeline, records)
    assert [(report.status, report.reason and report.reason.code) for report in made] == [
        ("scored", None),
        ("failed", "invalid_json"),
        ("failed", "invalid_image"),
        ("failed", "image_refused"),
        ("failed", "invalid_json"),
        ("not_applicable", "no_image"),
        ("partial", "invalid_image"),
        ("scored", None),
    ]
    assert all(report.flagged is None and not report.cached for report in made[1:6])


def test_identical_pairs_in_flight_are_computed_once(spy):
    spy.gate.clear()
    with pipeline_of(spy) as pipeline:
        futures = [pipeline.submit(record(number, image=inline(jpeg(0)))) for number in range(10)]
        futures.append(pipeline.submit(record(10, image=inline(jpeg(0)), text="another caption")))
        wait_until(lambda: len(spy.decoded) >= 2)
        spy.gate.set()
        assert [future.result(PATIENCE).report.post_id for future in futures] == [f"p{n}" for n in range(11)]
    assert sum(spy.batches) == len(spy.decoded) == 2


def test_a_backlog_fills_every_batch(spy):
    spy.gate.clear()
    with pipeline_of(spy) as pipeline:
        futures = [pipeline.submit(record(0))]
        wait_until(lambda: spy.batches)
        futures += [pipeline.submit(record(number)) for number in range(1, 25)]
        wait_until(lambda: len(spy.decoded) == 25)
        pipeline.submit(record(25, image=None)).result(PATIENCE)
        spy.gate.set()
        for future in futures:
            future.result(PATIENCE)
    assert spy.batches == [1] + [4] * 6


def test_a_lone_post_does_not_wait_for_the_deadline(spy):
    with pipeline_of(spy, settings={"batch_wait_ms": 10_000}) as pipeline:
        assert pipeline.submit(record(0)).result(5).report.status == "scored"


def test_a_deletion_waits_for_its_own_post_and_for_no_other(spy):
    spy.gate.clear()
    finished = []
    with pipeline_of(spy) as pipeline:
        deletion = Record(None, Source(topic="posts", partition=0, offset=1), key=b"p0")
        futures = [pipeline.submit(each) for each in (record(0), deletion)]
        for future in futures:
            future.add_done_callback(lambda done: finished.append(done.result().report.status))
        assert pipeline.submit(record(2, image=None)).result(PATIENCE).report.status == "not_applicable"
        assert not finished
        spy.gate.set()
        wait_until(lambda: len(finished) == 2)
    assert finished == ["scored", "retracted"]


def test_the_report_id_repeats_for_a_record_and_changes_with_an_edit(spy):
    original = record(0)
    edits = [
        record(0, text="edited"),
        record(0, image=inline(jpeg(1))),
        replace(original, source=Source(topic="posts", partition=0, offset=9)),  # an edit undone
    ]
    with pipeline_of(spy) as pipeline:
        first = [report.report_id for report in reports(pipeline, [original, *edits])]
    with pipeline_of(spy, replay=True) as pipeline:
        [again] = reports(pipeline, [original])
    assert len(set(first)) == 4
    assert (again.report_id, again.replay) == (first[0], True)


def test_a_model_fault_fails_every_pending_and_later_post(spy):
    spy.gate.clear()
    spy.fault = RuntimeError("CUDA error")
    with pipeline_of(spy) as pipeline:
        futures = [pipeline.submit(record(number)) for number in range(60)]
        spy.gate.set()
        assert {future.exception(PATIENCE) for future in futures} == {spy.fault}
        assert pipeline.submit(record(0, image=None)).exception(PATIENCE) is spy.fault
        with pytest.raises(RuntimeError, match="CUDA"):
            pipeline.self_test()


def test_a_model_that_cannot_warm_up_leaves_no_thread_behind(spy):
    spy.warm_up = lambda: 1 / 0
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), pipeline_of(spy):
        pass
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_closing_leaves_no_caller_waiting(spy):
    with pipeline_of(spy) as pipeline:
        futures = [pipeline.submit(each) for each in [record(number) for number in range(100)]]
        futures[-1].cancel()
    assert all(future.done() for future in futures)


def test_refusing_a_record_names_its_post_and_touches_no_image(spy):
    with pipeline_of(spy) as pipeline:
        report = pipeline.refuse(record(3), Reason(code="poison_record", message="It kills the worker")).report
    assert (report.post_id, report.status, report.reason.code, report.flagged) == (
        "p3",
        "failed",
        "poison_record",
        None,
    )
    assert not spy.decoded


def test_a_transform_changes_what_is_scored(detector):
    with pipeline_of(detector, transform=lambda _: jpeg(9)) as pipeline:
        [report] = reports(pipeline, [record(0)])
    assert report.score == pytest.approx(detector.detect(jpeg(9), post(0)["text"]).score, abs=1e-4)


def test_one_slow_post_does_not_stall_those_behind_it(spy):
    def source():
        yield record(0)
        yield from (record(number, value=b"{}") for number in range(1, 2 * pipeline_module.MAP_IN_WORK))
        spy.gate.set()

    spy.gate.clear()
    with pipeline_of(spy) as pipeline:
        assert reports(pipeline, source())[0].status == "scored"


@pytest.mark.parametrize(
    ("limit", "value", "most"), [("MAP_IN_WORK", 40, 42), ("MAP_HELD", 20, 20), ("MAP_BYTES", 20_000, 15)]
)
def test_an_endless_source_is_read_only_a_bounded_way_ahead(spy, monkeypatch, limit, value, most):
    monkeypatch.setattr(pipeline_module, limit, value)
    spy.gate.clear()
    numbers = count()
    threading.Timer(0.5, spy.gate.set).start()
    with pipeline_of(spy) as pipeline:
        next(pipeline.map(Record(post(number), Source(line=number)) for number in numbers))
    assert next(numbers) <= most


def test_a_source_that_breaks_off_keeps_its_earlier_reports(spy):
    def source():
        yield from map(record, range(5))
        raise UfaformerError("the file ends in the middle of a post")

    seen = []
    with pipeline_of(spy) as pipeline, pytest.raises(UfaformerError):
        seen.extend(outcome.report.post_id for outcome in pipeline.map(source()))
    assert len(seen) == 5


def test_a_slow_model_holds_back_decoding_and_reading(spy, monkeypatch, tmp_path):
    monkeypatch.setattr(examiner, "MAX_UNDECODED_BYTES", 10_000)
    for number in range(200):
        (tmp_path / f"{number}.jpg").write_bytes(jpeg(number))
    spy.gate.clear()
    read, cache_key = [], spy.cache_key
    spy.cache_key = lambda sha256, caption: read.append(sha256) or cache_key(sha256, caption)
    with pipeline_of(spy) as pipeline:
        futures = [pipeline.submit(replace(record(n, image=f"{n}.jpg"), base=tmp_path)) for n in range(200)]
        wait_until(lambda: len(spy.decoded) >= 32)
        assert not spy.gate.wait(0.5)
        held = len(spy.decoded), len(read)
        spy.gate.set()
        assert {future.result(PATIENCE).report.status for future in futures} == {"scored"}
    assert held[0] == 32
    assert held[1] < 100


def test_decoders_take_no_threads_from_the_model(spy):
    seen, decode, score = {}, spy.decode, spy.score
    spy.decode = lambda data: seen.update(decoder=torch.get_num_threads()) or decode(data)
    spy.score = lambda pairs: seen.update(model=torch.get_num_threads()) or score(pairs)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with pipeline_of(spy) as pipeline:
            reports(pipeline, [record(0)])
    finally:
        torch.set_num_threads(before)
    assert seen == {"decoder": 1, "model": 3}
