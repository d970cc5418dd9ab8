"""Read a managed folder: bundles that never change, and one small file that says which is in service.

releases.json       the stack of promotions; the last is current
bundles/<folder>/   one promoted bundle each
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from ufaformer.errors import UfaformerError

if TYPE_CHECKING:
    from obstore.store import S3Store

POINTER = "releases.json"

# Names from the pointer become paths, so none may leave its folder.
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Release(BaseModel, frozen=True):
    """One promotion."""

    folder: Name
    name: str
    fingerprint: str
    files: list[Name]
    promoted_at: datetime

    @property
    def prefix(self) -> str:
        return f"bundles/{self.folder}"

    def __str__(self) -> str:
        return f"{self.name} ({self.fingerprint})"


class History(BaseModel, frozen=True):
    """The contents of the pointer file."""

    format_version: Literal[1] = 1
    releases: list[Release] = Field(min_length=1)


_downloads: dict[str, tuple[Release, tempfile.TemporaryDirectory[str]]] = {}


def resolve(model: str) -> Path:
    """The local folder of the bundle that `model` names now. A poll that finds no change reads one small file."""
    if not is_remote(model) and not (Path(model) / POINTER).exists():
        return Path(model)
    history = read_history(model)
    if history is None:
        raise UfaformerError(f"{model} has no {POINTER}: put a bundle there with `ufaformer promote`")
    return local_copy(model, history.releases[-1])


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def read_history(location: str) -> History | None:
    """None where nothing has been promoted."""
    with storage_errors(location):
        try:
            if is_remote(location):
                return parse_history(location, bytes(bucket(location).get(POINTER).bytes()))
            return parse_history(location, (Path(location) / POINTER).read_bytes())
        except FileNotFoundError:
            return None


def parse_history(location: str, data: bytes) -> History:
    try:
        return History.model_validate_json(data)
    except ValidationError as error:
        raise UfaformerError(f"{location}/{POINTER} is damaged: {error.errors()[0]['msg']}") from None


def local_copy(location: str, release: Release) -> Path:
    """A release on this machine's disk. Only the latest download from each location is kept."""
    if not is_remote(location):
        return Path(location) / release.prefix
    if location not in _downloads or _downloads[location][0] != release:
        with storage_errors(location):
            folder = tempfile.TemporaryDirectory(prefix="ufaformer-")
            try:
                for name in release.files:
                    with (Path(folder.name) / name).open("wb") as file:
                        file.writelines(bucket(location).get(f"{release.prefix}/{name}").stream())
            except BaseException:
                folder.cleanup()
                raise
        if location in _downloads:
            _downloads[location][1].cleanup()
        _downloads[location] = release, folder
    return Path(_downloads[location][1].name)


@cache
def bucket(location: str) -> "S3Store":
    """The store behind an s3:// location, set up by the usual AWS_* variables."""
    from obstore.store import S3Store

    # Giving any client option makes obstore ignore this variable.
    plain_http = os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("1", "true", "on", "yes")
    return S3Store.from_url(
        location.rstrip("/"),
        client_options={"timeout": timedelta(minutes=10), "allow_http": plain_http},
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
    )


@contextmanager
def storage_errors(location: str) -> Iterator[None]:
    """Turn a failure of the disk or the object store into one line."""
    from obstore.exceptions import BaseError

    try:
        yield
    except (OSError, BaseError) as error:
        raise UfaformerError(f"cannot use {location}: {str(error).splitlines()[0]}") from error
