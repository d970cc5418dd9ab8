"""One worker's share of the input: its partitions, how far each is done, and what it commits for them."""

from collections.abc import Mapping

import structlog

from ufaformer_worker.adapters.kafka import Member
from ufaformer_worker.messages import Bookmark, Received
from ufaformer_worker.offsets import Ledger, Ticket
from ufaformer_worker.poison import Watch

log = structlog.get_logger()


class Share:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._ledger = Ledger()
        self._watches: dict[int, Watch] = {}
        self._saved: dict[int, Bookmark] = {}
        self._announced = False
        self.holds, self.acknowledge = self._ledger.holds, self._ledger.acknowledge

    def claim(self, claims: Mapping[int, Bookmark]) -> bool:
        """Take up the result of a rebalance. True if some records are to be tried alone."""
        before = self._ledger.frontiers()
        # A partition that another member has since taken further starts afresh.
        kept = {p for p, frontier in before.items() if p in claims and claims[p].offset <= frontier}
        for partition in before.keys() - kept:
            self._ledger.revoke(partition)
            del self._watches[partition]
        new = {partition: Watch.from_note(claims[partition].note) for partition in claims.keys() - kept}
        ends = self._member.ends(partition for partition, watch in new.items() if watch.held)
        for partition, watch in new.items():
            self._ledger.assign(partition, claims[partition].offset)
            watch.inherit(claims[partition].offset, ends.get(partition))
        for partition in claims:
            self._member.seek(partition, self._ledger.next_offset(partition))
        self._watches |= new
        self._saved, self._announced = {}, False
        log.info("assigned", partitions=sorted(claims))
        if suspected := sorted(p for p, watch in new.items() if watch.suspects(claims[p].offset)):
            log.warning("workers keep dying on these partitions: trying records one at a time", partitions=suspected)
        return bool(suspected)

    def take(self, record: Received) -> Ticket:
        return self._ledger.take(record.partition, record.offset)

    def watch(self, ticket: Ticket) -> Watch:
        return self._watches[ticket.partition]

    def announce(self) -> bool:
        """Whether work may start. The group must first know who has the partitions, or a crash would go uncounted."""
        return self._announced or self.save()

    def begin_trial(self, ticket: Ticket) -> bool:
        self.watch(ticket).begin_trial(ticket.offset)
        if not (saved := self.save()):
            self.watch(ticket).on_trial = False
        return saved

    def acquit(self, ticket: Ticket) -> None:
        """Committed before any other work starts, so that a later death is not put down to this record."""
        self.watch(ticket).acquit()
        self._announced = self.save()

    def convict(self, ticket: Ticket) -> None:
        """The culprit is found, which clears the other partitions. Its own may hold more like it."""
        log.error("dead-lettering a record that kills workers", partition=ticket.partition, offset=ticket.offset)
        self._watches = {p: watch if p == ticket.partition else Watch() for p, watch in self._watches.items()}

    def save(self, *, held: bool = True) -> bool:
        """Commit the frontiers that have changed. False if that failed for now: the next call makes up for it."""
        for partition in self._watches:
            self._ledger.pass_over(partition, self._member.position(partition) or 0)
        frontiers = self._ledger.frontiers()
        due = {p: Bookmark(offset, self._watches[p].note(offset, held=held)) for p, offset in frontiers.items()}
        changed = {partition: bookmark for partition, bookmark in due.items() if bookmark != self._saved.get(partition)}
        if changed and not self._member.commit(changed):
            self._saved = {}  # it may have landed all the same
            return False
        self._saved, self._announced = due, held
        return True

    def lag(self) -> dict[tuple[str, int], int]:
        frontiers = self._ledger.frontiers()
        ends = self._member.known_ends(frontiers)
        return {(self._member.topic, partition): max(0, end - frontiers[partition]) for partition, end in ends.items()}
