"""Which reports a reviewer sees, and in what order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import structlog

from ufaformer.errors import InputError, UfaformerError
from ufaformer.postfile import parse, read_rows
from ufaformer_schemas import Report
from ufaformer_worker.pages.cards import Card

log = structlog.get_logger()

WARNINGS_SHOWN = 20


def read_queue(path: Path, top: int) -> tuple[list[Report], Counter[str]]:
    """The highest scores, then posts that failed, then those with nothing to check; and why the rest are left out."""
    left_out: Counter[str] = Counter()
    ranks: dict[str, tuple[float, int]] = {}  # by report id; whole reports would take twenty times the memory
    seen: set[str] = set()
    by_post: dict[str, list[str]] = defaultdict(list)
    for position, row in enumerate(read_rows(path)):
        try:
            report = parse(Report, row.data)
        except InputError as error:
            left_out["unreadable"] += 1
            if left_out["unreadable"] <= WARNINGS_SHOWN:
                log.warning("report left out", file=str(path), line=row.line, cause=str(error))
            continue
        if report.report_id in seen:
            left_out["repeated"] += 1
        elif report.status == "retracted":
            withdrawn = by_post.pop(str(report.post_id), [])
            left_out["deleted by their authors"] += len([ranks.pop(name) for name in withdrawn]) + 1
        else:
            unscored = 1 if report.status == "failed" else 2
            ranks[report.report_id] = (unscored if report.score is None else -report.score, position)
            by_post[str(report.post_id)].append(report.report_id)
        seen.add(report.report_id)
    if not seen:
        raise UfaformerError(f"{path} holds no report: make some with `ufaformer scan` or `ufaformer replay`")
    ranked = sorted(ranks.values())
    left_out["ranked lower"] = sum(rank <= 0 for rank, _ in ranked[top:])
    left_out["not checked"] = sum(rank > 0 for rank, _ in ranked[top:])
    places = {position: place for place, (_, position) in enumerate(ranked[:top])}
    chosen = {places[i]: parse(Report, row.data) for i, row in enumerate(read_rows(path)) if i in places}
    if len(chosen) < len(places):
        raise UfaformerError(f"{path} must be read twice, so it cannot be a pipe")
    return [chosen[place] for place in sorted(chosen)], left_out


def one_per_post(cards: Sequence[Card]) -> list[Card]:
    """Where several reports came to the same record, keep the one that fits it best."""
    best: dict[int, Card] = {}
    for card in cards:
        if card.post and (card.post.position not in best or card.fit > best[card.post.position].fit):
            best[card.post.position] = card
    return [card for card in cards if not card.post or best[card.post.position] is card]
