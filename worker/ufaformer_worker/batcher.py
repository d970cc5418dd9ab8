"""When to run the model, and on what. A pure policy: the caller passes the time and does the waiting."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class _Entry(Generic[T]):
    item: T
    length: int
    arrived: float


class Batcher(Generic[T]):
    """Forms batches by size or deadline.

    A short batch waits only for items that are known to be on their way. So a post on a quiet stream
    does not wait at all, while under load the queue refills as the model runs and batches are full.
    """

    def __init__(self, size: int, max_wait: float) -> None:
        self.size = size
        self.expected = 0
        """How many items are being prepared and will be added shortly."""
        self._max_wait = max_wait
        self._queue: list[_Entry[T]] = []

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, item: T, length: int, now: float) -> None:
        self._queue.append(_Entry(item, length, now))

    def delay(self, now: float) -> float | None:
        """Seconds until a batch is due, or None while there is nothing to wait for."""
        if not self._queue:
            return None
        if len(self._queue) >= self.size or not self.expected:
            return 0.0
        return max(0.0, self._queue[0].arrived + self._max_wait - now)

    def take(self) -> list[T]:
        """The oldest item, so that none starves, with those nearest to it in length, so that little is padded."""
        queue, oldest = self._queue, self._queue[0]
        nearest = sorted(range(len(queue)), key=lambda index: abs(queue[index].length - oldest.length))
        self._queue = [queue[index] for index in sorted(nearest[self.size :])]
        return [queue[index].item for index in nearest[: self.size]]
