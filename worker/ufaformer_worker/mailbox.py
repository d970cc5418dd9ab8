"""Brings the completions of other threads onto one thread, which then needs no locks."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Mailbox:
    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Callable[[Any], None], Future[Any]]] = SimpleQueue()

    def when_done(self, future: Future[T], handler: Callable[[Future[T]], None]) -> None:
        future.add_done_callback(lambda done: self._queue.put((handler, done)))

    def handle(self, timeout: float) -> None:
        """Wait for a completion, then run the handlers of all that have come, in their order."""
        try:
            while True:
                handler, future = self._queue.get(timeout=timeout)
                handler(future)
                timeout = 0
        except Empty:
            return
