"""Fill the templates. A page loads nothing from anywhere, and runs only its own script."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ufaformer_schemas import Label
from ufaformer_worker.pages import wording
from ufaformer_worker.pages.cards import Card

if TYPE_CHECKING:
    from ufaformer_worker.evaluation.scoring import Run
    from ufaformer_worker.evaluation.summary import Summary

TEMPLATES = Path(__file__).parent / "templates"


def write_review(path: Path, cards: Sequence[Card], left_out: Counter[str]) -> None:
    models = dict.fromkeys(card.report.model for card in cards)
    _write(path, "review.html", script=_asset("review.js"), cards=cards, left_out=left_out, models=models)


def write_evaluation(path: Path, summary: "Summary", run: "Run", baseline: "Run | None", cards: Sequence[Card]) -> None:
    """`cards` are those of the run's false alarms and then its misses."""
    from ufaformer_worker.evaluation import tables
    from ufaformer_worker.pages.plots import plots

    labels = [mistake.label for mistake in run.false_alarms + run.misses]
    mistakes: list[tuple[Card, Label]] = list(zip(cards, labels, strict=True))
    _write(
        path,
        "evaluation.html",
        script="",
        summary=summary,
        tables=tables,
        plots=plots([each.rows for each in (run, baseline) if each], summary.figures),
        false_alarms=mistakes[: len(run.false_alarms)],
        misses=mistakes[len(run.false_alarms) :],
    )


def _write(path: Path, template: str, *, script: str, **context: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["wording"] = wording
    style = _asset("page.css")
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(
            environment.get_template(template).generate(policy=policy, style=style, script=script, **context)
        )


def _asset(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
