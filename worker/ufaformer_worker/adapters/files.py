"""A file of posts as records."""

import re
import stat
from collections.abc import Iterator
from pathlib import Path

from ufaformer.postfile import read_rows
from ufaformer_schemas import Source
from ufaformer_worker.record import Record

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|\0...ftyp|II[*+]\0|MM\0[*+]|BM....\0\0", re.DOTALL
)


def read_records(path: Path) -> Iterator[Record]:
    name, base = str(path), path.absolute().parent
    for row in read_rows(path):
        yield Record(row.data, Source(file=name, line=row.line), base=base)


def is_photo(path: Path) -> bool:
    """By content, since extensions are often wrong. A pipe is taken for posts: looking would consume it."""
    if not stat.S_ISREG(path.stat().st_mode):
        return False
    with path.open("rb") as file:
        return starts_as_image(file.read(16))


def starts_as_image(data: bytes) -> bool:
    return bool(_IMAGE_START.match(data))
