"""DGM4's twelve metrics and the operating figures, for the trainer and for `evaluate`.

Each post is first reduced to a row of numbers, with NaN wherever its label or its finding does not say. Every figure
is then a weighted sum over those rows, so a slice or a bootstrap resample is one pass with no sorting.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

import numpy as np
from numpy.typing import NDArray

from ufaformer.postprocess import box_iou
from ufaformer.text import Caption
from ufaformer_schemas import KINDS, Box, Finding, Label

Floats = NDArray[np.float64]
Figures = dict[str, float | None]

TALLY = np.dtype(
    [
        ("truth", "f8"),
        ("score", "f8"),
        ("flagged", "f8"),
        ("kinds", "f8", len(KINDS)),
        ("kind_scores", "f8", len(KINDS)),
        ("iou", "f8"),
        ("has_box", "?"),
        ("tokens", "f8", 3),  # rightly marked, marked, labelled
        ("words", "f8", 3),
    ]
)


@dataclass(frozen=True)
class Case:
    """A post's label beside what the model found. The caption gives the words and their wordpieces."""

    label: Label
    finding: Finding
    caption: Caption


def measure(cases: Sequence[Case]) -> Figures:
    """Every figure as a fraction, or None where these cases cannot give it."""
    return Scoresheet(np.array([tally(case) for case in cases], TALLY)).figures()


def tally(case: Case) -> tuple[object, ...]:
    """One row of `TALLY`."""
    label, finding = case.label, case.finding
    kinds = label.kinds
    return (
        _number(label.verdict),
        _number(finding.score),
        _number(finding.flagged),
        [nan if kinds is None else kind in kinds for kind in KINDS],
        [_number(getattr(finding.types, kind)) for kind in KINDS],
        _box_overlap(label.boxes, finding),
        bool(label.boxes),
        *_text_counts(case),
    )


def _number(value: float | None) -> float:
    return nan if value is None else float(value)


def _box_overlap(boxes: tuple[Box, ...] | None, finding: Finding) -> float:
    checked = [image.faces for image in finding.images if image.faces is not None]
    # A label does not say which of several images its box is on.
    if boxes is None or not checked or (boxes and len(finding.images) > 1):
        return nan
    best = max((face for faces in checked for face in faces), key=lambda face: face.score, default=None)
    if best is None or not boxes:
        return float(best is None and not boxes)
    return max(box_iou(best.box, box) for box in boxes)


def _text_counts(case: Case) -> tuple[Sequence[float], Sequence[float]]:
    labelled, spans = case.label.words, case.caption.spans
    if labelled is None or case.finding.words is None:
        return (nan,) * 3, (nan,) * 3
    pieces: Counter[int] = Counter()
    for window in case.caption.windows:
        pieces |= Counter(word for word in window.words if word >= 0)  # a word in two windows counts once
    starts = {word.start for word in case.finding.words}
    marked = {i for i, span in enumerate(spans) if span.start in starts}
    true = {i for i, span in enumerate(spans) if span.index in labelled}
    marked_words = {spans[i].index for i in marked}
    return (
        [sum(pieces[i] for i in chosen) for chosen in (marked & true, marked, true)],
        [len(marked_words & labelled), len(marked_words), len(labelled)],
    )


@dataclass(frozen=True)
class Curve:
    """The positives and negatives at or above each distinct score, from nothing flagged to everything."""

    positives: Floats
    negatives: Floats

    @property
    def recall(self) -> Floats:
        return self.positives / float(self.positives[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return self.negatives / float(self.negatives[-1])

    @property
    def precision(self) -> Floats:
        flagged = self.positives + self.negatives
        return np.where(flagged > 0, self.positives / np.maximum(flagged, 1e-12), 1.0)

    @property
    def two_sided(self) -> bool:
        return bool(self.positives[-1] and self.negatives[-1])

    def auc(self) -> float | None:
        pairs = self.positives[-1] * self.negatives[-1]
        return _ratio(float(np.trapezoid(self.positives, self.negatives)), pairs)

    def eer(self) -> float | None:
        if not self.two_sided:
            return None
        return float(np.interp(1.0, self.false_positive_rate + self.recall, self.false_positive_rate))

    def average_precision(self) -> float | None:
        return float((np.diff(self.recall) * self.precision[1:]).sum()) if self.two_sided else None

    def recall_at(self, rate: float) -> float | None:
        """None with so few negatives that one false positive is already above the rate."""
        allowed = self.negatives[-1] * rate + 1e-9
        if not self.two_sided or allowed < 1:
            return None
        return float(self.recall[np.searchsorted(self.negatives, allowed, side="right") - 1])


class Ranking:
    """The rows that have both a truth and a score, sorted once."""

    def __init__(self, truths: Floats, scores: Floats) -> None:
        known = np.flatnonzero(~np.isnan(truths + scores))
        self._rows = known[np.argsort(-scores[known], kind="stable")]
        self._truths = truths[self._rows]
        self._ends = np.flatnonzero(np.diff(scores[self._rows], append=-np.inf))  # the last of each run of ties

    def curve(self, weights: Floats) -> Curve:
        ordered = weights[self._rows]
        positives = np.cumsum(ordered * self._truths)[self._ends]
        return Curve(np.append(0.0, positives), np.append(0.0, np.cumsum(ordered)[self._ends] - positives))


class Scoresheet:
    """The figures of an array of `TALLY` rows, under any weighting of the rows."""

    def __init__(self, rows: NDArray[np.void]) -> None:
        truth, flagged, iou = rows["truth"], rows["flagged"], rows["iou"]
        self.ranking = Ranking(truth, rows["score"])
        self._kinds = {kind: Ranking(rows["kinds"][:, i], rows["kind_scores"][:, i]) for i, kind in enumerate(KINDS)}
        self.rates = {
            "recall": np.where(truth == 1, flagged, nan),
            "false_positive_rate": np.where(truth == 0, flagged, nan),
            "precision": np.where(flagged == 1, truth, nan),
            "alert_rate": flagged,
        }
        means = self.rates | {
            "acc": 1 - np.abs(_step(rows["score"] >= 0.5, rows["score"]) - truth),
            "iou_mean": iou,
            "iou50": _step(iou > 0.5, iou),
            "iou75": _step(iou > 0.75, iou),
            "iou_manipulated": np.where(rows["has_box"], iou, nan),
        }
        self._means = {name: np.stack([np.nan_to_num(x), ~np.isnan(x)]) for name, x in means.items()}
        known = rows["kinds"] + rows["kind_scores"]
        said, true = _step(rows["kind_scores"] >= 0.5, known).T, _step(rows["kinds"] == 1, known).T
        self._kind_counts = np.nan_to_num(np.stack([said * true, said, true]))  # [3, kinds, rows]
        self._text_counts = {unit: np.nan_to_num(rows[unit + "s"].T) for unit in ("token", "word")}
        self.size = len(rows)

    def figures(self, weights: Floats | None = None) -> Figures:
        weights = np.ones(self.size) if weights is None else weights
        curve = self.ranking.curve(weights)
        figures: Figures = {
            "auc": curve.auc(),
            "eer": curve.eer(),
            "recall_at_1pct": curve.recall_at(0.01),
            "recall_at_0_1pct": curve.recall_at(0.001),
        }
        figures |= {name: _ratio(*(columns @ weights)) for name, columns in self._means.items()}
        caught, mistaken = figures["recall"], figures["false_positive_rate"]
        figures["balanced_accuracy"] = None if caught is None or mistaken is None else (caught + 1 - mistaken) / 2
        figures |= self._type_figures(weights)
        for unit, counts in self._text_counts.items():
            right, marked, labelled = counts @ weights
            figures[f"{unit}_precision"] = _ratio(right, marked)
            figures[f"{unit}_recall"] = _ratio(right, labelled)
            figures[f"{unit}_f1"] = _f1(right, marked, labelled)
        return figures

    def _type_figures(self, weights: Floats) -> Figures:
        """Averages run over the types that the bundle scores and the labels contain."""
        curves = {kind: ranking.curve(weights) for kind, ranking in self._kinds.items()}
        precisions = {f"ap_{kind}": curve.average_precision() for kind, curve in curves.items()}
        defined = [value for value in precisions.values() if value is not None]
        counts = self._kind_counts @ weights
        right, said, true = counts[:, counts[2] > 0]
        cf1 = None
        if true.size:
            precision, recall = (right / np.maximum(said, 1e-12)).mean(), (right / true).mean()
            cf1 = _ratio(2 * precision * recall, precision + recall) or 0.0
        return {
            "map": _ratio(sum(defined), len(defined)),
            "cf1": cf1,
            "of1": _f1(*counts.sum(axis=1)),
            **precisions,
            **{f"auc_{kind}": curve.auc() for kind, curve in curves.items()},
        }


def _step(condition: NDArray[np.bool_], known: Floats) -> Floats:
    """The condition as 0 or 1, and NaN wherever `known` is."""
    return np.where(np.isnan(known), nan, condition)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _f1(right: float, said: float, true: float) -> float | None:
    return _ratio(2 * right, said + true) if true else None
