"""The bytes of an image that needs no network: inline in the post, or in a local file."""

import re
import stat
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes, urlsplit
from urllib.request import url2pathname

import pybase64

from ufaformer.errors import InputError
from ufaformer.limits import MAX_IMAGE_BYTES, MIB
from ufaformer_schemas import InlineImage, well_formed

UNUSABLE = "unusable://"
"""Keeps the place of an entry in `images` that is no reference."""

# Two letters at least, so that C:\photos is a path.
_SCHEME = re.compile(r"\s*(?:(data|file):|([a-z][a-z0-9+.-]{1,31})://)", re.IGNORECASE)
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")
_LONGEST_PATH = 1024
_LONGEST_PATH_SHOWN = 200
_MOST_ESCAPES = 1_000_000


def scheme_of(ref: str | InlineImage) -> str:
    """A reference's URL scheme in lower case: "data" for any inline image, and "file" for any path."""
    if isinstance(ref, InlineImage):
        return "data"
    match = _SCHEME.match(ref)
    return (match[1] or match[2]).lower() if match else "file"


def read_local(ref: str | InlineImage, base: Path | None) -> bytes:
    """Read base64, a data: URI or a path. `base` is the folder of the posts file; without one, paths are refused."""
    if not ref:
        raise InputError("image_unavailable", "the post gives no URL for this image yet", retryable=True)
    if ref == UNUSABLE:
        raise InputError("image_refused", "this entry of the post's images gives no URL, path or base64")
    scheme = scheme_of(ref)
    if isinstance(ref, InlineImage):
        data = _from_data_uri(ref.base64) if scheme_of(ref.base64) == "data" else _from_base64(ref.base64)
    elif scheme == "data":
        data = _from_data_uri(ref)
    elif scheme != "file":
        raise InputError("image_refused", f"{scheme} URLs cannot be read here")
    elif base is None:
        raise InputError(
            "image_refused",
            'an image on a topic must be an https, http or s3 URL, a data: URI or {"base64": ...}, not a path',
        )
    else:
        data = _from_file(ref, base)
    check_image_bytes(len(data))
    return data


def check_image_bytes(count: int) -> None:
    """Refuse an image of this many bytes if it is over the limit."""
    if count > MAX_IMAGE_BYTES:
        raise InputError("image_too_large", f"the image is over the limit of {MAX_IMAGE_BYTES // MIB} MiB")


def _from_data_uri(uri: str) -> bytes:
    header, comma, body = uri.partition(",")
    if not comma:
        raise InputError("invalid_base64", "the data: URI has no comma before its content")
    # Python spends dozens of bytes on each escape, and real images are not sent this way.
    if "%" in body and body.count("%") > _MOST_ESCAPES:
        raise InputError("image_too_large", f"the data: URI has over {_MOST_ESCAPES:,} % escapes: use plain base64")
    if header.rstrip().lower().endswith(";base64"):
        return _from_base64(unquote(body))
    return unquote_to_bytes(well_formed(body))


def _from_base64(text: str) -> bytes:
    # Validation stays on throughout: without it, decoders drop the characters that they do not know.
    try:
        try:
            return pybase64.b64decode(text, validate=True)
        except ValueError:
            bare = text.encode("ascii").translate(_TO_STANDARD_BASE64, b" \t\r\n").rstrip(b"=")
            return pybase64.b64decode(bare + b"=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise InputError("invalid_base64", "the inline image is not valid base64") from None


def _from_file(ref: str, base: Path) -> bytes:
    if len(ref) > _LONGEST_PATH:  # most likely an image's own base64, which must stay out of messages
        raise InputError("image_not_found", 'the image is too long for a path; inline bytes go in {"base64": ...}')
    shown = well_formed(ref.partition("?")[0])[-_LONGEST_PATH_SHOWN:]  # a URL that lacks its scheme may be signed
    try:
        path = find_file(ref, base)
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("image_not_found", f"cannot read {shown}: not a file")
        check_image_bytes(status.st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError("image_not_found", f"cannot read {shown}: {error.strerror}") from None
    except ValueError:
        raise InputError("image_not_found", "the image's path is not a valid path") from None


def find_file(ref: str, base: Path) -> Path:
    """Where a path or file: URL points, from the folder of the posts file. The file may not exist."""
    if _SCHEME.match(ref):
        return base / url2pathname(urlsplit(ref.strip()).path)
    if (base / ref).exists():
        return base / ref
    path = Path(ref.strip().replace("\\", "/"))  # as written on Windows
    # DGM4/metadata/*.json names its images from the folder that holds DGM4/.
    if path.parts[:1] == ("DGM4",) and base.resolve().name == "metadata":
        return base.resolve().parent.joinpath(*path.parts[1:])
    return base / path
