from functools import partial

import pytest
import torch
from structlog.testing import capture_logs

from tests.support.photos import jpeg
from ufaformer import Detector, runner
from ufaformer.bundle import Bundle, Tuning
from ufaformer.engines import choice, cuda
from ufaformer.engines.eager import EagerEngine
from ufaformer.errors import UfaformerError
from ufaformer.weights import load_network

CPU = torch.device("cpu")
POSTS = [(jpeg(seed), "word " * seed) for seed in range(11)] + [(jpeg(1), "long " * 40)]


def logits(detector, posts=POSTS):
    found = detector.score([(detector.decode(image), detector.read_caption(text)) for image, text in posts])
    return torch.tensor([x for each in found for x in (each.manipulated, *each.kinds, *each.words, *each.faces[0])])


def on(engine, bundle_dir, *arguments):
    bundle = Bundle.open(bundle_dir)
    return Detector(bundle, engine(load_network(bundle), *arguments), "fp32")


class Counting(EagerEngine):
    encoded, room = 0, 99

    def encode(self, pixels):
        if len(pixels) > self.room:
            raise torch.OutOfMemoryError
        self.encoded += len(pixels)
        return super().encode(pixels)


def test_a_post_scores_the_same_alone_and_beside_long_ones(detector):
    torch.testing.assert_close(
        logits(detector), torch.cat([logits(detector, [post]) for post in POSTS]), atol=1e-5, rtol=0
    )


def test_a_picture_that_comes_again_is_not_encoded_again_and_the_cache_is_bounded(bundle_dir, detector, monkeypatch):
    counted = on(Counting, bundle_dir)
    logits(counted)
    again = [(image, "another caption") for image, _ in POSTS]
    torch.testing.assert_close(logits(counted, again), logits(on(EagerEngine, bundle_dir), again), atol=1e-5, rtol=0)
    assert counted.runner.engine.encoded == 11
    monkeypatch.setattr(runner, "FEATURE_CACHE_BYTES", 0)
    logits(counted, POSTS[:1])
    logits(counted, POSTS[:1])
    assert counted.runner.engine.encoded == 12


def test_running_out_of_memory_splits_the_batch(bundle_dir, detector):
    cramped = on(Counting, bundle_dir)
    cramped.runner.engine.room = 2
    torch.testing.assert_close(logits(cramped), logits(detector), atol=1e-5, rtol=0)
    cramped.runner.engine.room = 0
    with pytest.raises(torch.OutOfMemoryError):
        cramped.detect(jpeg(99))


def test_the_gpu_engine_pads_to_its_ladder_and_compiles_to_whole_graphs(bundle_dir, detector, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    monkeypatch.setattr(cuda, "BATCH_LADDER", (2, 16))
    laddered = on(cuda.CudaEngine, bundle_dir, 50)
    laddered.runner.batch_size = 16
    laddered.warm_up()
    assert laddered.runner.engine.stages is not laddered.runner.engine.eager
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(logits(laddered), logits(detector), atol=1e-5, rtol=0)


def test_the_gpu_engine_falls_back_to_eager_when_compilation_fails(bundle_dir, detector, monkeypatch):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=broken))
    laddered = on(cuda.CudaEngine, bundle_dir, 50)
    with capture_logs() as logs:
        laddered.warm_up()
    assert "eagerly" in logs[0]["event"]
    torch.testing.assert_close(logits(laddered), logits(detector), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.001), ("bf16", 0.03), ("int8", 0.15)])
def test_the_exported_starter_scores_as_pytorch_does_whatever_its_neighbours(precision, tolerance):
    if precision not in choice.precisions(CPU):
        precision = "fp32"
    exported, posts = Detector.load("starter", device="cpu", precision=precision), POSTS[:5]

    def scores(findings):
        return [finding.score for finding in findings]

    together = scores(exported.detect_many(posts))
    assert together == pytest.approx(scores(on(EagerEngine, "starter").detect_many(posts)), abs=tolerance)
    exported.runner.forget()
    assert together == pytest.approx(scores(exported.detect(*post) for post in posts), abs=min(tolerance, 0.02))


def test_an_export_that_was_cut_short_is_made_again(bundle_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = Detector.load(bundle_dir, device="cpu", precision="int8").detect(jpeg(1))
    next(tmp_path.glob("ufaformer/*/pair.bin")).write_bytes(b"")
    assert Detector.load(bundle_dir, device="cpu", precision="int8").detect(jpeg(1)) == before


def test_int8_is_automatic_only_on_the_kind_of_device_that_it_was_tuned_for(bundle_dir, tmp_path):
    def chosen(device):
        tuning = Tuning(device=device, precision="int8", posts=100, within_tolerance=1, auc_change=None)
        return choice.choose_precision(
            "auto", Bundle.open(bundle_dir).copy_to(tmp_path / device, note="", tuning=[tuning]), CPU
        )

    assert chosen(choice.describe(CPU)) == "int8"
    assert chosen("another") == ("bf16" if choice.has_bf16(CPU) else "fp32")


@pytest.mark.parametrize("setting", [{"device": "cuda:99"}, {"device": "gpu"}, {"precision": "fp4"}])
def test_an_unavailable_device_or_precision_is_named(bundle_dir, setting):
    with pytest.raises(UfaformerError, match=next(iter(setting.values()))):
        Detector.load(bundle_dir, **setting)
