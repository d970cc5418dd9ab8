"""Tells an outage, which posts should wait out, from dead URLs, which should fail. It does no I/O."""

from bisect import bisect_left

# Fewer failures than this are no evidence about the topic as a whole.
MIN_FAILURES = 8


class OutageWatch:
    """Numbers fetches as they arrive, and remembers which ones have had no answer yet.

    A rate over recent attempts would not do. Failing fetches retry and pile up until they fill the worker,
    after which every attempt fails even if only one host in ten is dead.
    """

    def __init__(self) -> None:
        self._arrived = 0
        self._open: list[int] = []  # ascending
        self._given_up_in_a_row = 0

    def begin(self) -> int:
        self._open.append(self._arrived)
        self._arrived += 1
        return self._open[-1]

    def end(self, ticket: int, *, answered: bool) -> None:
        del self._open[bisect_left(self._open, ticket)]
        self._given_up_in_a_row = 0 if answered else self._given_up_in_a_row + 1

    def holds(self, ticket: int) -> bool:
        """Whether most of the fetches that arrived since this one are still unanswered too."""
        unanswered = len(self._open) - bisect_left(self._open, ticket)
        enough = len(self._open) + self._given_up_in_a_row >= MIN_FAILURES
        return enough and 2 * unanswered > self._arrived - ticket
