"""Why a post, or a part of one, was not scored."""

from typing import Literal

from pydantic import BaseModel

Code = Literal[
    # not_applicable and retracted
    "no_image",
    "not_a_post",
    "deleted",
    # partial
    "animation",
    "caption_truncated",
    "unsupported_language",
    # the record
    "invalid_json",
    "invalid_post",
    "record_too_large",
    "too_many_images",
    "poison_record",
    # one image
    "invalid_base64",
    "invalid_image",
    "image_too_large",
    "image_not_found",
    "image_refused",
    "image_unavailable",
]


class Reason(BaseModel, frozen=True):
    """A stable code for programs and a message for people."""

    code: Code
    message: str
    retryable: bool = False
