import time
import weakref
from itertools import count, takewhile

import pytest
from structlog.testing import capture_logs

from tests.support.bundles import make_bundle
from tests.support.photos import jpeg
from tests.support.pipelines import Spy, inline, record, reports
from tests.support.servers import PATIENCE, wait_until
from ufaformer import Detector, releases
from ufaformer.bundle import WEIGHTS, Bundle, Calibration
from ufaformer_worker import rollout, swap
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.settings import PipelineSettings


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(swap, "POLL_SECONDS", 0.02)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return Bundle.open(make_bundle(tmp_path_factory.mktemp("new"), seed=1, name="new"))


@pytest.fixture
def managed(bundle_dir, tmp_path):
    rollout.promote(Bundle.open(bundle_dir), folder := str(tmp_path / "managed"))
    return folder


def serve(managed, **options):
    return Pipeline(PipelineSettings(model=managed, precision="fp32"), **{"follow": True} | options)


def in_service(pipeline):
    return reports(pipeline, [record(0)])[0].model.name


def refusals(logs):
    return [log["error"] for log in logs if log["log_level"] == "error"]


def test_under_load_each_post_is_scored_and_named_by_one_bundle(managed, detector, new):
    made, names = [], []
    with serve(managed) as pipeline:
        pairs = (record(n, image=None, images=[inline(jpeg(n % 40)), inline(jpeg(n % 7))]) for n in count())
        for outcome in pipeline.map(takewhile(lambda _: len(names) < 3, pairs)):
            made.append(outcome.report)
            # Posts finish out of order, so for a moment around a change both bundles appear.
            settled = len(made) >= 50 and len({report.model.name for report in made[-50:]}) == 1
            if settled and len(names) < 3 and made[-1].model.name not in names[-1:]:
                names.append(made[-1].model.name)
                if len(names) < 3:
                    rollout.promote(new, managed) if len(names) == 1 else rollout.rollback(managed)
    assert names == ["miniature", "new", "miniature"]
    assert [report.post_id for report in made] == [f"p{number}" for number in range(len(made))]
    scores = {
        each.bundle.id: [
            found.score for found in each.detect_many((jpeg(n), "the mayor lost the vote") for n in range(40))
        ]
        for each in (detector, Detector.load(new.path, precision="fp32"))
    }
    assert all(abs(old - new) > 1e-3 for old, new in zip(*scores.values(), strict=True))
    for number, report in enumerate(made):
        expected = [scores[report.model][number % 40], scores[report.model][number % 7]]
        assert [image.score for image in report.images] == pytest.approx(expected, abs=1e-4)


def test_a_backlog_moves_to_the_new_bundle(managed, new):
    old = Spy(managed, batch_size=4)
    old.gate.clear()
    with serve(managed, detector=old) as pipeline:
        futures = [pipeline.submit(record(number)) for number in range(60)]
        wait_until(lambda: old.batches)
        rollout.promote(new, managed)
        assert {future.result(PATIENCE).report.model for future in futures} == {new.id}
        old.gate.set()
    assert len(old.batches) == 1


def test_new_thresholds_on_the_same_weights_reach_posts_that_share_work(managed, detector, tmp_path):
    versions = [
        detector.bundle.copy_to(tmp_path / str(n), note="", calibration=Calibration(threshold=n / 10))
        for n in (1, 2, 3)
    ]
    thresholds = {bundle.id: bundle.manifest.calibration.threshold for bundle in (detector.bundle, *versions)}
    photos = [inline(jpeg(number)) for number in range(20)]
    with serve(managed) as pipeline:
        outcomes = pipeline.map(record(0, id=number, image=photos[number % 20]) for number in count())
        for bundle in versions:
            rollout.promote(bundle, managed)
            while (report := next(outcomes).report).model != bundle.id:
                assert (report.status, report.threshold) == ("scored", thresholds[report.model])
            assert report.threshold == thresholds[bundle.id]


def test_the_old_weights_are_freed(managed, new):
    with serve(managed) as pipeline:
        old = weakref.ref(pipeline.detector)
        futures = [pipeline.submit(record(number)) for number in range(300)]
        rollout.promote(new, managed)
        assert all(future.result(PATIENCE) for future in futures)
        wait_until(lambda: old() is None, "the old detector to go", timeout=30)


def test_a_half_copied_bundle_is_refused_once_and_served_when_whole(managed, new):
    old = Detector.load(managed, precision="fp32")
    rollout.promote(new, managed)
    weights = releases.resolve(managed) / WEIGHTS
    whole = weights.read_bytes()
    weights.write_bytes(whole[: len(whole) // 2])
    with capture_logs() as logs, serve(managed, detector=old) as pipeline:
        wait_until(lambda: refusals(logs))
        time.sleep(10 * swap.POLL_SECONDS)
        assert in_service(pipeline) == "miniature"
        [refusal] = refusals(logs)
        assert "checksum" in refusal
        weights.write_bytes(whole)
        wait_until(lambda: in_service(pipeline) == "new")


def test_a_bundle_that_fails_its_forward_pass_is_refused_and_tried_again_later(managed, new, monkeypatch):
    monkeypatch.setattr(swap, "RETRY_SECONDS", 0.5)
    with capture_logs() as logs, serve(managed) as pipeline:
        with monkeypatch.context() as broken:
            broken.setattr(Detector, "warm_up", lambda _: 1 / 0)
            rollout.promote(new, managed)
            wait_until(lambda: refusals(logs))
            assert in_service(pipeline) == "miniature"
        wait_until(lambda: in_service(pipeline) == "new")
    assert len(refusals(logs)) == 1


@pytest.mark.parametrize("damage", [lambda pointer: pointer.write_text("{"), lambda pointer: pointer.unlink()])
def test_a_damaged_pointer_leaves_the_bundle_in_service(managed, tmp_path, damage):
    with capture_logs() as logs, serve(managed) as pipeline:
        damage(tmp_path / "managed" / releases.POINTER)
        wait_until(lambda: refusals(logs))
        time.sleep(10 * swap.POLL_SECONDS)
        assert (in_service(pipeline), len(refusals(logs))) == ("miniature", 1)


def test_a_pipeline_that_does_not_follow_keeps_its_bundle(managed, new):
    with serve(managed, follow=False) as fixed, serve(managed) as following:
        rollout.promote(new, managed)
        wait_until(lambda: in_service(following) == "new")
        assert in_service(fixed) == "miniature"
