"""Whether a precision keeps the scores that fp32 gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ufaformer.bundle import Precision
from ufaformer.metrics import Scoresheet

SCORE_TOLERANCE = 0.02
SHARE_WITHIN = 0.99
AUC_TOLERANCE = 0.002
MIN_POSTS = 100  # fewer cannot show a share of 99%


@dataclass(frozen=True)
class Fidelity:
    precision: Precision
    posts_per_second: float
    within_tolerance: float
    largest_drift: float
    auc_change: float | None

    @property
    def keeps_scores(self) -> bool:
        return self.within_tolerance >= SHARE_WITHIN and abs(self.auc_change or 0) <= AUC_TOLERANCE


def compare(precision: Precision, rate: float, rows: NDArray[np.void], fp32: NDArray[np.void]) -> Fidelity:
    """Both arrays hold the same posts in the same order."""
    drift = np.abs(rows["score"] - fp32["score"])
    auc, reference = (Scoresheet(each).figures()["auc"] for each in (rows, fp32))
    change = None if auc is None or reference is None else auc - reference
    return Fidelity(precision, rate, float(np.mean(drift <= SCORE_TOLERANCE)), float(drift.max()), change)
