"""The lowest threshold that keeps a rate of alerts under a target, with a stated confidence.

The rate falls as the threshold rises, and so does its exact binomial bound. Taking the lowest threshold whose bound
meets the target therefore keeps the bound's own confidence, whatever the distribution of the scores.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ufaformer.calibration import just_above
from ufaformer.errors import UfaformerError
from ufaformer.metrics import Floats
from ufaformer_worker.evaluation.intervals import Interval, lower_bound, upper_bound

USUAL_BASE_RATE = 0.001


@dataclass(frozen=True)
class Goal:
    rate: Literal["false_positive_rate", "alert_rate"]
    target: float
    confidence: float = 0.95
    base_rate: float | None = None


class OperatingPoint(BaseModel):
    """A threshold and what to expect of it. Recall and precision need labelled posts of both classes."""

    threshold: float
    goal: Goal
    posts: int
    observed: float
    upper_bound: float
    base_rate: float
    recall: float | None = None
    recall_interval: Interval | None = None
    precision: float | None = None
    precision_interval: Interval | None = None

    def sentences(self, posts_per_day: int | None) -> Iterator[str]:
        alerts, sure = self.goal.rate == "alert_rate", f"with {_percent(self.goal.confidence)} confidence"
        yield (
            f"Threshold {self.threshold:.6f} flags {_percent(self.observed)} of "
            f"{'traffic' if alerts else 'pristine posts'}, going by {self.posts:,} posts: "
            f"at most {_percent(self.upper_bound)}, {sure}."
        )
        if posts_per_day:
            yield (
                f"Of {posts_per_day:,} posts a day, that is about {self.observed * posts_per_day:,.0f} "
                f"{'alerts' if alerts else 'false alarms'}, "
                f"and at most {self.upper_bound * posts_per_day:,.0f} on average."
            )
        if self.recall is None or not self.recall_interval:
            yield "Recall and precision are unknown: they need labelled posts of both classes."
            return
        yield f"It catches {_percent(self.recall)} of manipulated posts ({_range(self.recall_interval)}, {sure})."
        if self.precision is not None and self.precision_interval:
            yield (
                f"If {_percent(self.base_rate)} of posts are manipulated, "
                f"{_percent(self.precision)} of alerts will be right ({_range(self.precision_interval)})."
            )


@dataclass(frozen=True)
class _Sample:
    """The scores of one kind of post, and that kind's share of the posts whose rate is to be bounded."""

    kind: str
    scores: Floats
    share: float = 1.0

    def count(self, threshold: float) -> tuple[int, int]:
        return int((self.scores >= threshold).sum()), len(self.scores)

    def rate(self, threshold: float) -> float:
        return float((self.scores >= threshold).mean())


def operating_point(scores: Floats, truths: Floats, goal: Goal) -> OperatingPoint:
    """`truths` is 1, 0 or NaN for unlabelled. Raises UfaformerError where no threshold is shown to meet the goal."""
    base = goal.base_rate or USUAL_BASE_RATE
    pristine, manipulated = scores[truths == 0], scores[truths == 1]
    if goal.rate == "false_positive_rate":
        samples = [_Sample("labelled pristine", pristine)]
    elif goal.base_rate and len(pristine) + len(manipulated) == len(scores):
        # A labelled set is usually far richer in manipulations than traffic is.
        samples = [_Sample("pristine", pristine, 1 - base), _Sample("manipulated", manipulated, base)]
    else:
        samples = [_Sample("scored", scores)]
    threshold = _choose(samples, goal)
    point = OperatingPoint(
        threshold=threshold,
        goal=goal,
        posts=sum(len(sample.scores) for sample in samples),
        observed=sum(sample.share * sample.rate(threshold) for sample in samples if len(sample.scores)),
        upper_bound=_bound(samples, threshold, goal),
        base_rate=base,
    )
    if len(pristine) and len(manipulated):
        caught, mistaken, risk = _Sample("", manipulated), _Sample("", pristine), (1 - goal.confidence) / 2
        hits, slips = caught.count(threshold), mistaken.count(threshold)
        point.recall = caught.rate(threshold)
        point.recall_interval = lower_bound(*hits, risk), upper_bound(*hits, risk)
        # With no false alarm in the sample, the plain rate would promise that every alert is right.
        point.precision = _precision(point.recall, (slips[0] + 1) / (slips[1] + 1), base)
        point.precision_interval = (
            _precision(lower_bound(*hits, risk / 2), upper_bound(*slips, risk / 2), base),
            _precision(upper_bound(*hits, risk / 2), lower_bound(*slips, risk / 2), base),
        )
    return point


def _bound(samples: Sequence[_Sample], threshold: float, goal: Goal) -> float:
    risk = (1 - goal.confidence) / len(samples)
    return sum(sample.share * upper_bound(*sample.count(threshold), risk) for sample in samples)


def _choose(samples: Sequence[_Sample], goal: Goal) -> float:
    aim = f"show a rate under {_percent(goal.target)} with {_percent(goal.confidence)} confidence"
    if _bound(samples, math.inf, goal) > goal.target:
        short = [(s, needed) for s in samples if len(s.scores) < (needed := _needed(s, len(samples), goal))]
        needs = " and ".join(f"{needed:,} {s.kind} posts (there are {len(s.scores):,})" for s, needed in short)
        raise UfaformerError(f"too little data: it takes {needs} to {aim}")
    scores = np.unique(np.concatenate([sample.scores for sample in samples])).tolist()
    first = bisect_left(scores, True, key=lambda score: _bound(samples, just_above(score), goal) <= goal.target)
    if first == len(scores):
        raise UfaformerError(f"no threshold can {aim}: too many posts have the highest possible score")
    return just_above(scores[first])


def _needed(sample: _Sample, kinds: int, goal: Goal) -> int:
    """The posts that keep this sample within an equal part of the target, if none of them is flagged."""
    allowed = goal.target / kinds / sample.share
    return 0 if allowed >= 1 else math.ceil(math.log((1 - goal.confidence) / kinds) / math.log1p(-allowed))


def _precision(recall: float, false_positive_rate: float, base_rate: float) -> float:
    return base_rate * recall / (base_rate * recall + (1 - base_rate) * false_positive_rate)


def _percent(value: float) -> str:
    return f"{100 * value:.3g}%"


def _range(interval: Interval) -> str:
    return " to ".join(map(_percent, interval))
