"""Notice when a managed folder names another bundle."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog

from ufaformer import releases
from ufaformer_worker.telemetry import Telemetry

log = structlog.get_logger()

POLL_SECONDS = 2.0
RETRY_SECONDS = 300.0
STOP_SECONDS = 10.0


@contextmanager
def following(model: str, current: Path, switch: Callable[[Path], None], telemetry: Telemetry) -> Iterator[None]:
    follower, stop = _Follower(model, current, switch, telemetry), threading.Event()

    def run() -> None:
        while not stop.wait(POLL_SECONDS):
            follower.poll()

    thread = threading.Thread(target=run, name="follow", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(STOP_SECONDS)


class _Follower:
    """Offers each newly promoted bundle to `switch`, which raises if it is not fit to serve."""

    def __init__(self, model: str, current: Path, switch: Callable[[Path], None], telemetry: Telemetry) -> None:
        self._model, self._current, self._switch, self._telemetry = model, current, switch, telemetry
        self._refused: object = None
        self._retry_at = 0.0

    def poll(self) -> None:
        state: object = "unreadable"
        try:
            path = releases.resolve(self._model)
            if path == self._current:
                self._refused = None
                return
            # A refused bundle is tried again at once if its files change, as they do when a slow copy ends.
            state = path, {(file.name, file.stat().st_size, file.stat().st_ctime_ns) for file in path.glob("*")}
            if state != self._refused or time.monotonic() >= self._retry_at:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                self._switch(path)
                self._current, self._refused = path, None
                self._telemetry.swap("switched")
        except Exception as error:  # whatever is wrong with the new bundle, the old one still works
            if state != self._refused:
                log.error("new bundle refused; the old one keeps serving", error=str(error))
                self._telemetry.swap("refused")
            self._refused = state
