"""Where a record keeps its id, caption and images."""

from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic import AfterValidator, BaseModel

from ufaformer_worker.mapping.expressions import Expression, UrlTemplate


def _expression(text: str) -> str:
    Expression(text)
    return text


def _template(text: str) -> str:
    UrlTemplate(text)
    return text


JmesPath = Annotated[str, AfterValidator(_expression)]


@Parameter(name="*", group="Mapping")
class MappingSettings(BaseModel, frozen=True, extra="forbid"):
    preset: Literal["bluesky", "mastodon"] | None = None
    """Read Bluesky Jetstream events, or Mastodon statuses and stream events. The other settings override it."""
    id_field: JmesPath | None = None
    """A JMESPath expression for the post's id, such as `post.uid`."""
    text_field: JmesPath | None = None
    """An expression for the caption."""
    image_field: JmesPath | None = None
    """An expression for an image or a list of them, such as `media[].url`."""
    language_field: JmesPath | None = None
    """An expression for the caption's language tag or tags."""
    deleted_field: JmesPath | None = None
    """An expression that is true when the record deletes its post, such as `op == 'delete'`."""
    post_filter: JmesPath | None = None
    """An expression that is true for the records that are posts. The rest are `not_applicable`."""
    url_template: Annotated[str, AfterValidator(_template)] | None = None
    """Makes a URL of each image value: `https://cdn.example/{author.id}/{image}.jpg`."""
    text_is_html: bool = False
    """Score the text that the caption's HTML shows."""
    pass_field: dict[str, JmesPath] = {}
    """Copy a value into the report's `fields`: `--pass-field.author user.id`."""
