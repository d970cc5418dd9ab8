import json as jsonlib
from pathlib import Path
from typing import Annotated

import structlog
from cyclopts import Parameter, validators

from ufaformer.bundle import Bundle
from ufaformer.errors import UfaformerError
from ufaformer.metrics import measure
from ufaformer_worker.evaluation import tables
from ufaformer_worker.evaluation.comparison import Comparison, compare
from ufaformer_worker.evaluation.labels import Labels, LabelsFile
from ufaformer_worker.evaluation.perturbations import PERTURBATIONS
from ufaformer_worker.evaluation.posts import open_posts
from ufaformer_worker.evaluation.scoring import FATES, score
from ufaformer_worker.evaluation.summary import part, summarise
from ufaformer_worker.kafka_settings import KafkaFlags
from ufaformer_worker.pages.cards import make_cards
from ufaformer_worker.pages.render import write_evaluation
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.ranges import RangeSettings
from ufaformer_worker.settings import PipelineSettings

log = structlog.get_logger()

REGRESSION = 3


def evaluate(
    file: Path | None = None,
    /,
    *,
    labels: Path | None = None,
    baseline: str | None = None,
    gate: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    max_drop: Annotated[float, Parameter(validator=validators.Number(gte=0, lt=1))] = 0.01,
    perturb: bool = False,
    json: bool = False,
    html: Path | None = None,
    settings: PipelineSettings,
    kafka: KafkaFlags | None = None,
    span: RangeSettings | None = None,
) -> int:
    """Measure a bundle on labelled posts. Exits with 3 if it is worse than the baseline.

    Args:
        file: Labelled posts as JSON Lines, a JSON array or CSV. Without it, `--topic` is replayed.
        labels: Labels to join to the posts by id, in place of their own.
        baseline: A bundle to compare with on the same posts.
        gate: The figures that may not get worse. By default auc, each type's AUC, balanced_accuracy, iou_mean
            and token_f1.
        max_drop: How far a figure may fall, as a fraction, without being a regression.
        perturb: Repeat the run under JPEG, blur, noise and downscaling.
        json: Print one JSON object, with figures as fractions, in place of tables.
        html: Also write a page with plots and the worst mistakes.
    """
    if unknown := set(gate or ()) - measure([]).keys():
        raise UfaformerError(f"--gate: no figure is named {min(unknown)}; there are {', '.join(measure([]))}")
    if gate and not baseline:
        raise UfaformerError("--gate needs --baseline")
    if baseline:
        Bundle.open(baseline)  # before the first pass, which may take long
    posts, known = open_posts(file, kafka, span), LabelsFile(labels) if labels else Labels()

    with Pipeline(settings, replay=True) as pipeline:
        run, detector = score(pipeline, posts, known), pipeline.detector
    if not run.counts["evaluated"] and not (baseline and len(run.rows)):
        found = {fate: run.counts[fate] for fate in ("posts", *FATES, "unmatched_labels") if run.counts[fate]}
        listed = ", ".join(f"{name} {count}" for name, count in (found | run.reasons).items())
        raise UfaformerError(f"no post has both a label and a score ({listed or 'there are no posts'})")
    if left_out := {fate: run.counts[fate] for fate in (*FATES[1:], "unmatched_labels") if run.counts[fate]}:
        log.warning("left out of the figures", **left_out)
    summary = summarise(run)
    for name, transform in PERTURBATIONS.items() if perturb else ():
        with Pipeline(settings, replay=True, detector=detector, transform=transform) as pipeline:
            summary.perturbations[name] = part(score(pipeline, posts, known, name).rows)
    del pipeline, detector  # two models need not fit in memory at once
    before = None
    if baseline:
        with Pipeline(settings.model_copy(update={"model": baseline}), replay=True) as pipeline:
            before = score(pipeline, posts, known, "scoring the baseline")
        summary.baseline = compare(run, before, gate, max_drop)

    if json:
        print(jsonlib.dumps(summary.flat(), indent=1))
    else:
        tables.show(summary)
    if html:
        reports = [mistake.report for mistake in run.false_alarms + run.misses]
        write_evaluation(html, summary, run, before, make_cards(reports, posts, settings.mapping, settings.fetch))
    return _gate(summary.baseline) if summary.baseline else 0


def _gate(comparison: Comparison) -> int:
    if comparison.regressions:
        log.error("regression", **{name: comparison.figures[name].verdict for name in comparison.regressions})
        return REGRESSION
    if comparison.unchecked:
        names = ", ".join(comparison.unchecked)
        raise UfaformerError(f"the gate is not checked: these posts' labels cannot give {names} for both bundles")
    return 0
