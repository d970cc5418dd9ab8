"""What is known about a post: DGM4's labels, a reviewer's verdict, or part of either."""

import re
from typing import Literal, Self

from pydantic import (
    BaseModel,
    Field,
    FiniteFloat,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    field_validator,
    model_validator,
)

Kind = Literal["face_swap", "face_attribute", "text_swap", "text_attribute"]
FACE_KINDS: tuple[Kind, ...] = ("face_swap", "face_attribute")
TEXT_KINDS: tuple[Kind, ...] = ("text_swap", "text_attribute")
KINDS = FACE_KINDS + TEXT_KINDS

Box = tuple[float, float, float, float]


class Label(BaseModel, frozen=True):
    """The label fields of a post. Each property is None where the label does not say."""

    manipulated: bool | None = Field(None, description="A reviewer's verdict")
    fake_cls: str | None = Field(None, description=f"orig, or any of {', '.join(KINDS)} joined by &")
    fake_image_box: list[FiniteFloat] | None = Field(None, description="Empty, or x1, y1, x2, y2 in pixels")
    fake_text_pos: list[NonNegativeInt] | None = Field(None, description="Indices of whitespace-separated words")

    @property
    def verdict(self) -> bool | None:
        if self.fake_cls is not None:
            return self.fake_cls != "orig"
        return True if self.fake_image_box or self.fake_text_pos else self.manipulated

    @property
    def kinds(self) -> frozenset[Kind] | None:
        if self.fake_cls is not None:
            return frozenset(kind for kind in KINDS if kind in self.fake_cls.split("&"))
        return frozenset() if self.manipulated is False else None

    @property
    def boxes(self) -> tuple[Box, ...] | None:
        """The manipulated faces, as x1, y1, x2, y2 in pixels of the upright image."""
        if self.fake_image_box:
            x1, y1, x2, y2 = self.fake_image_box
            return ((x1, y1, x2, y2),)
        return () if self._rules_out(FACE_KINDS) else None

    @property
    def words(self) -> frozenset[int] | None:
        """The manipulated words, as indices into `text.split()`."""
        if self.fake_text_pos:
            return frozenset(self.fake_text_pos)
        return frozenset() if self._rules_out(TEXT_KINDS) else None

    def _rules_out(self, kinds: tuple[Kind, ...]) -> bool:
        return self.kinds is not None and self.kinds.isdisjoint(kinds)

    @field_validator("manipulated", mode="before")
    @classmethod
    def _as_typed(cls, value: object) -> object:
        return (value.strip() or None) if isinstance(value, str) else value

    @field_validator("fake_cls")
    @classmethod
    def _known_class(cls, value: str | None) -> str | None:
        if value is None or not value.strip():
            return None
        names = {re.sub(r"[\s-]+", "_", name.strip()) for name in value.lower().split("&")}
        if names == {"orig"}:
            return "orig"
        if not names.issubset(KINDS):
            raise ValueError(f"must be orig, or any of {', '.join(KINDS)} joined by &")
        return "&".join(kind for kind in KINDS if kind in names)

    @field_validator("fake_image_box")
    @classmethod
    def _corners(cls, box: list[float] | None) -> list[float] | None:
        if box and not (len(box) == 4 and box[0] < box[2] and box[1] < box[3]):
            raise ValueError("must be empty, or x1, y1, x2, y2 with x1 < x2 and y1 < y2")
        return box

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.fake_cls is not None and self.manipulated not in (None, self.verdict):
            raise ValueError(f"manipulated contradicts fake_cls {self.fake_cls}")
        if self.fake_image_box and self._rules_out(FACE_KINDS):
            raise ValueError("fake_image_box marks a face, but the label says that no face was manipulated")
        if self.fake_text_pos and self._rules_out(TEXT_KINDS):
            raise ValueError("fake_text_pos marks words, but the label says that the text was not manipulated")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _words_are_in_the_caption(cls, data: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        label = validate(data)
        text = data.get("text") if isinstance(data, dict) else None
        if label.fake_text_pos and isinstance(text, str) and max(label.fake_text_pos) >= len(text.split()):
            raise ValueError("fake_text_pos points past the last word of text; it counts from 0")
        return label
