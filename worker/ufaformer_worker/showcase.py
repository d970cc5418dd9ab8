"""The demo's display: each report above the truth about its post."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType, group
from rich.table import Column, Table
from rich.text import Text

from ufaformer_schemas import Report


@group()
def against_the_truth(posts: Mapping[Any, Mapping[str, Any]], reports: Sequence[Report]) -> Iterator[RenderableType]:
    """`posts` are labelled rows, by id."""
    threshold = max(report.threshold or 0 for report in reports)
    heading = _columns()
    heading.add_row("", f"Verdict (threshold {threshold:.3f})", "Face box", "Words", style="bold")
    yield from ("", heading)
    verdicts = []
    for report in reports:
        post = posts[report.post_id]
        forged = post["fake_cls"] != "orig"
        verdicts.append(right := report.flagged is forged)
        verdict = {True: "suspected", False: "not suspected", None: report.status}[report.flagged]
        score = "" if report.score is None else f"{report.score:.3f} "
        faces = [face.box for image in report.images for face in image.faces or ()]
        rows = _columns()
        rows.add_row(
            "  report",
            Text(f"{score}{verdict} ({'right' if right else 'wrong'})", "green" if right else "red"),
            _box(faces[0] if faces else ()),
            Text("not checked" if report.words is None else _words(word.text for word in report.words)),
        )
        rows.add_row(
            "  truth",
            post["fake_cls"].replace("_", " ").replace("&", ", ") if forged else "pristine",
            _box(post["fake_image_box"]),
            Text(_words(post["text"].split()[index] for index in post["fake_text_pos"])),
            style="dim",
        )
        yield from (Text(f"“{post['text']}”"), rows, "")
    yield f"{sum(verdicts)} of {len(verdicts)} verdicts are right. So few posts show the plumbing and measure nothing."


def _columns() -> Table:
    return Table.grid(Column(width=10), Column(width=29), Column(width=18), Column())


def _box(corners: Sequence[float]) -> str:
    return ",".join(str(round(corner)) for corner in corners) or "-"


def _words(words: Iterable[str]) -> str:
    return " ".join(words) or "-"
