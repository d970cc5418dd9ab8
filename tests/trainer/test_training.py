import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from transformers import BertConfig, BertForMaskedLM

from tests.support import squares
from tests.support.photos import jpeg
from ufaformer import Detector
from ufaformer.bundle import WEIGHTS
from ufaformer.errors import UfaformerError
from ufaformer_trainer import checkpoint
from ufaformer_trainer.backbones import pretrained
from ufaformer_trainer.forge.captions import Wording
from ufaformer_trainer.presets import PRESETS, REFRESH
from ufaformer_trainer.schedule import Schedule

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def arguments(labelled, output, steps):
    flags = f"--preset miniature --precision fp32 --device cpu --max-steps {steps} --checkpoint-seconds 0".split()
    return ["-m", "ufaformer", "train", "--train", labelled, "--val", labelled, "--output", output, *flags]


def variant(labelled, name, change):
    posts = map(json.loads, labelled.read_text().splitlines())
    return squares.write(labelled.with_name(name), filter(None, map(change, posts)))


def verdict(post):
    return {"id": post["id"], "image": post["image"], "manipulated": bool(post["fake_image_box"])}


def test_a_miniature_overfits_all_four_tasks(train, labelled):
    bundle = train(labelled, val=[labelled], max_steps=400)
    figures = bundle.manifest.metrics
    assert min(figures["auc"], figures["map"], figures["word_f1"]) > 0.97
    assert figures["iou_manipulated"] > 0.65
    assert "iou_manipulated" in bundle.card
    assert {path.name for path in bundle.path.iterdir()} == {*bundle.manifest.files, "manifest.json", "tensorboard"}


def test_a_killed_run_resumes_to_the_same_weights(labelled, tmp_path):
    whole, killed = ([sys.executable, *arguments(labelled, tmp_path / name, 40)] for name in ("whole", "killed"))
    with subprocess.Popen(whole, env=ONE_THREAD), subprocess.Popen(killed, env=ONE_THREAD) as victim:
        path = tmp_path / "killed" / checkpoint.NAME
        while victim.poll() is None and not (path.exists() and torch.load(path)["state"]["step"] > 11):
            time.sleep(0.02)
        victim.kill()
    assert "resuming" in subprocess.run(killed, env=ONE_THREAD, check=True, capture_output=True, text=True).stderr
    assert (tmp_path / "killed" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()


def test_two_processes_under_torchrun_agree_with_one(train, labelled, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [
        *launcher,
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        *arguments(labelled, tmp_path / "two", 4),
    ]
    subprocess.run(command, env=ONE_THREAD | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=300)
    one, two = (
        load_file(train(labelled, val=[labelled], max_steps=4).path / WEIGHTS),
        load_file(tmp_path / "two" / WEIGHTS),
    )
    other = load_file(train(labelled, val=[labelled], max_steps=4, batch_size=4, output="other").path / WEIGHTS)

    def distance(a, b):
        return sum((a[name] - b[name]).abs().sum() for name in a)

    assert distance(one, two) < 0.01 * distance(one, other)


def test_gradients_accumulate_to_the_same_step(train, labelled):
    # Swaps are contrasted within a micro-batch.
    labelled = variant(labelled, "no-swaps.jsonl", lambda post: "text_swap" not in post["fake_cls"] and post)
    whole, parts = (
        load_file(train(labelled, max_steps=1, micro_batch=n, output=str(n)).path / WEIGHTS) for n in (8, 3)
    )
    torch.testing.assert_close(whole["binary_head.2.weight"], parts["binary_head.2.weight"], atol=1e-5, rtol=0)


def test_a_checkpoint_from_other_settings_is_refused(train, labelled, monkeypatch):
    monkeypatch.setattr("ufaformer_trainer.job.Bundle.create", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        train(labelled, checkpoint_seconds=0)
    with pytest.raises(UfaformerError, match="different seed"):
        train(labelled, seed=1)


def test_heads_that_saw_no_positive_are_null_and_a_refresh_inherits_the_others(train, labelled):
    faces = variant(labelled, "faces.jsonl", lambda post: post["fake_cls"] in ("orig", "face_swap") and post)
    parent = train(faces, max_steps=6)
    child = train(variant(labelled, "verdicts.jsonl", verdict), parent=str(parent.path), output="child")
    assert parent.manifest.heads == child.manifest.heads == ["face_swap", "faces"]
    finding = Detector.load(child.path).detect(jpeg(1), "b c d")
    assert (finding.status, finding.words) == ("scored", None)
    assert [kind for kind, score in finding.types if score is not None] == ["face_swap"]


def test_a_bundle_trained_without_captions_reads_none(train, labelled):
    detector = Detector.load(train(variant(labelled, "verdicts.jsonl", verdict)).path)
    assert detector.detect(jpeg(1), "some words") == detector.detect(jpeg(1))
    assert detector.detect(jpeg(1)).images[0].faces is None


def test_a_language_is_claimed_only_when_the_user_says_so(train, labelled):
    mixed = variant(labelled, "mixed.jsonl", lambda post: post | {"language": "zh" if post["id"] == 0 else "en"})
    assert train(mixed).manifest.languages == ["en"]
    assert train(mixed, languages=["zh"], output="told").manifest.languages == ["en", "zh"]


@pytest.fixture
def bert(tmp_path):
    """A folder as the hub lays one out."""
    shape = {"hidden_size": 24, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 3}
    BertForMaskedLM(BertConfig(vocab_size=300, **shape)).save_pretrained(folder := tmp_path / "own-bert")
    pretrained(PRESETS["miniature"])[1].save(str(folder / "tokenizer.json"))
    return folder


def test_another_text_encoder_starts_from_its_own_weights_and_is_served_without_them(train, labelled, bert):
    theirs = load_file(bert / "model.safetensors")["bert.encoder.layer.1.output.dense.weight"]
    bundle = train(labelled, text_encoder=str(bert), rate_scale=1e-6)
    shutil.rmtree(bert)
    torch.testing.assert_close(
        load_file(bundle.path / WEIGHTS)["text.bert.encoder.layer.1.output.dense.weight"], theirs
    )
    assert Detector.load(bundle.path).detect(jpeg(1), "b c d").types.text_attribute is not None
    assert "around `own-bert`" in bundle.card


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("config.json", lambda text: text.replace('"bert"', '"roberta"'), "BERT's architecture"),
        ("config.json", lambda text: text.replace("1e-12", "1e-5"), "its layer_norm_eps is not"),
        ("config.json", lambda text: text.replace(": 512", ": 16"), "fewer than 50 tokens"),
        ("config.json", lambda text: text.replace(": 300", ": 30"), "more tokens than its weights"),
        ("config.json", lambda text: text.replace(": 300", ": 400"), "not those of the BERT"),
        ("config.json", lambda text: text.replace('layers": 2', 'layers": 3'), "not those of the BERT"),
        ("config.json", lambda text: text[:50], "config.json of .* is damaged"),
        ("tokenizer.json", lambda text: text.replace("[CLS]", "<s>"), "tokenizer of .* is not BERT's"),
        ("tokenizer.json", lambda text: text[:50], "tokenizer.json of .* is damaged"),
        ("model.safetensors", lambda text: text[:50], "model.safetensors of .* is damaged"),
        ("model.safetensors", None, "cannot get model.safetensors"),
    ],
)
def test_an_unsuitable_text_encoder_is_refused_with_the_cause(train, labelled, bert, file, damage, cause):
    text = (bert / file).read_text("latin-1")
    (bert / file).write_text(damage(text), "latin-1") if damage else (bert / file).unlink()
    with pytest.raises(UfaformerError, match=cause):
        train(labelled, text_encoder=str(bert))


def test_a_refresh_rehearses_what_its_parent_knew(train, labelled, monkeypatch):
    parent = train(labelled, max_steps=150)
    pristine = variant(labelled, "pristine.jsonl", lambda post: not post["fake_image_box"] and verdict(post))
    monkeypatch.setattr("ufaformer_trainer.rehearsal.flip", lambda *_: Wording("b z d e"))
    # Low rates and averaging would keep it too, and hide whether rehearsal does.
    unguarded = replace(REFRESH, image_rate=5e-5, early_boost=1, new_rate=1e-4, parent_share=0)
    monkeypatch.setattr("ufaformer_trainer.job.REFRESH", unguarded)

    def score(bundle):
        return Detector.load(bundle.path).detect(labelled.with_name("0-0.png"), "b z d e").score

    refresh = {"parent": str(parent.path), "max_steps": 40, "rate_scale": 30}
    rehearsed = score(train(pristine, output="rehearsed", **refresh))
    monkeypatch.setattr("ufaformer_trainer.data.SHARE", 1e-9)
    assert min(score(parent), rehearsed) > 0.8 > 0.5 > score(train(pristine, output="forgetful", **refresh))


def test_a_refresh_keeps_weights_part_of_the_way_back_to_its_parents(train, labelled, monkeypatch):
    parent = train(labelled)
    kept = train(labelled, parent=str(parent.path), output="kept")
    monkeypatch.setattr("ufaformer_trainer.job.REFRESH", replace(REFRESH, parent_share=0))
    trained = train(labelled, parent=str(parent.path), output="trained")
    old, kept, trained = (
        load_file(each.path / WEIGHTS)["vit.patch_embed.proj.weight"] for each in (parent, kept, trained)
    )
    assert (kept - old).norm() / (trained - old).norm() == pytest.approx(0.7, abs=0.01)


def test_a_refresh_moves_the_first_layers_most(train, labelled):
    parent = train(labelled)
    child = train(labelled, parent=str(parent.path), output="child", max_steps=1)
    old, new = (load_file(each.path / WEIGHTS) for each in (parent, child))
    first, last = (
        (new[name] - old[name]).abs().median()
        for name in ("vit.patch_embed.proj.weight", "vit.blocks.0.mlp.fc1.weight")
    )
    assert first / last == pytest.approx(10, rel=0.1)


def test_too_little_validation_data_keeps_the_parents_threshold(train, labelled, tmp_path):
    first = train(labelled, val=[labelled])
    assert (first.manifest.calibration.threshold, first.manifest.calibration.calibrated) == (0.5, False)
    strict = first.manifest.calibration.model_copy(update={"threshold": 0.8, "calibrated": True})
    parent = first.copy_to(tmp_path / "strict", note="", calibration=strict)
    child = train(labelled, val=[labelled], parent=str(parent.path), output="child")
    assert (child.manifest.calibration.threshold, child.manifest.calibration.calibrated) == (0.8, False)
    assert "Uncalibrated" in child.card


def test_pristine_captions_are_forged_afresh_beside_a_labelled_file(train, labelled, tmp_path):
    captions = squares.write(tmp_path / "captions.jsonl", [{"text": "The mayor won the vote on Monday"}] * 4)
    bundle = train(f"{variant(labelled, 'verdicts.jsonl', verdict)}=3", forge=[f"{captions}=1"], compact=True)
    assert bundle.manifest.heads == ["text_attribute", "words"]
    assert "75% of draws" in bundle.card
    assert Detector.load(bundle.path).detect(jpeg(1), "The mayor lost").types.text_attribute is not None


def test_training_with_no_manipulated_post_is_refused(train, labelled):
    with pytest.raises(UfaformerError, match="no manipulated post"):
        train(variant(labelled, "pristine.jsonl", lambda post: post["fake_cls"] == "orig" and post))


def test_minutes_end_a_run_that_has_no_step_limit(train, labelled):
    assert "Trained from" in train(labelled, max_steps=None, minutes=0.01).card


def test_the_base_schedule_is_the_papers():
    recipe = PRESETS["base"].recipe
    schedule = Schedule(recipe, 40_000, float("inf"))
    rates = [recipe.image_rate * schedule.rate_share(step, step / 40_000) for step in (499, 999, 20_000, 40_000)]
    assert rates == pytest.approx([1e-5, 2e-5, 1.05e-5, 1e-6], rel=0.01)
    assert (recipe.epochs, recipe.batch_size, recipe.weight_decay, recipe.box_weight) == (50, 256, 0.02, 0.1)


def test_the_released_dgm4_folder_trains_as_it_is(train, shared_data, tmp_path):
    sample = shared_data / "research/dgm4/sample/DGM4"
    (tmp_path / "DGM4/metadata").mkdir(parents=True)
    for name in ("origin", "manipulation"):
        (tmp_path / "DGM4" / name).symlink_to(sample / name)
    for name in ("train.json", "val.json"):
        (tmp_path / "DGM4/metadata" / name).symlink_to(sample / "metadata/test.json")
    assert train(tmp_path / "DGM4").card.count("3 rows, 2 manipulated, 0 left out") == 2
    assert "3 rows" in train(sample / "metadata/test.json", output="in place").card
