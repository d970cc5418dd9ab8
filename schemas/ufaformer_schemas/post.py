"""A post, as it arrives on a topic or in a file."""

import re
from typing import Self

from pydantic import BaseModel, Field, StrictInt, StrictStr, field_validator, model_validator

_SURROGATE = re.compile("[\ud800-\udfff]")
# As databases and spreadsheets export them, with their ways of writing no value.
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "", "null", "none", "nan", "\\n"), False)


def read_flag(value: object) -> bool | None:
    """A yes or a no, or None if the value is not clearly either."""
    return _FLAGS.get(str(value).strip().lower()) if isinstance(value, str | int | float | None) else None


def well_formed(text: str) -> str:
    """Replace each half of an emoji with U+FFFD, which can be encoded and moves no offset."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class InlineImage(BaseModel, frozen=True):
    """Image bytes carried in the post itself."""

    base64: str = Field(repr=False, description="Standard or URL-safe; padding and line breaks are optional")


class Post(BaseModel, frozen=True):
    """A caption with its images. Fields that are not named here are ignored."""

    id: StrictStr | StrictInt = Field(description="Names the post in its report; need not be unique")
    text: str | None = Field(None, description="The caption")
    image: str | InlineImage | None = Field(None, description="A URL, a data: URI or, in files only, a path")
    images: list[str | InlineImage] | None = Field(None, description="Several images, in place of `image`")
    language: str | None = Field(None, description="The caption's BCP 47 tag, such as en-US, or several with commas")
    deleted: bool = Field(False, description="True retracts the post")

    @property
    def image_refs(self) -> list[str | InlineImage]:
        """The post's images, whichever field holds them."""
        return [self.image] if self.image else list(self.images or ())

    @field_validator("id", mode="before")
    @classmethod
    def _usable_id(cls, value: object) -> object:
        if isinstance(value, str) and value.strip():
            return well_formed(value)
        if type(value) is int:
            return value
        raise ValueError("must be an integer or a string that is not blank")

    @field_validator("text", "language", mode="before")
    @classmethod
    def _encodable(cls, value: object) -> object:
        return well_formed(value) if isinstance(value, str) else value

    @field_validator("deleted", mode="before")
    @classmethod
    def _clear_flag(cls, value: object) -> bool:
        if (flag := read_flag(value)) is None:
            raise ValueError("must be true or false, yes or no, 1 or 0, or empty")
        return flag

    @model_validator(mode="after")
    def _one_image_field(self) -> Self:
        if self.image and self.images:
            raise ValueError("give either image or images, not both")
        return self
