"""What a card says: its caption with words marked, what was not checked, and its line in the export."""

import json
from collections.abc import Iterator

from ufaformer_schemas import KINDS, TEXT_KINDS
from ufaformer_worker.pages.cards import Card, Shot

MAX_CHARS_SHOWN = 5_000


def pieces(card: Card) -> Iterator[tuple[str, float | None]]:
    """The caption in runs, each with its score if it is a suspected word."""
    whole = (card.post.text if card.post else None) or ""
    text, done = whole[:MAX_CHARS_SHOWN], 0
    for word in card.report.words or () if card.fit.same_words else ():
        if done <= word.start < word.end <= len(text):
            yield text[done : word.start], None
            yield text[word.start : word.end], word.score
            done = word.end
    yield text[done:] + "…" * (len(whole) > len(text)), None


def caveats(card: Card) -> Iterator[str]:
    """Everything that a reviewer might wrongly take to have been checked."""
    report, post = card.report, card.post
    if report.reason:
        yield f"{'Not checked' if report.score is None else 'Partly checked'}: {report.reason.message}"
    for image in report.images:
        if image.reason and image.reason != report.reason:
            yield f"Image {image.index + 1}: {image.reason.message}"
    if report.score is None:
        return
    if post is None:
        yield "The post itself was not found among the posts given."
    elif not card.fit.same_images:
        yield "The images here are not all the ones that were scored."
    if post and not card.fit.same_words:
        yield "The caption here is not the one that was scored."
    captioned = post is None or bool((post.text or "").strip())
    skipped = [kind for kind in KINDS if getattr(report.types, kind) is None and (captioned or kind not in TEXT_KINDS)]
    skipped_names = [kind.replace("_", " ") for kind in skipped]
    skipped_names += ["which face"] * all(image.faces is None for image in report.images)
    skipped_names += ["which words"] * (captioned and report.words is None)
    if skipped_names:
        yield f"Not checked: {', '.join(skipped_names)}."


def export(card: Card) -> str | None:
    """The post as training reads it, less its closing brace and verdict. None if a reviewer cannot see all of it.

    It is serialised here because JavaScript would round a large id.
    """
    if not card.post or not card.post.shots:
        return None
    paths = [str(shot.path) for shot in card.post.shots if isinstance(shot, Shot) and shot.path]
    if len(paths) < len(card.post.shots):
        return None
    row: dict[str, object] = {"id": card.report.post_id, "text": card.post.text}
    row |= {"image": paths[0]} if len(paths) == 1 else {"images": paths}
    row |= {"language": card.post.language} if card.post.language else {}
    return json.dumps(row).removesuffix("}")
