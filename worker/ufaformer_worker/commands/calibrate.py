import json as jsonlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, Token, validators

from ufaformer.bundle import require_unused
from ufaformer.calibration import histogram
from ufaformer.errors import UfaformerError
from ufaformer_worker.evaluation.labels import Labels, LabelsFile
from ufaformer_worker.evaluation.posts import open_posts
from ufaformer_worker.evaluation.scoring import score
from ufaformer_worker.evaluation.thresholds import Goal, operating_point
from ufaformer_worker.kafka_settings import KafkaFlags
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.ranges import RangeSettings
from ufaformer_worker.settings import PipelineSettings

_AT_THE_OLD_THRESHOLD = ("recall", "false_positive_rate", "precision", "alert_rate", "balanced_accuracy")


def _fraction(_: object, tokens: Sequence[Token]) -> float:
    text = tokens[0].value.strip()
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 < value < 1:
        raise ValueError("give a fraction between 0 and 1, such as 0.001, or a percentage, such as 0.1%")
    return value


Fraction = Parameter(converter=_fraction)
Positive = Parameter(validator=validators.Number(gt=0))


def calibrate(
    file: Path | None = None,
    /,
    *,
    output: Path,
    false_positive_rate: Annotated[float | None, Fraction] = None,
    reviews_per_day: Annotated[int | None, Positive] = None,
    posts_per_day: Annotated[int | None, Positive] = None,
    base_rate: Annotated[float | None, Fraction] = None,
    confidence: Annotated[float, Fraction] = 0.95,
    labels: Path | None = None,
    json: bool = False,
    settings: PipelineSettings,
    kafka: KafkaFlags | None = None,
    span: RangeSettings | None = None,
) -> None:
    """Set the threshold for a false-positive rate or a review budget, and write a new bundle.

    Args:
        file: Posts like your traffic, which the bundle was not trained on. Without it, `--topic` is replayed.
        output: The folder for the new bundle.
        false_positive_rate: The share of pristine posts that may be flagged: 0.001 or 0.1%. By default, 1%.
        reviews_per_day: A budget of alerts, in place of a false-positive rate. It needs no labels.
        posts_per_day: The posts with an image that arrive in a day, for the budget.
        base_rate: The share of your traffic that is manipulated. Without it, precision is stated at 0.1%.
        confidence: The chance that the true rate is within the bound.
        labels: Labels to join to the posts by id, in place of their own.
        json: Print one JSON object in place of sentences.
    """
    goal = Goal("false_positive_rate", false_positive_rate or 0.01, confidence, base_rate)
    if reviews_per_day:
        if false_positive_rate:
            raise UfaformerError("give either --false-positive-rate or --reviews-per-day, not both")
        if not posts_per_day or posts_per_day <= reviews_per_day:
            raise UfaformerError("--reviews-per-day needs --posts-per-day, and that must be the larger")
        goal = Goal("alert_rate", reviews_per_day / posts_per_day, confidence, base_rate)
    require_unused(output)
    posts, known = open_posts(file, kafka, span), LabelsFile(labels) if labels else Labels()

    with Pipeline(settings, replay=True) as pipeline:
        run, bundle = score(pipeline, posts, known), pipeline.detector.bundle
    point = operating_point(run.rows["score"], run.rows["truth"], goal)
    note = " ".join(point.sentences(posts_per_day))
    changes = {"threshold": point.threshold, "calibrated": True, "note": note}
    calibration = bundle.manifest.calibration.model_copy(update=changes | {"histogram": histogram(run.rows["score"])})
    metrics = {name: value for name, value in bundle.manifest.metrics.items() if name not in _AT_THE_OLD_THRESHOLD}
    section = f"## A new threshold\n\nThis replaces what is said above of the threshold. {note}"
    made = bundle.copy_to(output, note=section, calibration=calibration, metrics=metrics)

    if json:
        details = {"model": made.id.model_dump(), "counts": run.counts, "reasons": run.reasons}
        print(jsonlib.dumps(point.model_dump() | details, indent=1))
    else:
        print(*point.sentences(posts_per_day), sep="\n")
        print("Read:", ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in run.counts.items() if n) + ".")
        print(f"Wrote {made.id.name} ({made.id.fingerprint}) to {output}.")
