"""A summary as tables of text, which the terminal and the page both show."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ufaformer_schemas import KINDS
from ufaformer_worker.evaluation.comparison import Comparison
from ufaformer_worker.evaluation.intervals import Interval
from ufaformer_worker.evaluation.summary import HEADLINE, Part, Summary

PUBLISHED = {
    "auc": "AUC",
    "eer": "EER",
    "acc": "ACC",
    "map": "mAP",
    "cf1": "CF1",
    "of1": "OF1",
    "iou_mean": "IoU mean",
    "iou50": "IoU50",
    "iou75": "IoU75",
    "token_precision": "Token precision",
    "token_recall": "Token recall",
    "token_f1": "Token F1",
}
OPERATING = {
    "recall": "Recall",
    "false_positive_rate": "False positives",
    "precision": "Precision",
    "alert_rate": "Alert rate",
    "balanced_accuracy": "Balanced accuracy",
    "recall_at_1pct": "Recall at 1% FP",
    "recall_at_0_1pct": "Recall at 0.1% FP",
    "iou_manipulated": "Face IoU",
    "word_precision": "Word precision",
    "word_recall": "Word recall",
    "word_f1": "Word F1",
    **{f"auc_{kind}": f"AUC, {kind.replace('_', ' ')}" for kind in KINDS},
}
NAMES = PUBLISHED | OPERATING


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def tables(summary: Summary) -> Iterator[Table]:
    for title, names in (("The paper's metrics", PUBLISHED), (f"At threshold {summary.threshold:.4g}", OPERATING)):
        rows = [[names[k], percent(summary.figures[k]), span(summary.intervals.get(k))] for k in names]
        yield Table(title, ["Figure", "%", "95% interval"], rows)
    counts = summary.counts | {f"reason: {code}": count for code, count in summary.reasons.items()}
    shown = [[k.replace("_", " "), f"{n:,}"] for k, n in counts.items() if n or k in ("failed", "unlabelled")]
    yield Table("Posts", ["", "Count"], shown, "Only evaluated posts are in the figures.")
    for dimension, parts in summary.slices.items():
        yield _parts(f"By {dimension.removeprefix('fields.').replace('_', ' ')}", parts)
    if summary.perturbations:
        yield _parts("Under perturbation", summary.perturbations)
    if summary.baseline:
        yield _comparison(summary.baseline)


def _parts(title: str, parts: dict[str, Part]) -> Table:
    def cell(part: Part, name: str) -> str:
        return f"{percent(part.figures[name])}\n{span(part.intervals.get(name))}".strip()

    rows = [[value, f"{part.posts:,}", *(cell(part, name) for name in HEADLINE)] for value, part in parts.items()]
    return Table(title, ["", "Posts", *(NAMES[name] for name in HEADLINE)], rows)


def _comparison(c: Comparison) -> Table:
    rows = [
        [
            NAMES.get(name, name),
            percent(figure.baseline),
            percent(figure.model),
            percent(figure.difference, "+"),
            span(figure.interval, "+"),
            figure.verdict + " (gate)" * (name in c.gate),
        ]
        for name in dict.fromkeys([*(name for name in NAMES if name != "alert_rate"), *c.gate])  # the note has alerts
        if (figure := c.figures.get(name))
    ]
    note = (
        f"On {c.posts:,} posts, alerts go from {c.baseline_alerts:,} to {c.alerts:,}: "
        f"{c.newly_flagged:,} newly flagged, {c.no_longer_flagged:,} no longer. "
        f"Labels show {c.corrected:,} of the changes to be right and {c.broken:,} wrong."
    )
    if c.unpaired:
        note += f" Left out: {c.unpaired:,} that only one bundle scored."
    header = ["Figure", "Baseline", "Model", "Change", "95% interval", "Verdict"]
    return Table(f"Against {c.model.name} ({c.model.fingerprint})", header, rows, note)


def percent(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{100 * value:{sign}.2f}"


def span(interval: Interval | None, sign: str = "") -> str:
    return "" if interval is None else f"{100 * interval[0]:{sign}.1f} to {100 * interval[1]:{sign}.1f}"


def show(summary: Summary) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 120
    console.print(_plain(f"{summary.model.name} ({summary.model.fingerprint}); n/a is not measured, never zero\n"))
    for table in tables(summary):
        drawn = RichTable(box=box.SIMPLE_HEAD)
        for column, name in enumerate(table.header):
            drawn.add_column(name, justify="right" if column else "left", overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(_plain, row))
        console.print(_plain(table.title), style="bold")
        console.print(drawn)
        if table.note:
            console.print(table.note + "\n", highlight=False)


def _plain(text: str) -> Text:
    """Field values come from posts, so neither markup nor escape codes may reach the terminal."""
    return Text("".join(char if char.isprintable() or char == "\n" else "\ufffd" for char in text))
