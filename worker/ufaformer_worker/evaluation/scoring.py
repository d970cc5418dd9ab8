"""One pass of posts through the pipeline, keeping a row of numbers for each and nothing of its content."""

import heapq
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from ufaformer.metrics import TALLY, Case, tally
from ufaformer_schemas import Label, ModelId, Report
from ufaformer_worker.evaluation.labels import Labels, Match, Problem
from ufaformer_worker.evaluation.slices import slices_of
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.progress import track
from ufaformer_worker.record import Outcome, Record

MISTAKES_KEPT = 12
FATES = ("evaluated", *get_args(Problem), "superseded", "failed", "not_applicable", "retracted")

_NO_LABEL = Label()


@dataclass(frozen=True)
class Mistake:
    report: Report
    label: Label


@dataclass(frozen=True)
class Run:
    """What one bundle made of the posts. The arrays have an entry for each post that got a score."""

    model: ModelId
    threshold: float
    rows: NDArray[np.void]
    places: NDArray[np.int64]
    """Names each row's record, the same in every pass."""
    slices: dict[str, dict[str, NDArray[np.int64]]]
    counts: dict[str, int]
    reasons: dict[str, int]
    false_alarms: list[Mistake]
    misses: list[Mistake]

    def only(self, places: NDArray[np.int64]) -> NDArray[np.void]:
        """The rows of these records, in order of place."""
        return self.rows[np.intersect1d(self.places, places, return_indices=True)[1]]


def score(pipeline: Pipeline, records: Iterable[Record], labels: Labels, title: str = "scoring") -> Run:
    ledger = _Ledger(pipeline, labels)
    tallies = (ledger.add(*pair) for pair in track(_outcomes(pipeline, records), title))
    return ledger.close(np.fromiter(filter(None, tallies), TALLY))


def _outcomes(pipeline: Pipeline, records: Iterable[Record]) -> Iterator[tuple[Record, Outcome]]:
    # itertools.tee would do, but it frees records only in blocks.
    waiting: deque[Record] = deque()

    def noted() -> Iterator[Record]:
        for record in records:
            waiting.append(record)
            yield record

    for outcome in pipeline.map(noted()):
        yield waiting.popleft(), outcome


class _Ledger:
    """Gives every record exactly one fate."""

    def __init__(self, pipeline: Pipeline, labels: Labels) -> None:
        self._detector, self._labels = pipeline.detector, labels
        self._fates: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._partial = 0
        self._places = array("q")
        self._slices: dict[str, dict[str, array[int]]] = defaultdict(lambda: defaultdict(lambda: array("q")))
        self._holders: dict[int, tuple[bool, int] | None] = {}  # the row that has each entry of a labels file
        self._superseded: set[int] = set()
        self._worst: dict[bool, list[tuple[float, int, Mistake]]] = {False: [], True: []}

    def add(self, record: Record, outcome: Outcome) -> tuple[object, ...] | None:
        report, post, source = outcome.report, outcome.post, record.source
        ordinal, row = self._fates.total(), len(self._places)
        found = self._labels.find(record, post) if post else "unlabelled"
        if report.reason:
            self._reasons[report.reason.code] += 1
        if report.score is None or post is None:
            self._fates[report.status] += 1
            if isinstance(found, Match) and found.entry is not None:
                self._holders.setdefault(found.entry, None)
            return None
        self._partial += report.status == "partial"
        # Partitions interleave differently in each pass, so the order of a topic's records cannot name them.
        self._places.append(ordinal if source.offset is None else (source.partition or 0) << 48 | source.offset)
        self._fates["evaluated" if isinstance(found, Match) else found] += 1
        label = found.label if isinstance(found, Match) else _NO_LABEL
        if isinstance(found, Match):
            self._claim(found, row)
            self._note_mistake(report, label, row)
        for dimension, value in slices_of(label, report):
            self._slices[dimension][value].append(row)
        wanted = label.words is not None and report.words is not None
        return tally(Case(label, report, self._detector.read_caption(post.text if wanted else None, post.language)))

    def _claim(self, match: Match, row: int) -> None:
        """An edit or a second delivery repeats an id, and one verdict must not count twice."""
        if match.entry is not None:
            claim = (match.same_text, row)
            if rival := self._holders.get(match.entry):
                self._superseded.add(min(rival, claim)[1])
            self._holders[match.entry] = max(rival or claim, claim)

    def _note_mistake(self, report: Report, label: Label, row: int) -> None:
        if report.score is not None and label.verdict is not None and report.flagged != label.verdict:
            worst = self._worst[label.verdict]
            keep = heapq.heappush if len(worst) < MISTAKES_KEPT else heapq.heappushpop
            keep(worst, (abs(label.verdict - report.score), row, Mistake(report, label)))

    def close(self, rows: NDArray[np.void]) -> Run:
        dropped = sorted(self._superseded)
        for field in ("truth", "kinds", "iou", "tokens", "words"):
            rows[field][dropped] = np.nan
        self._fates.update(evaluated=-len(dropped), superseded=len(dropped))
        false_alarms, misses = (
            [mistake for _, row, mistake in sorted(worst, reverse=True) if row not in self._superseded]
            for worst in (self._worst[False], self._worst[True])
        )
        bundle = self._detector.bundle
        return Run(
            model=bundle.id,
            threshold=bundle.manifest.calibration.threshold,
            rows=rows,
            places=np.asarray(self._places),
            slices={
                name: {value: np.asarray(r) for value, r in values.items()} for name, values in self._slices.items()
            },
            counts={
                "posts": self._fates.total(),
                **{fate: self._fates[fate] for fate in FATES},
                "partial": self._partial,
                "unmatched_labels": self._labels.size - len(self._holders),
                "invalid_label_rows": self._labels.invalid_rows,
            },
            reasons=dict(self._reasons.most_common()),
            false_alarms=false_alarms,
            misses=misses,
        )
