"""95% intervals. Resamples are seeded, so the same posts give the same intervals."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ufaformer.metrics import Figures, Floats, Scoresheet

Interval = tuple[float, float]

RESAMPLES = 400
TAIL = 0.025


def intervals(sheet: Scoresheet) -> dict[str, Interval]:
    return bootstrap(sheet.size, sheet.figures) | rate_intervals(sheet)


def bootstrap(size: int, figures: Callable[[Floats], Figures]) -> dict[str, Interval]:
    """Percentile intervals for the figures that are defined on the posts themselves."""
    draws: dict[str, list[float]] = {name: [] for name, value in figures(np.ones(size)).items() if value is not None}
    for weights in _resamples(size) if draws else ():
        for name, value in figures(weights).items():
            if value is not None and name in draws:
                draws[name].append(value)
    return {name: tuple(np.quantile(values, [TAIL, 1 - TAIL]).tolist()) for name, values in draws.items() if values}


def rate_intervals(sheet: Scoresheet) -> dict[str, Interval]:
    """Exact binomial intervals. Resampling posts with no false alarm among them would claim a rate of exactly zero."""
    found = {}
    for name, outcomes in sheet.rates.items():
        if trials := int((~np.isnan(outcomes)).sum()):
            events = int(np.nansum(outcomes))
            found[name] = (lower_bound(events, trials, TAIL), upper_bound(events, trials, TAIL))
    return found


def upper_bound(events: int, trials: int, risk: float) -> float:
    """Clopper and Pearson's bound, which the true rate exceeds with a chance of at most `risk`."""
    return float(special.betaincinv(events + 1, trials - events, 1 - risk)) if events < trials else 1.0


def lower_bound(events: int, trials: int, risk: float) -> float:
    return 1 - upper_bound(trials - events, trials, risk)


def _resamples(size: int) -> Iterator[NDArray[np.float64]]:
    """How many times each post is drawn."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(size, size=size), minlength=size).astype(np.float64)
