import time
from dataclasses import asdict
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter, validators

from ufaformer.bundle import Bundle, Precision, Tuning, require_unused
from ufaformer.errors import UfaformerError
from ufaformer_worker.evaluation.labels import Labels
from ufaformer_worker.evaluation.posts import open_posts
from ufaformer_worker.evaluation.precision import MIN_POSTS, SCORE_TOLERANCE, Fidelity, compare
from ufaformer_worker.evaluation.scoring import Run, score
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.settings import PipelineSettings


def tune(
    file: Path,
    /,
    *,
    output: Path,
    max_posts: Annotated[int, Parameter(validator=validators.Number(gte=MIN_POSTS))] = 1000,
    settings: PipelineSettings,
) -> None:
    """Find the fastest precision on this device that keeps the scores, and record it in a new bundle.

    Args:
        file: Posts like your traffic. With labels, the AUC must be kept too.
        output: The folder for the new bundle.
        max_posts: Read no more posts than this.
    """
    from ufaformer.engines.choice import choose_device, describe, precisions

    require_unused(output)
    posts, bundle, device = open_posts(file, None, None), Bundle.open(settings.model), choose_device(settings.device)

    def timed(precision: Precision) -> tuple[Run, float]:
        with Pipeline(settings.model_copy(update={"model": str(bundle.path), "precision": precision})) as pipeline:
            began = time.perf_counter()
            run = score(pipeline, islice(posts, max_posts), Labels(), precision)
            if len(run.rows) < MIN_POSTS:
                raise UfaformerError(f"{len(run.rows)} posts of {file} were scored, and tuning needs {MIN_POSTS}")
            return run, len(run.rows) / (time.perf_counter() - began)

    runs = {precision: timed(precision) for precision in precisions(device)}
    common = reduce(np.intersect1d, (run.places for run, _ in runs.values()))
    reference = runs["fp32"][0].only(common)
    results = [compare(precision, rate, run.only(common), reference) for precision, (run, rate) in runs.items()]
    best = max((result for result in results if result.keeps_scores), key=lambda result: result.posts_per_second)

    figures = {name: value for name, value in asdict(best).items() if name in Tuning.model_fields}
    tuning = Tuning(device=describe(device), posts=len(common), **figures)
    others = [each for each in bundle.manifest.tuning if each.device != tuning.device]
    text = f"{_table(results)}\n\nOn {tuning.device}, by {len(common):,} posts, `auto` now means {best.precision}."
    bundle.copy_to(output, note=f"## Precision\n\n{text}", tuning=[*others, tuning])
    print(text)


def _table(results: list[Fidelity]) -> str:
    head = f"| Precision | Posts/s | Within {SCORE_TOLERANCE} of fp32 | Largest drift | AUC change | Keeps the scores |"
    rows = [
        f"| {each.precision} | {each.posts_per_second:.1f} | {each.within_tolerance:.1%} | {each.largest_drift:.4f} "
        f"| {'no labels' if each.auc_change is None else f'{each.auc_change:+.4f}'} "
        f"| {'yes' if each.keeps_scores else 'no'} |"
        for each in results
    ]
    return "\n".join([head, "|---|--:|--:|--:|--:|---|", *rows])
