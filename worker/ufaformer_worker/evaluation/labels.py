"""Find the label of each post: in its own record, or in a file of labels joined by id."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import structlog
from pydantic import AliasChoices, BaseModel, Field, StrictInt, StrictStr

from ufaformer.errors import InputError, UfaformerError
from ufaformer.postfile import load_json, parse, read_rows
from ufaformer_schemas import Label, Post
from ufaformer_worker.record import Record

log = structlog.get_logger()

Problem = Literal["unlabelled", "invalid_label", "ambiguous_label"]
WARNINGS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Match:
    """A post's label. Of several records that take the same `entry`, the last with the label's own caption keeps it."""

    label: Label
    entry: int | None = None
    same_text: bool = False


class Row(BaseModel):
    """What a row of a labels file says about its post."""

    id: StrictStr | StrictInt = Field(validation_alias=AliasChoices("post_id", "id"))
    text: str | None = None


class Labels:
    """Reads the label that each record carries itself."""

    size = 0
    """The distinct labels that are waiting for a post."""

    def __init__(self) -> None:
        self.invalid_rows = 0
        self._warnings = 0

    def find(self, record: Record, post: Post) -> Match | Problem:
        try:
            label = _own_label(record)
        except InputError as error:
            self._warn(error, **record.source.model_dump(exclude_none=True))
            return "invalid_label"
        return "unlabelled" if label.verdict is None else Match(label)

    def _warn(self, error: InputError, **place: object) -> None:
        self._warnings += 1
        if self._warnings <= WARNINGS_SHOWN:
            log.warning("label left out", cause=str(error), **place)


class LabelsFile(Labels):
    """Joins by id, compared as text, because a spreadsheet does not tell 7 from "7".

    Ids need not be unique: DGM4 gives a photo's pristine and manipulated versions the same one.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._entries: dict[str, dict[int, dict[str, int]]] = defaultdict(dict)  # by id, caption and label
        self._labels: list[Label] = []
        for row in read_rows(path):
            try:
                about, label = parse(Row, row.data), parse(Label, row.data)
            except InputError as error:
                self.invalid_rows += 1
                self._warn(error, file=str(path), line=row.line)
                continue
            if label.verdict is not None:
                versions = self._entries[_key(about.id)].setdefault(_digest(about.text), {})
                if versions.setdefault(label.model_dump_json(), len(self._labels)) == len(self._labels):
                    self._labels.append(label)
        self.size = len(self._labels)
        if not self.size:
            raise UfaformerError(f"{path} has no usable label: each row needs `id`, and `manipulated` or `fake_cls`")

    def find(self, record: Record, post: Post) -> Match | Problem:
        captions = self._entries.get(_key(post.id))
        if not captions:
            return "unlabelled"
        same_text = _digest(post.text) in captions
        if not same_text and len(captions) > 1:
            return "ambiguous_label"
        versions = captions[_digest(post.text)] if same_text else next(iter(captions.values()))
        entry = next(iter(versions.values())) if len(versions) == 1 else None
        if entry is None:
            with suppress(InputError):
                entry = versions.get(_own_label(record).model_dump_json())
        return "ambiguous_label" if entry is None else Match(self._labels[entry], entry, same_text)


def _own_label(record: Record) -> Label:
    return parse(Label, load_json(record.value) if isinstance(record.value, bytes) else record.value)


def _key(post_id: str | int) -> str:
    """pandas writes 7 as 7.0 once a column has a gap."""
    return re.sub(r"^(\d{1,15})\.0$", r"\1", str(post_id).strip())


def _digest(text: str | None) -> int:
    return hash(" ".join((text or "").split()))
