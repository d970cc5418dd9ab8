"""The pristine posts to forge from: a file of posts, or a folder of photos."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import structlog
from pydantic import BaseModel

from ufaformer.errors import InputError, UfaformerError
from ufaformer.images import open_image
from ufaformer.postfile import parse, read_rows
from ufaformer.references import read_local
from ufaformer_schemas import InlineImage, Label, Post
from ufaformer_trainer.forge.faces import Array

log = structlog.get_logger()

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".gif", ".bmp", ".tif", ".tiff"}
MAX_SIDE = 768


class Extras(BaseModel, coerce_numbers_to_str=True):
    """The fields that only the forge reads."""

    captions: list[str] | None = None
    person: str | None = None


@dataclass(frozen=True)
class Source:
    """One pristine photo, its captions, or both."""

    where: str
    group: str  # the person, or else the photo or text: sources in one group stay on one side of a split
    image: str | InlineImage | None
    base: Path
    captions: tuple[str, ...] = ()
    english: bool = True

    def load(self) -> Array | None:
        """The upright photo, or None where there is none or it is damaged."""
        if self.image is None:
            return None
        try:
            image, _ = open_image(read_local(self.image, self.base))
        except InputError as error:
            log.warning("photo skipped", where=self.where, cause=str(error))
            return None
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        return np.asarray(image)


def read_sources(path: Path) -> list[Source]:
    """Every usable source. Bad rows are logged by file and line, and left out."""
    sources = list(_photos(path) if path.is_dir() else _posts(path))
    if not sources:
        raise UfaformerError(f"{path} holds no pristine photo or caption to forge from.")
    return sources


def _photos(folder: Path) -> Iterator[Source]:
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in name.parts)
        if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file() and not hidden:
            yield Source(str(path), name.as_posix(), str(path.absolute()), folder.absolute())


def _posts(path: Path) -> Iterator[Source]:
    for row in read_rows(path):
        where = f"{path}:{row.line}"
        try:
            if isinstance(row.data, InputError):
                raise row.data
            yield from _row_sources(row.data, where, path.absolute().parent)
        except InputError as error:
            log.warning("row skipped", where=where, cause=str(error))


def _row_sources(data: dict[str, object], where: str, base: Path) -> list[Source]:
    label = parse(Label, data)
    if label.verdict or label.fake_image_box or label.fake_text_pos:
        return []
    post = parse(Post, {**data, "id": where})  # a list of photos needs no ids
    extras = parse(Extras, {key.lower(): value for key, value in data.items()})  # a spreadsheet says "Person"
    captions = tuple(text for text in (post.text, *(extras.captions or ())) if text and text.strip())
    english = (post.language or "en").lower().replace("_", "-").split("-")[0] in {"en", "eng"}
    if not post.image_refs:
        if not captions:
            log.warning("row skipped", where=where, cause="It has no image, text or captions.")
            return []
        return [Source(where, extras.person or captions[0], None, base, captions, english)]
    for ref in post.image_refs:
        read_local(ref, base)  # a missing file is reported now, not hours into training
    group = extras.person or str(post.image_refs[0])
    return [Source(where, group, ref, base, captions, english) for ref in post.image_refs]
