"""Turn a trained model's logits into probabilities, and give it a default threshold."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special, stats

from ufaformer.bundle import Calibration

DEFAULT_RATE = 0.01
MIN_PER_CLASS = 50
MIN_SCALE = 1e-2  # scores must keep the order of the logits, even where the labels disagree with it


def fit(logits: ArrayLike, truths: ArrayLike, parent: Calibration | None = None) -> Calibration:
    """Platt scaling, and the threshold that flags 1% of pristine posts.

    With too few posts of either class, the parent's values (or the defaults) are kept and marked uncalibrated.
    """
    raw, positive = np.asarray(logits, np.float64), np.asarray(truths, bool)
    manipulated, pristine = int(positive.sum()), int((~positive).sum())
    seen = f"{pristine} pristine and {manipulated} manipulated validation posts"
    if min(manipulated, pristine) < MIN_PER_CLASS:
        kept = parent or Calibration()
        note = (
            f"Uncalibrated: {seen} are too few ({MIN_PER_CLASS} of each are needed), "
            f"so the threshold is {'inherited' if parent else 'the default'}. Run `ufaformer calibrate`."
        )
        scores = special.expit(kept.scale * raw + kept.bias)
        return kept.model_copy(update={"calibrated": False, "note": note, "histogram": histogram(scores)})
    scale, bias = _platt(raw, positive)
    return Calibration(
        scale=scale,
        bias=bias,
        threshold=just_above(special.expit(scale * _cut(raw[~positive]) + bias)),
        calibrated=True,
        note=f"Set for about {DEFAULT_RATE:.0%} false positives on {seen}.",
        histogram=histogram(special.expit(scale * raw + bias)),
    )


def histogram(scores: Sequence[float] | NDArray[np.float64]) -> list[float]:
    """The share of scores in each of ten equal bins; empty without scores."""
    counts, _ = np.histogram(scores, bins=10, range=(0, 1))
    return [round(float(count) / len(scores), 6) for count in counts] if len(scores) else []


def just_above(score: float) -> float:
    """The lowest threshold that leaves this score unflagged, given that reports round scores to six places."""
    return min(1.0, round(round(float(score), 6) + 1e-6, 6))


def _platt(logits: NDArray[np.float64], positive: NDArray[np.bool_]) -> tuple[float, float]:
    # Platt's softened targets keep the slope finite when the classes are perfectly separated.
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    centre, spread = logits.mean(), logits.std() or 1.0
    x = (logits - centre) / spread

    def loss(line: NDArray[np.float64]) -> tuple[float, list[float]]:
        z = line[0] * x + line[1]
        error = special.expit(z) - targets
        return float((np.logaddexp(0, z) - targets * z).mean()), [(error * x).mean(), error.mean()]

    slope, offset = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(MIN_SCALE, None), (None, None)]).x
    return float(slope / spread), float(offset - slope * centre / spread)


def _cut(negatives: NDArray[np.float64]) -> float:
    """The logit that a new pristine post exceeds with a chance of at most `DEFAULT_RATE`."""
    n = len(negatives)
    if rank := int(DEFAULT_RATE * (n + 1)):
        return float(np.sort(negatives)[-rank])
    # Even the highest of so few is exceeded too often, so go on to a normal prediction bound.
    bound = negatives.mean() + stats.t.ppf(1 - DEFAULT_RATE, n - 1) * negatives.std(ddof=1) * np.sqrt(1 + 1 / n)
    return float(max(bound, negatives.max()))
