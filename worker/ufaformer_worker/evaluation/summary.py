"""The result of an evaluation, as `--json` prints it and the tables and the page read it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ufaformer.metrics import Figures, Scoresheet
from ufaformer_schemas import ModelId
from ufaformer_worker.evaluation import slices
from ufaformer_worker.evaluation.comparison import Comparison
from ufaformer_worker.evaluation.intervals import Interval, bootstrap, intervals, rate_intervals
from ufaformer_worker.evaluation.scoring import Run

HEADLINE = ("auc", "recall", "false_positive_rate", "iou_manipulated", "word_f1")


class Part(BaseModel):
    """The headline figures of a slice, or of a perturbed run."""

    posts: int
    manipulated: int
    figures: Figures
    intervals: dict[str, Interval]


class Summary(BaseModel):
    model: ModelId
    threshold: float
    figures: Figures
    intervals: dict[str, Interval]
    counts: dict[str, int]
    reasons: dict[str, int]
    slices: dict[str, dict[str, Part]]
    perturbations: dict[str, Part] = {}
    baseline: Comparison | None = None

    def flat(self) -> dict[str, Any]:
        """With each figure as a key beside the details, so that `jq .auc` finds it."""
        data = self.model_dump(mode="json")
        for part in (data, *data["perturbations"].values(), *(p for d in data["slices"].values() for p in d.values())):
            part.update(part.pop("figures"))
        return data


def summarise(run: Run) -> Summary:
    sheet, truth = Scoresheet(run.rows), run.rows["truth"]
    parts: dict[str, dict[str, Part]] = {}
    for dimension, values in run.slices.items():
        # Only manipulated posts have a type or a face size, so each such slice is ranked against all pristine posts.
        foil = run.rows[truth == 0] if dimension in (slices.TYPE, slices.FACE_SIZE) else None
        parts[dimension] = {value: part(run.rows[rows], foil) for value, rows in slices.shown(values).items()}
    manipulated = {"manipulated": int((truth == 1).sum()), "pristine": int((truth == 0).sum())}
    order = (slices.TYPE, slices.FACE_SIZE, slices.IMAGES, *parts)
    return Summary(
        model=run.model,
        threshold=run.threshold,
        figures=sheet.figures(),
        intervals=intervals(sheet),
        counts=run.counts | manipulated,
        reasons=run.reasons,
        slices={dimension: parts[dimension] for dimension in order if dimension in parts},
    )


def part(rows: NDArray[np.void], foil: NDArray[np.void] | None = None) -> Part:
    rows = rows[~np.isnan(rows["truth"])]
    sheet = Scoresheet(rows)
    ranked = sheet if foil is None else Scoresheet(np.concatenate([rows, foil]))

    def auc(weights: NDArray[np.float64]) -> Figures:
        return {"auc": ranked.ranking.curve(weights).auc()}

    figures = sheet.figures() | auc(np.ones(ranked.size))
    spread = bootstrap(ranked.size, auc) | rate_intervals(sheet)
    return Part(
        posts=len(rows),
        manipulated=int(rows["truth"].sum()),
        figures={name: figures[name] for name in HEADLINE},
        intervals={name: spread[name] for name in HEADLINE if name in spread},
    )
