"""JSON files: one record a line, or records that span lines, in an array or one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ufaformer.errors import InputError
from ufaformer.postfile.rows import Row, as_record, check_encoding, check_size, json_error, load_json
from ufaformer.postfile.source import Source

_DECODER = json.JSONDecoder(strict=False)
# Files that were joined with cat keep their byte order marks.
_TOKEN = re.compile(r"[^\s,\ufeff]")
_INDENT = re.compile(r"\n([ \t]*)\Z")
_LONGEST_LITERAL = len("-Infinity")


def read_lines(source: Source) -> Iterator[Row]:
    """JSON Lines."""
    while True:
        number = source.line
        if not (line := source.take_line()):
            return
        if line := line.removeprefix("\ufeff").strip():
            try:
                check_encoding(line)
                yield Row(number, load_json(line.removesuffix(",")))
            except InputError as error:
                yield Row(number, error)


def read_values(source: Source) -> Iterator[Row]:
    """The records of a JSON array, or a series of indented objects."""
    in_array = False
    while token := source.skip_to(_TOKEN):
        if token[0] == ("]" if in_array else "["):
            in_array = not in_array
            source.advance(source.at + 1)
            continue
        number = source.line
        indent = _INDENT.search(source.text, max(0, source.at - 80), source.at)
        try:
            value, text = _take_value(source)
        except InputError as error:
            # Brackets cannot be trusted now. The next record is the next object that is indented as this one was.
            margin = indent[1] if indent else "[ \t]{0,2}"
            if not source.skip_to(re.compile(rf"\n{margin}\{{")):
                yield Row(number, InputError(error.reason.code, f"{error}; nothing after it could be read"))
                return
            yield Row(number, error)
            continue
        try:
            check_size(text)
            check_encoding(text)
            yield Row(number, as_record(value))
        except InputError as error:
            yield Row(number, error)
    if in_array:
        yield Row(source.line, InputError("invalid_json", "the JSON array is not closed: the file may be cut short"))


def _take_value(source: Source) -> tuple[Any, str]:
    while True:
        try:
            value, end = _DECODER.raw_decode(source.text, source.at)
        except json.JSONDecodeError as error:
            if error.msg.startswith("Unterminated") or error.pos >= len(source.text) - _LONGEST_LITERAL:
                check_size(source.text[source.at :])
                if source.read_more():
                    continue
            raise json_error(error) from None
        except (ValueError, RecursionError) as error:
            raise json_error(error) from None
        return value, source.advance(end)
