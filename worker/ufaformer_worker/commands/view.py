from pathlib import Path
from typing import Annotated

import structlog
from cyclopts import Parameter, validators

from ufaformer_worker.adapters.fetch import FetchSettings
from ufaformer_worker.evaluation.posts import open_posts
from ufaformer_worker.kafka_settings import KafkaFlags
from ufaformer_worker.mapping import MappingSettings
from ufaformer_worker.pages.cards import make_cards
from ufaformer_worker.pages.queue import one_per_post, read_queue
from ufaformer_worker.pages.render import write_review
from ufaformer_worker.ranges import RangeSettings

log = structlog.get_logger()


def view(
    reports: Path,
    /,
    *,
    posts: Path | None = None,
    output: Path,
    top: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=20_000))] = 2000,
    mapping: MappingSettings | None = None,
    fetch: FetchSettings | None = None,
    kafka: KafkaFlags | None = None,
    span: RangeSettings | None = None,
) -> None:
    """Write a page on which reviewers see the most suspected posts and give verdicts.

    Args:
        reports: Reports, one a line, from `scan`, `replay` or the output topic.
        posts: The posts that were scored. Without it, they are read from `--topic`.
        output: The page. Images that were URLs or inline are saved in a folder beside it, for training on the verdicts.
        top: The most posts to show.
    """
    records = open_posts(posts, kafka, span)
    queue, left_out = read_queue(reports, top)
    originals = output.absolute().with_name(f"{output.stem}-images")
    cards = make_cards(queue, records, mapping or MappingSettings(), fetch or FetchSettings(), originals)
    shown = one_per_post(cards)
    left_out["superseded by another report"] = len(cards) - len(shown)
    if missing := sum(card.post is None and card.report.score is not None for card in shown):
        log.warning("some scored posts were not found: check --posts and the mapping settings", missing=missing)
    write_review(output, shown, +left_out)
    log.info("page written", path=str(output), posts=len(shown), left_out=left_out.total())
