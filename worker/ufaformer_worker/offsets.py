"""The offset ledger: how far each partition may be committed. It does no I/O."""

from collections import OrderedDict
from dataclasses import dataclass, field


@dataclass(eq=False)
class _Tenure:
    """One unbroken spell of owning a partition."""

    next_offset: int
    pending: OrderedDict[int, None] = field(default_factory=OrderedDict)


@dataclass(frozen=True)
class Ticket:
    """Stands for one reading of one record."""

    partition: int
    offset: int
    tenure: _Tenure = field(repr=False)


class Ledger:
    """A partition's frontier is its oldest unacknowledged record. Offsets may have gaps, and finish in any order."""

    def __init__(self) -> None:
        self._tenures: dict[int, _Tenure] = {}

    def assign(self, partition: int, offset: int) -> None:
        """Start afresh: earlier tickets for the partition no longer count."""
        self._tenures[partition] = _Tenure(offset)

    def revoke(self, partition: int) -> None:
        del self._tenures[partition]

    def take(self, partition: int, offset: int) -> Ticket:
        """Enter a record as soon as it is read."""
        if offset < self.next_offset(partition):  # the log was truncated, so these offsets now name other records
            self.assign(partition, offset)
        tenure = self._tenures[partition]
        tenure.pending[offset] = None
        tenure.next_offset = offset + 1
        return Ticket(partition, offset, tenure)

    def pass_over(self, partition: int, offset: int) -> None:
        """Every record before this offset has been taken: what remains is a gap."""
        tenure = self._tenures[partition]
        tenure.next_offset = max(tenure.next_offset, offset)

    def holds(self, ticket: Ticket) -> bool:
        return self._tenures.get(ticket.partition) is ticket.tenure

    def acknowledge(self, ticket: Ticket) -> None:
        """Everything that the record gives rise to is safely written."""
        del ticket.tenure.pending[ticket.offset]

    def next_offset(self, partition: int) -> int:
        return self._tenures[partition].next_offset

    def frontiers(self) -> dict[int, int]:
        """The offset to commit for each owned partition."""
        return {p: next(iter(tenure.pending), tenure.next_offset) for p, tenure in self._tenures.items()}
