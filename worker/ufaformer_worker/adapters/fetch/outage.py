"""Tells an outage, which posts should wait out, from dead URLs, which should fail. It does no I/O."""

from bisect import bisect_left
from dataclasses import dataclass

# Fewer failures than this are no evidence about the topic as a whole.
MIN_FAILURES = 8
# Anyone can post a burst of URLs on a dead domain, so a host that is not known to matter is not waited for long.
STRANGER_SECONDS = 60


@dataclass
class History:
    """How one host has behaved. What counts its failures starts again with each image that it serves."""

    named: bool
    """In the settings."""
    asked: int = 0
    served: int = 0
    failed_attempts: int = 0
    given_up: int = 0
    waiting_since: float | None = None
    silent_until: float = 0

    @property
    def failing(self) -> bool:
        return self.failed_attempts >= MIN_FAILURES

    @property
    def dead(self) -> bool:
        return self.given_up >= MIN_FAILURES

    def serve(self) -> None:
        self.served += 1
        self.failed_attempts, self.given_up, self.waiting_since, self.silent_until = 0, 0, None, 0

    def wait(self, now: float, limit: float, *, presumed_real: bool) -> bool:
        """Whether any of this host's one wait is left. The first call starts it."""
        if self.waiting_since is None:
            self.waiting_since = now
        matters = self.named or self.served or presumed_real
        return now < self.waiting_since + (limit if matters else min(limit, STRANGER_SECONDS))


class OutageWatch:
    """Numbers fetches as they arrive, and remembers which ones have had no answer yet.

    A rate over recent attempts would not do. Failing fetches retry and pile up until they fill the worker,
    after which every attempt fails even if only one host in ten is dead.
    """

    def __init__(self) -> None:
        self.arrived = 0
        self._open: list[int] = []  # ascending
        self._given_up_in_a_row = 0

    def begin(self) -> int:
        self._open.append(self.arrived)
        self.arrived += 1
        return self._open[-1]

    def end(self, ticket: int, *, answered: bool) -> None:
        del self._open[bisect_left(self._open, ticket)]
        self._given_up_in_a_row = 0 if answered else self._given_up_in_a_row + 1

    def holds(self, ticket: int) -> bool:
        """Whether most of the fetches that arrived since this one are still unanswered too."""
        unanswered = len(self._open) - bisect_left(self._open, ticket)
        enough = len(self._open) + self._given_up_in_a_row >= MIN_FAILURES
        return enough and 2 * unanswered > self.arrived - ticket
