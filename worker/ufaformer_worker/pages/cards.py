"""Put each report beside the post that it is about. Ids repeat and posts get edited, so content decides."""

import asyncio
import hashlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ufaformer.errors import InputError
from ufaformer.images import open_image
from ufaformer.references import find_file, scheme_of
from ufaformer_schemas import Box, Finding, InlineImage, Post, Reason, Report
from ufaformer_worker.adapters.fetch import Fetcher, FetchSettings
from ufaformer_worker.loop import Loop
from ufaformer_worker.mapping import Mapper, MappingSettings
from ufaformer_worker.pages.thumbnails import close_up, thumbnail
from ufaformer_worker.progress import track
from ufaformer_worker.record import Record
from ufaformer_worker.reports import make_report

POSTS_AT_ONCE = 8
_UNSCORED = Finding(status="failed")


@dataclass(frozen=True)
class Shot:
    """One image, ready for a page. `path` is where its exact bytes are, if they are kept."""

    sha256: str
    thumbnail: str
    close_ups: dict[Box, str | None]
    path: Path | None


@dataclass(frozen=True)
class Shown:
    """A post without its image bytes."""

    position: int
    text: str | None
    language: str | None
    shots: list[Shot | Reason]


class Fit(NamedTuple):
    """How surely a record is the one that a report is about; compared in this order."""

    identical: bool = False
    same_images: bool = False
    same_words: bool = False
    same_length: bool = False
    unclaimed: bool = False


@dataclass
class Card:
    report: Report
    post: Shown | None = None
    fit: Fit = field(default_factory=Fit)


def make_cards(
    reports: Sequence[Report],
    records: Iterable[Record],
    mapping: MappingSettings,
    fetch: FetchSettings,
    originals: Path | None = None,
) -> list[Card]:
    """A card for each report, in order. Images that are not local files are saved in `originals`, if it is given."""
    cards = [Card(report) for report in reports]
    by_id: dict[str, list[Card]] = defaultdict(list)
    for card in sorted(cards, key=lambda card: card.report.source.offset or card.report.source.line or 0):
        by_id[str(card.report.post_id)].append(card)
    mapper, loop = Mapper(mapping), Loop()
    fetcher = Fetcher(fetch, patient=False)

    def started() -> Iterator[tuple[list[tuple[Card, bool]], Future[Shown]]]:
        for position, record in enumerate(track(records if cards else (), "finding posts")):
            if isinstance(record.value, InputError):
                continue
            mapped = mapper.map(record.value, record.key)
            rivals = [card for card in by_id.get(str(mapped.post_id), ()) if not all(card.fit)]
            if mapped.post and rivals:
                again = (
                    make_report(record, mapped, _UNSCORED, c.report.model, cached=False, replay=False) for c in rivals
                )
                marks = [
                    (card, other.report_id == card.report.report_id) for card, other in zip(rivals, again, strict=True)
                ]
                reports = [card.report for card in rivals]
                yield marks, loop.submit(_load, fetcher, position, mapped.post, record.base, reports, originals)

    pending: deque[tuple[list[tuple[Card, bool]], Future[Shown]]] = deque()
    try:
        for job in started():
            pending.append(job)
            if len(pending) >= POSTS_AT_ONCE:
                _offer(*pending.popleft())
        for job in pending:
            _offer(*job)
    finally:
        loop.close(fetcher.__aexit__)
    return cards


def _offer(rivals: list[tuple[Card, bool]], loading: Future[Shown]) -> None:
    """Of records that fit equally well, the first goes to the first report, the second to the second, and so on."""
    post, unclaimed = loading.result(), True
    hashes, text = [shot.sha256 if isinstance(shot, Shot) else None for shot in post.shots], post.text or ""
    for card, identical in sorted(rivals, key=lambda rival: not rival[1]):
        report = card.report
        read = report.text_read or (0, 0)
        fit = Fit(
            identical=identical,
            same_images=hashes == [image.sha256 for image in report.images],
            same_words=read[1] <= len(text) and all(text[w.start : w.end] == w.text for w in report.words or ()),
            same_length=identical or not text[read[1] :].strip(),
            unclaimed=unclaimed,
        )
        if card.post is None or fit > card.fit:
            card.post, card.fit = post, fit
            unclaimed = unclaimed and not all(fit[1:4])


async def _load(
    fetcher: Fetcher, position: int, post: Post, base: Path | None, reports: list[Report], originals: Path | None
) -> Shown:
    faces = [(image.sha256, image.faces[0].box) for report in reports for image in report.images if image.faces]
    shots: list[Shot | Reason] = []
    for ref in post.image_refs:
        try:
            data = await fetcher.get(ref, base)
            shots.append(await asyncio.to_thread(_shoot, data, ref, base, faces, originals))
        except InputError as error:
            shots.append(error.reason)
    return Shown(position, post.text, post.language, shots)


def _shoot(
    data: bytes,
    ref: str | InlineImage,
    base: Path | None,
    faces: Sequence[tuple[str | None, Box]],
    originals: Path | None,
) -> Shot:
    image, sha256, path = open_image(data)[0], hashlib.sha256(data).hexdigest(), None
    if isinstance(ref, str) and base and scheme_of(ref) == "file":
        path = find_file(ref, base).resolve()
    elif originals:
        originals.mkdir(parents=True, exist_ok=True)
        (path := originals / sha256).write_bytes(data)
    return Shot(sha256, thumbnail(image), {box: close_up(image, box) for of, box in faces if of == sha256}, path)
