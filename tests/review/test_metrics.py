import json
from functools import cache

import numpy as np
import pytest
import torch
from scipy.interpolate import interp1d
from scipy.optimize import brentq
from sklearn import metrics as reference
from torchvision.ops import box_iou

from ufaformer.metrics import TALLY, Case, Scoresheet, measure, tally
from ufaformer.text import Caption, Span, Window, locate
from ufaformer_schemas import KINDS, Face, Finding, ImageFinding, Label, TypeScores
from ufaformer_worker.evaluation.intervals import intervals

CLASSES = ["orig", "orig", *KINDS, "face_swap&text_swap", "face_attribute&text_attribute"]


@cache
def caption_of(pieces):
    """One-letter words, each of so many wordpieces."""
    words = (-1, *(index for index, count in enumerate(pieces) for _ in range(count)), -1)
    spans = tuple(Span(2 * index, 2 * index + 1, index) for index in range(len(pieces)))
    text = " ".join("w" * len(pieces))
    return Caption(text, (Window((0,) * len(words), words),), spans, (0, len(text)), None)


def case(label, score=0.5, box=None, marked=(), pieces=(1, 1), types=None, **changes):
    caption = caption_of(pieces)
    faces = [Face(box=box, score=0.9), Face(box=(0, 0, 1, 1), score=0.6)] if box else []
    fields = {
        "score": score,
        "flagged": score is not None and score >= 0.7,
        "types": TypeScores(**types or {}),
        "images": [ImageFinding(index=0, status="scored", faces=faces)],
        "words": locate(caption.text, [(caption.spans[index], 0.9) for index in marked]),
    }
    return Case(Label(**label), Finding(status="scored", **fields | changes), caption)


def random_cases(seed, count=400):
    rng = np.random.default_rng(seed)

    def box():
        return tuple(rng.integers([0, 0, 40, 40], [12, 12, 52, 52]).tolist())

    def score(truth):
        return round(float(1 / (1 + np.exp(-rng.normal(2 * truth - 1)))), 2)  # rounded, so that there are ties

    def some_words():
        return sorted(set(rng.integers(0, 5, 2).tolist()))

    for name in rng.choice(CLASSES, count).tolist():
        label = {"fake_cls": name, "fake_image_box": box() * ("face" in name)}
        label["fake_text_pos"] = some_words() * ("text" in name)
        types = {kind: score(kind in name) for kind in KINDS}
        guess, marked = box() if rng.random() < 0.5 else None, some_words() * (rng.random() < 0.5)
        yield case(label, score(name != "orig"), guess, marked, tuple(rng.integers(1, 4, 5).tolist()), types)


@pytest.mark.parametrize("seed", range(5))
def test_figures_agree_with_independent_computations(seed):
    cases = list(random_cases(seed))
    truth = np.array([c.label.fake_cls != "orig" for c in cases])
    scores = np.array([c.finding.score for c in cases])
    kinds = np.array([[kind in c.label.fake_cls for kind in KINDS] for c in cases])
    kind_scores = np.array([[getattr(c.finding.types, kind) for kind in KINDS] for c in cases])
    ious, words, tokens = [], [], []
    for c in cases:
        true, faces = c.label.fake_image_box, c.finding.images[0].faces
        both = true and faces and box_iou(torch.tensor([true]).double(), torch.tensor([faces[0].box]).double()).item()
        ious.append(both or float(not true and not faces))
        marked = [word.start // 2 for word in c.finding.words]
        words += [(i in c.label.fake_text_pos, i in marked) for i in range(5)]
        tokens += [(i in c.label.fake_text_pos, i in marked) for i in c.caption.windows[0].words[1:-1]]
    ious = np.array(ious)
    fpr, tpr, _ = reference.roc_curve(truth, scores, drop_intermediate=False)
    precision, recall, _, _ = reference.precision_recall_fscore_support(kinds, kind_scores >= 0.5, average="macro")
    expected = {
        "auc": reference.roc_auc_score(truth, scores),
        "eer": brentq(lambda x: 1 - x - interp1d(fpr, tpr)(x), 0, 1),
        "acc": reference.accuracy_score(truth, scores >= 0.5),
        "map": reference.average_precision_score(kinds, kind_scores),
        "cf1": 2 * precision * recall / (precision + recall),
        "of1": reference.f1_score(kinds, kind_scores >= 0.5, average="micro"),
        "iou_mean": ious.mean(),
        "iou50": (ious > 0.5).mean(),
        "iou75": (ious > 0.75).mean(),
        "iou_manipulated": ious[kinds[:, :2].any(axis=1)].mean(),
        "recall_at_1pct": tpr[fpr <= 0.01].max() if (~truth).sum() >= 100 else None,
        "recall_at_0_1pct": None,
        "recall": reference.recall_score(truth, scores >= 0.7),
        "precision": reference.precision_score(truth, scores >= 0.7),
        "false_positive_rate": (scores[~truth] >= 0.7).mean(),
        "alert_rate": (scores >= 0.7).mean(),
        "balanced_accuracy": reference.balanced_accuracy_score(truth, scores >= 0.7),
    }
    for unit, pairs in (("word", words), ("token", tokens)):
        values = reference.precision_recall_fscore_support(*zip(*pairs, strict=True), average="binary")
        expected |= {f"{unit}_precision": values[0], f"{unit}_recall": values[1], f"{unit}_f1": values[2]}
    for i, kind in enumerate(KINDS):
        expected[f"auc_{kind}"] = reference.roc_auc_score(kinds[:, i], kind_scores[:, i])
        expected[f"ap_{kind}"] = reference.average_precision_score(kinds[:, i], kind_scores[:, i])
    assert measure(cases) == pytest.approx(expected)


def test_recall_at_a_rate_allows_exactly_that_many_false_positives():
    pristine = [case({"manipulated": False}, score) for score in [0.1] * 998 + [0.6, 0.8]]
    figures = measure(pristine + [case({"manipulated": True}, score) for score in (0.05, 0.5, 0.7, 0.9)])
    assert (figures["recall_at_0_1pct"], figures["recall_at_1pct"]) == (0.5, 0.75)


def test_weighting_a_row_is_the_same_as_repeating_it():
    rows = np.array([tally(each) for each in random_cases(0)], TALLY)
    weights = np.random.default_rng(0).integers(0, 4, len(rows))
    repeated = Scoresheet(np.repeat(rows, weights)).figures()
    assert Scoresheet(rows).figures(weights.astype(float)) == pytest.approx(repeated)


def test_never_drawing_a_box_scores_the_share_of_pristine_faces_in_dgm4(shared_data):
    lines = (shared_data / "research/dgm4/val.jsonl").read_text(encoding="utf-8").splitlines()
    figures = measure([case(json.loads(line)) for line in lines])
    assert (round(100 * figures["iou_mean"], 4), figures["iou_manipulated"]) == (46.0635, 0)


def test_a_box_at_the_left_edge_is_a_box_and_thresholds_are_strict():
    figures = measure([case({"fake_cls": "face_swap", "fake_image_box": [0, 0, 10, 10]}, box=(0, 0, 10, 5))])
    assert (figures["iou_mean"], figures["iou50"]) == (0.5, 0)


def test_a_bare_verdict_counts_only_where_it_says_something():
    cases = list(random_cases(1))
    before = measure(cases)
    after = measure([*cases, case({"manipulated": True}, 0.01, (1, 1, 9, 9), [0], types=dict.fromkeys(KINDS, 0.9))])
    assert after["auc"] < before["auc"]
    for name in ("map", "cf1", "of1", "iou_mean", "token_f1", "word_precision"):
        assert after[name] == before[name]


def test_what_was_not_checked_is_not_taken_for_clean():
    unchecked = {"images": [ImageFinding(index=0, status="scored")], "words": None, "flagged": None}
    labels = [{"fake_cls": "orig"}, {"fake_cls": "text_swap", "fake_text_pos": [0]}]
    assert set(measure([case(label, None, **unchecked) for label in labels]).values()) == {None}
    assert set(measure([]).values()) == {None}


def test_a_word_in_two_windows_counts_its_pieces_once():
    one = case({"fake_cls": "text_swap", "fake_text_pos": [0, 1]}, marked=[0], pieces=(3, 1))
    windows = (Window((0,) * 5, (-1, 0, 0, 0, -1)), *one.caption.windows)
    caption = Caption(one.caption.text, windows, one.caption.spans, one.caption.read, None)
    assert measure([Case(one.label, one.finding, caption)])["token_recall"] == 0.75


def test_the_interval_of_auc_has_the_width_that_theory_gives():
    rng, rows = np.random.default_rng(0), np.zeros(2000, TALLY)
    rows["truth"], rows["score"] = np.arange(2000) % 2, rng.random(2000)
    spread = intervals(Scoresheet(rows))
    assert np.diff(spread["auc"])[0] == pytest.approx(2 * 1.96 * np.sqrt(2001 / 12e6), rel=0.15)
    assert spread["false_positive_rate"] == pytest.approx((0, 1 - 0.025 ** (1 / 1000)))  # none seen is not none
