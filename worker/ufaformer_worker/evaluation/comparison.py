"""Two runs on the same posts: paired differences, changed decisions, and whether the newer may ship."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ufaformer.metrics import Figures, Floats, Scoresheet
from ufaformer_schemas import KINDS, ModelId
from ufaformer_worker.evaluation.intervals import Interval, bootstrap
from ufaformer_worker.evaluation.scoring import Run

Verdict = Literal["better", "same", "worse", "inconclusive", "lost"]

# Each type stands alone, because dropping its weakest head would raise a bundle's mAP.
GATE = ("auc", "balanced_accuracy", "iou_mean", "token_f1", *(f"auc_{kind}" for kind in KINDS))
LOWER_IS_BETTER = ("eer", "false_positive_rate", "alert_rate")
# Too few posts to prove a drop this large are no reason to let it through.
LARGE_DROP = 0.05


class Difference(BaseModel):
    baseline: float
    model: float | None
    difference: float | None
    interval: Interval | None
    verdict: Verdict


class Comparison(BaseModel):
    """Everything here is counted on the posts that both bundles scored."""

    model: ModelId
    threshold: float
    posts: int
    unpaired: int
    figures: dict[str, Difference]
    alerts: int
    baseline_alerts: int
    newly_flagged: int
    no_longer_flagged: int
    corrected: int
    broken: int
    gate: list[str]
    regressions: list[str]
    unchecked: list[str]
    """Figures that the gate needs and these posts cannot give."""


def compare(run: Run, baseline: Run, gate: Sequence[str] | None, tolerance: float) -> Comparison:
    new, old = run.only(baseline.places), baseline.only(run.places)
    sheets = Scoresheet(new), Scoresheet(old)

    def differences(weights: Floats) -> Figures:
        ours, theirs = (sheet.figures(weights) for sheet in sheets)
        return {name: None if a is None or (b := theirs[name]) is None else a - b for name, a in ours.items()}

    spread, ours = bootstrap(len(new), differences), sheets[0].figures()
    figures = {
        name: _judge(name, before, ours[name], spread.get(name), tolerance)
        for name, before in sheets[1].figures().items()
        if before is not None
    }
    changed = new["flagged"] != old["flagged"]
    gated = [name for name in gate or GATE if name in figures]
    return Comparison(
        model=baseline.model,
        threshold=baseline.threshold,
        posts=len(new),
        unpaired=len(run.rows) + len(baseline.rows) - 2 * len(new),
        figures=figures,
        alerts=int(new["flagged"].sum()),
        baseline_alerts=int(old["flagged"].sum()),
        newly_flagged=np.count_nonzero(changed & (new["flagged"] == 1)),
        no_longer_flagged=np.count_nonzero(changed & (new["flagged"] == 0)),
        corrected=np.count_nonzero(changed & (new["flagged"] == new["truth"])),
        broken=np.count_nonzero(changed & (old["flagged"] == old["truth"])),
        gate=gated,
        regressions=[name for name in gated if figures[name].verdict not in ("better", "same")],
        unchecked=[name for name in gate or ["auc"] if name not in figures],
    )


def _judge(name: str, before: float, after: float | None, interval: Interval | None, tolerance: float) -> Difference:
    if after is None:
        return Difference(baseline=before, model=None, difference=None, interval=None, verdict="lost")
    gain = before - after if name in LOWER_IS_BETTER else after - before
    certain = interval is not None and not interval[0] <= 0 <= interval[1]
    verdict: Verdict = "same"
    if certain and abs(gain) > tolerance:
        verdict = "better" if gain > 0 else "worse"
    elif gain < -max(tolerance, LARGE_DROP):
        verdict = "inconclusive"
    return Difference(baseline=before, model=after, difference=after - before, interval=interval, verdict=verdict)
