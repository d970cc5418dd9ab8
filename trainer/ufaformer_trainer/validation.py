"""Scores validation data through the same decoding, post-processing and metrics as serving."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, repeat
from statistics import fmean

import numpy as np
from sklearn.metrics import precision_recall_curve

from ufaformer import calibration
from ufaformer.bundle import Calibration, Manifest
from ufaformer.decoders import decoder_pool
from ufaformer.evidence import Evidence
from ufaformer.images import Picture, decode
from ufaformer.metrics import Case, measure
from ufaformer.postprocess import conclude, probability
from ufaformer.references import read_local
from ufaformer.resize import to_pixels
from ufaformer.runner import Runner
from ufaformer.text import Caption, CaptionReader
from ufaformer_schemas import Label
from ufaformer_trainer.batch import BLANK
from ufaformer_trainer.sources import LabelledPost

# One figure for each task: a checkpoint with the best AUC can have forgotten how to draw a box.
TASKS = ("auc", "map", "iou_manipulated", "word_f1")
MIN_EDITED_WORDS = 50
_POSTS_AT_ONCE = 128
_STAND_INS = 63  # odd, since forged files alternate between pristine and manipulated


@dataclass(frozen=True)
class Scored:
    label: Label
    caption: Caption
    evidence: list[Evidence]


def score(runner: Runner, reader: CaptionReader, manifest: Manifest, rows: Sequence[LabelledPost]) -> list[Scored]:
    size = manifest.network.image_size
    # Captions with no image take turns beside some pristine photos, so that no one photo's score colours them all.
    pristine = [row for row in rows if row.label.verdict is False and row.post.image_refs][:_STAND_INS]
    blank = Picture(to_pixels(BLANK, size), *BLANK.size, "", False)
    stand_ins = cycle([_pictures(row, size)[0] for row in pristine] or [blank])
    scored = []
    with decoder_pool() as pool:
        for start in range(0, len(rows), _POSTS_AT_ONCE):
            some = rows[start : start + _POSTS_AT_ONCE]
            captions = [reader.read(row.post.text if manifest.languages else None, row.post.language) for row in some]
            albums = [pictures or [next(stand_ins)] for pictures in pool.map(_pictures, some, repeat(size))]
            posts = list(zip(some, captions, albums, strict=True))
            evidence = iter(runner.score([(picture, caption) for _, caption, album in posts for picture in album]))
            scored += [Scored(row.label, caption, [next(evidence) for _ in album]) for row, caption, album in posts]
    return scored


def figures(manifest: Manifest, scored: Sequence[Scored]) -> dict[str, float | None]:
    cases = [Case(each.label, conclude(manifest, each.caption, each.evidence), each.caption) for each in scored]
    return dict(measure(cases)) if cases else {}


def merit(metrics: dict[str, float | None]) -> float:
    return fmean([figure for task in TASKS if (figure := metrics.get(task)) is not None] or [0.0])


def calibrated(manifest: Manifest, scored: Sequence[Scored], parent: Calibration | None) -> Manifest:
    """The manifest with its scores, thresholds and figures set from the validation data."""
    logits = [max(evidence.manipulated for evidence in each.evidence) for each in scored]
    fitted = calibration.fit(logits, [bool(each.label.verdict) for each in scored], parent)
    word_threshold = _word_threshold(scored) or manifest.word_threshold
    manifest = manifest.model_copy(update={"calibration": fitted, "word_threshold": word_threshold})
    return manifest.model_copy(update={"metrics": figures(manifest, scored)})


def _word_threshold(scored: Sequence[Scored]) -> float | None:
    """The one with the best F1: the focal loss leaves word scores well below their true odds."""
    words = [
        (span.index in each.label.words, logit)
        for each in scored
        if each.label.words is not None
        for span, logit in zip(each.caption.spans, each.evidence[0].words, strict=True)
    ]
    if sum(edited for edited, _ in words) < MIN_EDITED_WORDS:
        return None
    precision, recall, logits = precision_recall_curve(*zip(*words, strict=True))
    return probability(logits[np.argmax((precision * recall / (precision + recall + 1e-9))[:-1])])


def _pictures(row: LabelledPost, size: int) -> list[Picture]:
    return [decode(read_local(ref, row.base), size) for ref in row.post.image_refs]
