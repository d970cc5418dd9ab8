"""Change which bundle a managed folder serves. `ufaformer.releases` is the reading side."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, PreconditionError

from ufaformer import releases
from ufaformer.bundle import MANIFEST, Bundle
from ufaformer.errors import UfaformerError
from ufaformer.releases import POINTER, History, Release


def promote(bundle: Bundle, location: str) -> tuple[Release, Release | None]:
    """Copy a bundle in, check the copy, and only then switch. Returns the release in service and the one before."""
    _check_place(location)
    now = datetime.now(UTC)
    release = Release(
        folder=f"{now:%Y%m%dT%H%M%S}-{bundle.id.fingerprint}-{uuid.uuid4().hex[:4]}",
        name=bundle.id.name,
        fingerprint=bundle.id.fingerprint,
        files=[name for name in (*bundle.manifest.files, MANIFEST) if (bundle.path / name).exists()],
        promoted_at=now,
    )
    with _editing(location) as stack:
        before = stack[-1] if stack else None
        if before and _holds(location, before, bundle):
            return before, before  # a repeated deployment must not use up a step of rollback
        for name in release.files:
            _copy(bundle.path / name, location, f"{release.prefix}/{name}")
        if Bundle.open(releases.local_copy(location, release)).manifest != bundle.manifest:
            raise UfaformerError(f"{bundle.path} changed while it was being copied")
        if before and before.fingerprint == release.fingerprint and not _opens(location, before):
            stack.pop()  # this promotion repairs it
        stack.append(release)
    return release, before


def rollback(location: str) -> tuple[Release, Release]:
    """Go back one promotion. Returns the release in service and the one withdrawn."""
    if releases.read_history(location) is None:
        raise UfaformerError(f"{location} is not a folder that `promote` manages")
    with _editing(location) as stack:
        if len(stack) < 2:
            raise UfaformerError(f"nothing to roll back to: {stack[-1].name} is the earliest bundle in {location}")
        Bundle.open(releases.local_copy(location, stack[-2]))
        withdrawn = stack.pop()
    return stack[-1], withdrawn


def _check_place(location: str) -> None:
    if "://" in location and not releases.is_remote(location):
        raise UfaformerError("a managed folder is a path or an s3:// URL")
    if (Path(location) / MANIFEST).exists():
        raise UfaformerError(f"{location} is a bundle; promote to a folder of its own, and serve that")


def _opens(location: str, release: Release) -> Bundle | None:
    try:
        return Bundle.open(releases.local_copy(location, release))
    except UfaformerError:
        return None


def _holds(location: str, release: Release, bundle: Bundle) -> bool:
    held = _opens(location, release) if release.fingerprint == bundle.id.fingerprint else None
    return held is not None and held.manifest == bundle.manifest


@contextmanager
def _editing(location: str) -> Iterator[list[Release]]:
    """The stack of releases, written back in one atomic step unless the block raises. No concurrent change is lost."""
    with releases.storage_errors(location):
        yield from _edit_bucket(location) if releases.is_remote(location) else _edit_folder(Path(location))


def _edit_folder(folder: Path) -> Iterator[list[Release]]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        history = releases.read_history(str(folder))
        yield (stack := list(history.releases) if history else [])
        with (folder / ".next").open("wb") as file:
            file.write(_serialised(stack))
            file.flush()
            os.fsync(file.fileno())
        (folder / ".next").replace(folder / POINTER)


def _edit_bucket(location: str) -> Iterator[list[Release]]:
    store, stack, version = releases.bucket(location), [], None
    try:
        found = store.get(POINTER)
        version = found.meta["e_tag"]
        stack = releases.parse_history(location, bytes(found.bytes())).releases
    except FileNotFoundError:
        pass
    yield stack
    try:
        store.put(POINTER, _serialised(stack), mode={"e_tag": version} if version else "create")
    except (AlreadyExistsError, PreconditionError):
        raise UfaformerError(f"someone else changed {location} meanwhile; nothing was switched, so try again") from None


def _serialised(stack: list[Release]) -> bytes:
    return History(releases=stack).model_dump_json(indent=1).encode() + b"\n"


def _copy(source: Path, location: str, name: str) -> None:
    if releases.is_remote(location):
        releases.bucket(location).put(name, source)
        return
    target = Path(location) / name
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    with target.open("rb") as file:
        os.fsync(file.fileno())  # the pointer must never reach the disk before what it names
