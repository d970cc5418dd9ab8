"""JMESPath expressions, and URL templates that are made of them."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from ufaformer.errors import InputError
from ufaformer.postfile import column_name
from ufaformer_schemas import well_formed

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_FIXED_HOST = re.compile(r"(https?|s3)://[^/?#]+[/?]")
_LONGEST_VALUE = 8192


class Expression:
    """One expression. A mistake in it raises ValueError here, rather than failing every record later."""

    def __init__(self, text: str) -> None:
        try:
            self._compiled = jmespath.compile(text)
        except JMESPathError:
            hint = 'a name with a space, a hyphen or a $ goes in double quotes, as in "image-url"'
            raise ValueError(f"{text!r} is not a JMESPath expression: {hint}") from None
        if unknown := set(_names(self._compiled.parsed, "function_expression")) - set(Functions.FUNCTION_TABLE):
            raise ValueError(f"JMESPath has no function {unknown.pop()}()")
        self._text = text
        # A file's `Text` or `Post ID` column is read, and published, as `text` or `post_id`.
        fields = _names(self._compiled.parsed, "field")
        self._respelt = {name: known for name in fields if (known := column_name(name)) != name}

    def __call__(self, record: object) -> Any:
        if self._respelt and isinstance(record, dict):
            record = {name: record.get(known) for name, known in self._respelt.items()} | record
        try:
            return self._compiled.search(record)
        except (ValueError, TypeError, OverflowError):  # their messages quote the record
            raise InputError("invalid_post", f"the record has a value of the wrong type for {self._text}") from None


class UrlTemplate:
    """A URL in which `{image}` stands for each mapped image, and `{expression}` for a value from the record."""

    def __init__(self, text: str) -> None:
        pieces = _PLACEHOLDER.split(text)
        self._literals, self._names = pieces[::2], [name.strip() for name in pieces[1::2]]
        if not _FIXED_HOST.match(self._literals[0]) or not self._names or set("{}") & set("".join(self._literals)):
            raise ValueError("a template needs a fixed host and then a placeholder, as in https://cdn.example/{image}")
        self._expressions = {name: Expression(name) for name in self._names if name != "image"}

    def __call__(self, record: object, image: object) -> str:
        url = self._literals[0]
        for name, literal in zip(self._names, self._literals[1:], strict=True):
            url += self._escape(name, image if name == "image" else self._expressions[name](record)) + literal
        return url

    def _escape(self, name: str, value: object) -> str:
        text = well_formed(str(value)) if type(value) in (str, int) else ""
        # Slashes are kept, as keys often have folders; so a value could otherwise climb out of the template's path.
        if not 0 < len(text) <= _LONGEST_VALUE or ".." in text.split("/"):
            raise InputError("invalid_post", f"the record has no usable value for {{{name}}} in the URL template")
        # What follows the bucket in an s3:// URL is the key itself, with no escapes.
        return text if self._literals[0].startswith("s3:") else quote(text, safe="/:")


def _names(node: object, kind: str) -> Iterator[str]:
    if isinstance(node, dict):
        if node["type"] == kind:
            yield node["value"]
        for child in node["children"]:
            yield from _names(child, kind)
