"""Applies the mapping to one record."""

import json
from dataclasses import dataclass, field
from typing import Any

from ufaformer.errors import InputError
from ufaformer.limits import MAX_ID_CHARS, MAX_IMAGES, MAX_PASSED_CHARS
from ufaformer.postfile import load_json, parse
from ufaformer.references import UNUSABLE
from ufaformer_schemas import Post, Reason, Status, read_flag, well_formed
from ufaformer_worker.mapping.expressions import Expression, UrlTemplate
from ufaformer_worker.mapping.markup import visible_text
from ufaformer_worker.mapping.presets import PRESETS, Json
from ufaformer_worker.mapping.settings import MappingSettings

_DELETED = Reason(code="deleted", message="the post was deleted")
_NO_IMAGE = Reason(code="no_image", message="the post has no image")
_NOT_A_POST = Reason(code="not_a_post", message="the record is not a post")


@dataclass(frozen=True)
class Mapped:
    """A post to score or, when `post` is None, the status and reason to report in its place."""

    post_id: str | int | None
    post: Post | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    status: Status | None = None
    reason: Reason | None = None


class Mapper:
    """Thread safe."""

    def __init__(self, settings: MappingSettings) -> None:
        preset = PRESETS[settings.preset]
        overrides = {
            "id": settings.id_field,
            "text": settings.text_field,
            "images": settings.image_field,
            "language": settings.language_field,
            "deleted": settings.deleted_field,
        }
        template = settings.url_template or preset.url_template
        self._read = preset.read
        self._overrides = {name: Expression(text) for name, text in overrides.items() if text}
        self._filter = Expression(settings.post_filter) if settings.post_filter else None
        self._passed = {name: Expression(text) for name, text in settings.pass_field.items()}
        self._template = UrlTemplate(template) if template else None
        self._html = settings.text_is_html or preset.text_is_html

    def map(self, value: bytes | Json | InputError | None, key: bytes | None = None) -> Mapped:
        """Never raises on bad input: that gives the status `failed`, with the post's id if it could be read."""
        if value is None:  # a tombstone
            post_id = _usable_id(key.decode(errors="replace") if key else None)
            if post_id is None:
                return Mapped(None, status="not_applicable", reason=_NOT_A_POST)
            return Mapped(post_id, status="retracted", reason=_DELETED)
        if isinstance(value, InputError):
            return Mapped(None, status="failed", reason=value.reason)
        post_id, fields = None, {}
        try:
            record = dict(value) if isinstance(value, dict) else load_json(value)
            found = self._read(record)
            if found is None or (self._filter and not _is_true(self._filter(record))):
                return Mapped(None, status="not_applicable", reason=_NOT_A_POST)
            found |= {name: expression(record) for name, expression in self._overrides.items()}
            post_id = _usable_id(found.get("id"))
            fields = self._pass_through(record)
            if post_id is None:
                wanted = f"an integer, or a string of 1 to {MAX_ID_CHARS:,} characters"
                raise InputError("invalid_post", f"the post has no id that is {wanted}; --id-field says where it is")
            if self._deletes(post_id, found.pop("deleted", None)):
                return Mapped(post_id, None, fields, "retracted", _DELETED)
            post = self._post(found, record)
        except InputError as error:
            return Mapped(post_id, None, fields, "failed", error.reason)
        if not post.image_refs:
            return Mapped(post_id, None, fields, "not_applicable", _NO_IMAGE)
        return Mapped(post_id, post, fields)

    def _deletes(self, post_id: str | int, value: object) -> bool:
        if "deleted" in self._overrides and not isinstance(value, str):
            return bool(value)  # an expression may pick out an object that only deletions have
        return value is not None and parse(Post, {"id": post_id, "deleted": value}).deleted

    def _post(self, found: Json, record: Json) -> Post:
        if "images" in self._overrides:
            found.pop("image", None)
        if self._template and found.get("image") not in (None, ""):
            found["image"] = self._template(record, found["image"])
        images = found.pop("images", None)
        if images not in (None, ""):
            images = images if isinstance(images, list) else [images]
            if len(images) > MAX_IMAGES:
                raise InputError("too_many_images", f"the post has {len(images)} images; the limit is {MAX_IMAGES}")
            found["images"] = self._references(record, images)
        if isinstance(tags := found.get("language"), list):
            found["language"] = ",".join(map(str, tags))
        if self._html and isinstance(found.get("text"), str):
            found["text"] = visible_text(found["text"])
        return parse(Post, found)

    def _references(self, record: Json, images: list[object]) -> list[object]:
        """An empty or bad entry keeps its place, and fails alone. If all are bad, the post fails with the cause."""
        references: list[object] = []
        errors = []
        for image in images:
            try:
                references.append("" if image in (None, "") else self._reference(record, image))
            except InputError as error:
                references.append(UNUSABLE)
                errors.append(error)
        if errors and len(errors) == len(images):
            raise errors[0]
        return references

    def _reference(self, record: Json, image: object) -> object:
        if self._template:
            return self._template(record, image)
        if not isinstance(image.get("base64") if isinstance(image, dict) else image, str):
            raise InputError("invalid_post", 'an image must be a URL, a path or {"base64": ...}')
        return image

    def _pass_through(self, record: Json) -> Json:
        if not self._passed:
            return {}
        text = json.dumps({name: expression(record) for name, expression in self._passed.items()}, ensure_ascii=False)
        if len(text) > MAX_PASSED_CHARS:
            limit = f"{MAX_PASSED_CHARS:,} characters"
            raise InputError("record_too_large", f"the fields to pass through are over the limit of {limit}")
        # A report must be valid JSON, which has no NaN and no half of an emoji.
        fields: Json = json.loads(well_formed(text), parse_constant=lambda _: None)
        return fields


def _usable_id(value: object) -> str | int | None:
    if isinstance(value, str) and len(value) <= MAX_ID_CHARS and value.strip():
        return well_formed(value)
    return value if type(value) is int else None


def _is_true(value: object) -> bool:
    # Every cell of a CSV file is a string.
    return bool(value) and read_flag(value) is not False
