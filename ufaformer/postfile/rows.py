"""One record: from JSON within the limits, to a validated model. No error quotes its content."""

import json
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ufaformer.errors import InputError
from ufaformer.limits import MAX_JSON_DEPTH, MAX_JSON_VALUES, MAX_RECORD_BYTES, MIB

M = TypeVar("M", bound=BaseModel)

_PROBLEMS_SHOWN = 3


@dataclass(frozen=True)
class Row:
    """A record of a file, or why it could not be read, with the line on which it starts."""

    line: int
    data: dict[str, Any] | InputError


def parse(model: type[M], data: object) -> M:
    """Validate a row's data as a Post, Label or Report. Raises InputError, including the row's own."""
    if isinstance(data, InputError):
        raise data
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors(include_url=False, include_input=False):
            field = str(problem["loc"][0]) if problem["loc"] else ""
            message = problem["msg"].removeprefix("Value error, ")
            problems.setdefault(field, f"{field}: {message}" if field else message)
        summary = "; ".join(list(problems.values())[:_PROBLEMS_SHOWN])
        raise InputError("invalid_post", f"not a valid {model.__name__.lower()}: {summary}") from None


def load_json(document: bytes | str) -> dict[str, Any]:
    """Parse one JSON object. Raises InputError."""
    check_length(len(document))
    try:
        text = document if isinstance(document, str) else document.decode("utf-8-sig")
        check_size(text)
        # Faster parsers refuse half an emoji, which real posts contain.
        return as_record(json.loads(text, strict=False))
    except (ValueError, RecursionError) as error:
        raise json_error(error) from None


def check_length(length: int) -> None:
    if length > MAX_RECORD_BYTES:
        raise InputError("record_too_large", f"the record is over the limit of {MAX_RECORD_BYTES // MIB} MiB")


def check_size(text: str) -> None:
    """Refuse JSON that would cost too much to parse: tiny values take twenty times their size in memory."""
    check_length(len(text))
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        raise InputError("record_too_large", f"the record is over the limit of {MAX_JSON_VALUES:,} JSON values")


def check_encoding(text: str) -> None:
    """Refuse text from a file if some of its bytes were not UTF-8."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("invalid_post", "the row is not UTF-8 text: save the file as UTF-8") from None


def as_record(value: object) -> dict[str, Any]:
    """Check that parsed JSON is an object within the depth limit."""
    if not isinstance(value, dict):
        raise InputError("invalid_post", "the record must be a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_JSON_DEPTH):
        children = (child for parent in level for child in (parent.values() if type(parent) is dict else parent))
        level = [child for child in children if type(child) in (dict, list)]
        if not level:
            return value
    raise json_error(RecursionError())


def json_error(error: ValueError | RecursionError) -> InputError:
    """Say what the JSON parser objected to."""
    if isinstance(error, RecursionError):
        return InputError("record_too_large", f"the record is nested over the limit of {MAX_JSON_DEPTH} levels")
    if isinstance(error, json.JSONDecodeError):
        return InputError("invalid_json", f"not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}")
    if isinstance(error, UnicodeDecodeError):
        return InputError("invalid_json", "not valid JSON: the record is not UTF-8 text")
    return InputError("invalid_json", "not valid JSON: a number has too many digits")
