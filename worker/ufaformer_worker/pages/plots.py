"""The evaluation's curves as points in a square of 100, for inline SVG."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ufaformer.metrics import Figures, Floats, Ranking


@dataclass(frozen=True)
class Plot:
    title: str
    x: str
    y: str
    lines: list[str]
    """The model's, then the baseline's."""
    marks: list[tuple[float, float]]
    note: str
    diagonal: bool = True


def plots(runs: list[NDArray[np.void]], figures: Figures) -> list[Plot]:
    """Empty unless the labels have both classes."""
    curves = [Ranking(rows["truth"], rows["score"]).curve(np.ones(len(rows))) for rows in runs]
    curves = [curve for curve in curves if curve.two_sided]
    if figures["auc"] is None:
        return []
    bins = [_reliability(rows) for rows in runs]

    def mark(x: str, y: str) -> list[tuple[float, float]]:
        across, up = figures[x], figures[y]
        return [] if across is None or up is None else _points(np.array([across]), np.array([up]))

    return [
        Plot(
            "ROC",
            "False positives, %",
            "Recall, %",
            [_line(curve.false_positive_rate, curve.recall) for curve in curves],
            mark("false_positive_rate", "recall"),
            "The dot is the bundle's threshold.",
        ),
        Plot(
            "Precision and recall",
            "Recall, %",
            "Precision, %",
            [_line(curve.recall[1:], curve.precision[1:]) for curve in curves],
            mark("recall", "precision"),
            "At these posts' share of manipulations; lower where they are rarer.",
            diagonal=False,
        ),
        Plot(
            "Calibration",
            "Mean score, %",
            "Labelled manipulated, %",
            [_line(*points) for points in bins],
            _points(*bins[0]),
            "Scores in ten bins. On the diagonal, a score is a probability.",
        ),
    ]


def _reliability(rows: NDArray[np.void]) -> tuple[Floats, Floats]:
    rows = rows[~np.isnan(rows["truth"])]
    counts, scores, truths = (
        np.histogram(rows["score"], 10, (0, 1), weights=w)[0] for w in (None, rows["score"], rows["truth"])
    )
    filled = counts > 0
    return scores[filled] / counts[filled], truths[filled] / counts[filled]


def _points(x: Floats, y: Floats) -> list[tuple[float, float]]:
    """Points that would be drawn in the same place are given once, which bounds the size of the page."""
    grid = np.round(np.stack([100 * x, 100 - 100 * y], axis=1) * 5) / 5
    return [tuple(point) for point in grid[np.diff(grid, axis=0, prepend=-1).any(axis=1)].tolist()]


def _line(x: Floats, y: Floats) -> str:
    return " ".join(f"{across:g},{up:g}" for across, up in _points(x, y))
