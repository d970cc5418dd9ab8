"""CSV and TSV files, as spreadsheets export them and people type them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import multimode
from typing import Any, NamedTuple

from ufaformer.errors import InputError, UfaformerError
from ufaformer.limits import MAX_RECORD_BYTES
from ufaformer.postfile.rows import Row, check_encoding, check_length
from ufaformer.postfile.source import Source
from ufaformer_schemas import Label, Post

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_KNOWN = {*Post.model_fields, *Label.model_fields, "post_id"}
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d\d")
_QUOTED_ITEM = re.compile(r""""([^"]*)"|'([^']*)'""")
# Commas and semicolons occur inside URLs too, so they only count next to a space, an extension or a scheme.
_BETWEEN_IMAGES = re.compile(
    r"[\n|]|[,;]\s|[,;\s](?=(?:https?|s3)://|data:)|"
    r"(?:(?<=\.(?:jpg|png|gif))|(?<=\.(?:jpeg|webp|avif|heic)))[,;\s]",
    re.IGNORECASE,
)


class _Line(NamedTuple):
    """A line that may be the header, split at one delimiter."""

    number: int
    delimiter: str
    names: list[str]

    @property
    def known(self) -> int:
        return len(_KNOWN.intersection(self.names))

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))

    @property
    def width(self) -> int:
        return max((column for column, name in enumerate(self.names, 1) if name), default=0)

    @property
    def is_surely_header(self) -> bool:
        has_id = not {"id", "post_id"}.isdisjoint(self.names)
        return self.known > 1 and (self.known == self.width or (has_id and 2 * self.known > self.width))


def read_table(source: Source, path: Path) -> Iterator[Row]:
    """The rows under the header, without their empty cells."""
    if not source.peek().strip():
        return
    csv.field_size_limit(MAX_RECORD_BYTES)  # the default is smaller than an inline image
    delimiter, names = _take_header(source, path)
    while True:
        number = source.line
        try:
            if (cells := _take_cells(source, delimiter)) is None:
                return
            repeats_header = cells and column_name(cells[0]) == names[0] and list(map(column_name, cells)) == names
            if any(map(str.strip, cells)) and not repeats_header:
                yield Row(number, _record(names, cells))
        except InputError as error:
            yield Row(number, error)


def _take_header(source: Source, path: Path) -> tuple[str, list[str]]:
    header = _find_header(source.peek().split("\n")[:_HEADER_WITHIN_LINES])
    if header is None or "\0" in "".join(header.names):
        raise UfaformerError(f"{path} is not JSON, JSON Lines, or UTF-8 CSV with a header such as id,text,image")
    number, delimiter, names = header
    if repeated := sorted(name for name in _KNOWN if names.count(name) > 1):
        raise UfaformerError(f"{path}, line {number + 1}: more than one column is named {repeated[0]}")
    for _ in range(number + 1):
        source.take_line()
    return delimiter, names


def _find_header(texts: list[str]) -> _Line | None:
    """A title or Excel's "sep=;" may come first, and a cell of data may happen to be a name that we know."""
    lines = [
        _Line(number, delimiter, [column_name(cell) for cell in next(csv.reader([text], delimiter=delimiter), [])])
        for number, text in enumerate(texts)
        for delimiter in _DELIMITERS
    ]
    likeliest = max(lines, key=lambda line: line.known)
    if likeliest.is_surely_header:
        return likeliest
    # Otherwise it is the first line that is as wide as the table, which a title is not, even when it is padded.
    wide = [line for line in lines if line.filled > 1]
    splits = Counter(line.delimiter for line in wide)
    delimiter = max(_DELIMITERS, key=lambda each: (splits[each], each == likeliest.delimiter))
    table = [line for line in wide if line.delimiter == delimiter]
    cells = min(multimode(len(line.names) for line in table), default=0)
    width = min(multimode(line.width for line in table), default=0)
    full = (line for line in table if len(line.names) >= cells and width <= line.width < 2 * line.filled)
    first = next(full, None)
    if not likeliest.known:
        return first or next(iter(table), None)
    return first if first and first.number < likeliest.number and len(table) > 1 else likeliest


def column_name(cell: str) -> str:
    """A name that we know in its one spelling, and any other as it is."""
    cell = cell.strip().strip('"\ufeff')
    plain = re.sub(r"[\s-]+", "_", cell.lower())
    return plain if plain in _KNOWN else cell


def _take_cells(source: Source, delimiter: str) -> list[str] | None:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        length = 0
        while line := source.take_line():
            taken.append(line)
            check_length(length := length + len(line))
            yield line

    try:
        return next(csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True), None)
    except (csv.Error, InputError) as error:
        # A stray quote swallows the rows after it, and those deserve their own reading.
        source.put_back("".join(taken[1:]))
        if isinstance(error, InputError):
            raise
        raise InputError("invalid_post", "a quote in the row is not closed, or is not doubled inside a cell") from None


def _record(names: list[str], cells: list[str]) -> dict[str, Any]:
    # Spreadsheets may leave off a row's last cells if they are empty, so a short row is not an error in itself.
    if len(cells) == 1 < len(names):
        raise InputError("invalid_post", "the row lacks the separator that the header uses")
    if any(map(str.strip, cells[len(names) :])):
        message = f"the row has {len(cells)} cells but the header has {len(names)}: quote cells that hold the separator"
        raise InputError("invalid_post", message)
    for cell in cells:
        check_encoding(cell)
    return {name: _value(name, cell) for name, cell in zip(names, cells, strict=False) if name and cell.strip()}


def _value(name: str, cell: str) -> object:
    if name == "text":
        return cell
    cell = cell.strip()
    if name in ("id", "post_id") and _ROUNDED_ID.fullmatch(cell):
        raise InputError("invalid_post", "a spreadsheet has rounded the id (as in 1.2E+17): format the column as text")
    if name in ("fake_image_box", "fake_text_pos"):
        return re.findall(r"[^\s,;|\[\]()]+", cell)
    if name == "images":
        if cell.startswith("[") and (quoted := _QUOTED_ITEM.findall(cell)):
            return [double or single for double, single in quoted]
        return [item.strip() for item in _BETWEEN_IMAGES.split(cell.strip("[]")) if item.strip()]
    return cell
