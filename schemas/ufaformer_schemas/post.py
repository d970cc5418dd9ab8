"""A post, as it arrives on a topic or in a file."""

from pydantic import BaseModel, StrictInt, StrictStr


class InlineImage(BaseModel, frozen=True):
    """Image bytes carried in the post itself."""

    base64: str


class Post(BaseModel, frozen=True):
    """A caption with its images. Fields that are not named here are ignored."""

    id: StrictStr | StrictInt
    text: str | None = None
    image: str | InlineImage | None = None
    images: list[str | InlineImage] | None = None
    language: str | None = None
