"""Keeps OpenVINO exports in the user's cache folder, so that later starts build no PyTorch model."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from ufaformer.bundle import Bundle
from ufaformer.errors import UfaformerError

STAGES = ("image.xml", "pair.xml")
KEPT_EXPORTS = 6
_SEAL = "sizes"


@contextmanager
def exported(bundle: Bundle, *, int8: bool, bf16: bool, runtime: str) -> Iterator[list[Path]]:
    """The files of the two stages. Replicas that start together take turns, so only the first exports."""
    here = Path(__file__).parent
    sources = b"".join(path.read_bytes() for path in sorted([*here.glob("*.py"), *here.parent.glob("model/*.py")]))
    key = hashlib.sha256(sources + repr((runtime, bundle.weights_id, int8, bf16)).encode()).hexdigest()[:24]
    with ExitStack() as stack:
        try:
            root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ufaformer"
            stack.enter_context(FileLock(root / "lock"))
        except (OSError, RuntimeError):  # a read-only or missing home
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        folder = root / key
        if not (folder / _SEAL).exists() or (folder / _SEAL).read_text() != _sizes(folder):
            folder.mkdir(exist_ok=True)
            _export(bundle, folder, ["int8"] * int8 + ["bf16"] * bf16)
        os.utime(folder)
        for stale in sorted(filter(Path.is_dir, root.iterdir()), key=os.path.getmtime)[:-KEPT_EXPORTS]:
            shutil.rmtree(stale, ignore_errors=True)
        yield [folder / name for name in STAGES]


def _export(bundle: Bundle, folder: Path, flags: list[str]) -> None:
    command = [sys.executable, "-P", "-m", "ufaformer.engines.export", str(bundle.path), str(folder), *flags]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise UfaformerError(f"cannot export the bundle at {bundle.path} to {folder}: {cause}")
    for path in folder.iterdir():
        with path.open("ab") as file:
            os.fsync(file.fileno())
    (folder / _SEAL).write_text(_sizes(folder))


def _sizes(folder: Path) -> str:
    """Written last, this tells a whole export from one that was cut short."""
    return repr(sorted((path.name, path.stat().st_size) for path in folder.glob("*.*")))
