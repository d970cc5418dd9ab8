"""Files of posts, labels or reports: a JSON array, JSON Lines or CSV, streamed a row at a time."""

import re
from collections.abc import Iterator
from pathlib import Path

from ufaformer.errors import UfaformerError
from ufaformer.postfile.rows import Row, load_json, parse
from ufaformer.postfile.source import Source
from ufaformer.postfile.tables import column_name, read_table
from ufaformer.postfile.values import read_lines, read_values

__all__ = ["Row", "column_name", "load_json", "parse", "read_rows"]

# An array of objects, or objects that are indented over several lines, as jq prints them.
_MULTILINE_JSON = re.compile(r"\s*(\[\s*([{\]]|\Z)|\{[ \t]*\n\s*\")")
_JSON_LINE = re.compile(r'(?m)^[ \t]*\{\s*"')
_NOT_TEXT = {
    ("\udcff\udcfe", "\udcfe\udcff"): "UTF-16 text: save it as UTF-8",
    ("PK\x03\x04", "\udcd0\udccf\x11"): "a workbook or an archive: save it as CSV (UTF-8)",
    ("\x1f\udc8b",): "compressed: unpack it first",
}


def read_rows(path: Path) -> Iterator[Row]:
    """Every row in order, with an error in place of a bad one. A file that cannot be read raises UfaformerError."""
    try:
        # Bytes that are not UTF-8 are carried along, so that they fail only the row that holds them.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            source = Source(file)
            head = source.peek()
            for starts, cause in _NOT_TEXT.items():
                if head.startswith(starts):
                    raise UfaformerError(f"{path} is {cause}")
            if _MULTILINE_JSON.match(head):
                yield from read_values(source)
            elif _is_json_lines(path, head):
                yield from read_lines(source)
            else:
                yield from read_table(source, path)
    except OSError as error:
        raise UfaformerError(f"cannot read {path}: {error.strerror}") from None


def _is_json_lines(path: Path, head: str) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return bool(_JSON_LINE.match(head.lstrip()))
    return suffix in (".jsonl", ".ndjson", ".json") or bool(_JSON_LINE.search(head))
