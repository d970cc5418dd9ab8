"""What the model found in a post, and the report that carries it."""

from typing import Literal

from pydantic import BaseModel, Field, JsonValue

from ufaformer_schemas.reasons import Reason

Status = Literal["scored", "partial", "not_applicable", "failed", "retracted"]


class Face(BaseModel, frozen=True):
    """A suspected face."""

    box: tuple[int, int, int, int] = Field(description="x1, y1, x2, y2 in pixels of the upright original")
    score: float


class ImageFinding(BaseModel, frozen=True):
    """One image of a post."""

    index: int
    status: Literal["scored", "partial", "failed"]
    reason: Reason | None = None
    score: float | None = Field(None, description="The score of this image with the caption")
    width: int | None = None
    height: int | None = None
    sha256: str | None = None
    faces: list[Face] | None = Field(None, description="Best first; null when faces were not checked")


class Word(BaseModel, frozen=True):
    """A suspected word. `start` and `end` count code points in the text as posted."""

    text: str
    start: int
    end: int
    start_utf8: int
    end_utf8: int
    start_utf16: int
    end_utf16: int
    score: float


class TypeScores(BaseModel, frozen=True):
    """A score for each type of manipulation; null when that type was not checked."""

    face_swap: float | None = None
    face_attribute: float | None = None
    text_swap: float | None = None
    text_attribute: float | None = None


class Finding(BaseModel, frozen=True):
    """The result for one post. Whatever was not checked is null."""

    status: Status
    reason: Reason | None = None
    score: float | None = None
    flagged: bool | None = None
    threshold: float | None = None
    types: TypeScores = TypeScores()
    images: list[ImageFinding] = []
    words: list[Word] | None = Field(None, description="In reading order; null when words were not checked")
    text_read: tuple[int, int] | None = Field(None, description="The range of code points that the model read")


class ModelId(BaseModel, frozen=True):
    """The bundle that made a report."""

    name: str
    fingerprint: str


class Source(BaseModel, frozen=True):
    """Where a record came from: a place in a topic, or a line of a file."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    file: str | None = None
    line: int | None = None


class Report(Finding, frozen=True):
    """A finding with its identity and origin."""

    schema_version: Literal[1] = 1
    report_id: str = Field(description="The same whenever the same bundle scores the same record")
    post_id: str | int | None
    model: ModelId
    cached: bool = False
    replay: bool = False
    source: Source
    fields: dict[str, JsonValue] = Field({}, description="Fields passed through from the record")
