"""What is known about a post: DGM4's labels, a reviewer's verdict, or part of either."""

from typing import Literal

from pydantic import BaseModel

Kind = Literal["face_swap", "face_attribute", "text_swap", "text_attribute"]
FACE_KINDS: tuple[Kind, ...] = ("face_swap", "face_attribute")
TEXT_KINDS: tuple[Kind, ...] = ("text_swap", "text_attribute")
KINDS = FACE_KINDS + TEXT_KINDS

Box = tuple[float, float, float, float]


class Label(BaseModel, frozen=True):
    """The label fields of a post. Each property is None where the label does not say."""

    manipulated: bool | None = None
    fake_cls: str | None = None
    fake_image_box: list[float] | None = None
    fake_text_pos: list[int] | None = None

    @property
    def verdict(self) -> bool | None:
        return self.manipulated if self.fake_cls is None else self.fake_cls != "orig"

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
