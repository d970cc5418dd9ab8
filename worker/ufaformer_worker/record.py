"""What goes into the pipeline, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ufaformer.errors import InputError
from ufaformer_schemas import Post, Report, Source


@dataclass(frozen=True)
class Record:
    """One input, from a topic or a file."""

    value: bytes | dict[str, Any] | InputError | None = field(repr=False)
    """JSON, parsed or not; why it could not be read; or None for a deletion."""
    source: Source
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = field(default=(), repr=False)
    base: Path | None = None
    """The folder that image paths are relative to. Without one, paths are refused."""

    @property
    def size(self) -> int:
        """Roughly the bytes that the value holds."""
        return _size(self.value)


@dataclass(frozen=True)
class Outcome:
    """The one result of a record."""

    report: Report
    post: Post | None = field(repr=False)
    headers: list[tuple[str, bytes]]
    """Trace context for the output record."""


def _size(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 32 + (len(value) if isinstance(value, str | bytes) else 0)
