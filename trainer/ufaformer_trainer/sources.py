"""Labelled files as sources of examples, checked in full before training starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import structlog
from PIL import Image

from ufaformer.decoders import decoder_pool
from ufaformer.errors import InputError, UfaformerError
from ufaformer.images import open_image
from ufaformer.postfile import Row, parse, read_rows
from ufaformer.references import read_local
from ufaformer_schemas import InlineImage, Label, Post
from ufaformer_trainer.example import Example

log = structlog.get_logger()

MAX_BAD_SHARE = 0.2  # beyond it the file is wrong, not some of its rows
MAX_NAMED = 50


class Source(Protocol):
    def __len__(self) -> int: ...

    def draw(self, index: int, rng: np.random.Generator) -> list[Example]: ...


@dataclass(frozen=True)
class LabelledPost:
    post: Post
    label: Label
    base: Path

    def image(self, ref: str | InlineImage) -> Image.Image:
        return open_image(read_local(ref, self.base))[0]


class LabelledFile:
    """The usable rows of a DGM4-format file. The others are named in the log and left out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        log.info("checking data", file=str(path))
        with decoder_pool() as pool:
            checked = list(pool.map(self._check, read_rows(path)))
        self.rows = [row for row in checked if isinstance(row, LabelledPost)]
        problems = [row for row in checked if isinstance(row, str)]
        for problem in problems[:MAX_NAMED]:
            log.warning("row left out", problem=problem)
        if not checked:
            raise UfaformerError(f"{path} holds no posts")
        if len(problems) > MAX_BAD_SHARE * len(checked):
            raise UfaformerError(f"{len(problems)} of {len(checked)} rows cannot be used; the first is {problems[0]}")
        self.left_out = len(problems)
        log.info("data checked", file=str(path), rows=len(self.rows), left_out=self.left_out)

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, index: int, rng: np.random.Generator) -> list[Example]:
        row = self.rows[index]
        images: list[Image.Image | None] = [row.image(ref) for ref in row.post.image_refs]
        return [Example(image, row.post.text or "", row.label, row.post.language) for image in images or [None]]

    def _check(self, row: Row) -> LabelledPost | str:
        try:
            labelled = LabelledPost(parse(Post, row.data), parse(Label, row.data), self.path.parent)
            problem = next(_problems(labelled), None)
        except InputError as error:
            problem = error.reason.message
        return labelled if problem is None else f"{self.path}:{row.line}: {problem}"


def _problems(row: LabelledPost) -> Iterator[str]:
    refs = row.post.image_refs
    if row.label.verdict is None:
        yield "there is no label: give `fake_cls` or `manipulated`"
    if not refs and not (row.post.text or "").strip():
        yield "there is neither an image nor a caption"
    if row.label.boxes and len(refs) > 1:
        yield "fake_image_box does not say which of the images it is on"
    if any(max(box) <= 1 for box in row.label.boxes or ()):
        yield "fake_image_box must be in pixels, not fractions of the image"
    for ref in refs:
        width, height = row.image(ref).size
        if any(x1 >= width or y1 >= height or x2 <= 0 or y2 <= 0 for x1, y1, x2, y2 in row.label.boxes or ()):
            yield f"fake_image_box lies outside the {width}×{height} image"
