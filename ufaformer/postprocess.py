"""From raw evidence to a finding: calibration, thresholds, boxes in pixels, and nulls for what was not checked."""

import math
from collections.abc import Sequence

from ufaformer.bundle import Manifest
from ufaformer.evidence import Evidence
from ufaformer.text import Caption, locate
from ufaformer_schemas import FACE_KINDS, KINDS, TEXT_KINDS, Box, Face, Finding, ImageFinding, Reason, TypeScores, Word

FACE_THRESHOLD = 0.5
SAME_FACE_IOU = 0.5

_NO_IMAGE = Reason(code="no_image", message="the post has no image")
_ANIMATION = Reason(code="animation", message="only the first frame of an animation was scored")


def conclude(manifest: Manifest, caption: Caption, images: Sequence[Evidence | Reason]) -> Finding:
    """The finding for a post, given the evidence for each image or the reason why there is none."""
    if not images:
        return Finding(status="not_applicable", reason=_NO_IMAGE)
    entries = [_image(manifest, caption, index, image) for index, image in enumerate(images)]
    # A reason that a retry could cure comes first: it decides whether a failed post is worth sending again.
    reasons = sorted(
        filter(None, [*(entry.reason for entry in entries), caption.reason]), key=lambda r: not r.retryable
    )
    scored = [image for image in images if isinstance(image, Evidence)]
    if not scored:
        return Finding(status="failed", reason=reasons[0], images=entries)
    score = max(entry.score for entry in entries if entry.score is not None)
    threshold = manifest.calibration.threshold
    return Finding(
        status="partial" if reasons else "scored",
        reason=reasons[0] if reasons else None,
        score=score,
        flagged=score >= threshold,
        threshold=threshold,
        types=TypeScores(**_kinds(manifest, caption, scored)),
        images=entries,
        words=_words(manifest, caption, scored),
        text_read=caption.read,
    )


def probability(logit: float) -> float:
    return round(0.5 + 0.5 * math.tanh(logit / 2), 6)


def box_iou(a: Box, b: Box) -> float:
    shared = max(0.0, min(a[2], b[2]) - max(a[0], b[0])) * max(0.0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def _image(manifest: Manifest, caption: Caption, index: int, image: Evidence | Reason) -> ImageFinding:
    if isinstance(image, Reason):
        return ImageFinding(index=index, status="failed", reason=image)
    calibration = manifest.calibration
    score = probability(calibration.scale * image.manipulated + calibration.bias)
    faces = None
    if "faces" in manifest.heads:
        kinds = _kinds(manifest, caption, [image])
        # A post flagged for its picture always shows the reviewer where to look, with the box's own score.
        blamed = (
            score >= calibration.threshold and max(kinds, key=kinds.__getitem__, default=FACE_KINDS[0]) in FACE_KINDS
        )
        faces = [
            face for rank, face in enumerate(_faces(image)) if face.score >= FACE_THRESHOLD or (blamed and rank == 0)
        ]
    return ImageFinding(
        index=index,
        status="partial" if image.animated else "scored",
        reason=_ANIMATION if image.animated else None,
        score=score,
        width=image.width,
        height=image.height,
        sha256=image.sha256,
        faces=faces,
    )


def _kinds(manifest: Manifest, caption: Caption, scored: Sequence[Evidence]) -> dict[str, float]:
    return {
        kind: probability(max(image.kinds[column] for image in scored))
        for column, kind in enumerate(KINDS)
        if kind in manifest.heads and (caption.read is not None or kind not in TEXT_KINDS)
    }


def _faces(image: Evidence) -> list[Face]:
    """Best first. Training gives a face to exactly one query, so the scores of queries that agree on it add up."""
    scores: dict[tuple[int, int, int, int], float] = {}
    for x, y, width, height, logit in sorted(image.faces, key=lambda face: -face[4]):
        x1, x2 = _extent(x, width, image.width)
        y1, y2 = _extent(y, height, image.height)
        box = next((kept for kept in scores if box_iou(kept, (x1, y1, x2, y2)) > SAME_FACE_IOU), (x1, y1, x2, y2))
        scores[box] = scores.get(box, 0.0) + probability(logit)
    return [
        Face(box=box, score=round(min(scores[box], 1.0), 6)) for box in sorted(scores, key=lambda box: -scores[box])
    ]


def _extent(centre: float, size: float, pixels: int) -> tuple[int, int]:
    start = min(max(round((centre - size / 2) * pixels), 0), pixels - 1)
    return start, min(max(round((centre + size / 2) * pixels), start + 1), pixels)


def _words(manifest: Manifest, caption: Caption, scored: Sequence[Evidence]) -> list[Word] | None:
    if caption.read is None or "words" not in manifest.heads:
        return None
    scores = (probability(max(logits)) for logits in zip(*(image.words for image in scored), strict=True))
    marked = [
        (span, score) for span, score in zip(caption.spans, scores, strict=True) if score >= manifest.word_threshold
    ]
    return locate(caption.text, marked)
