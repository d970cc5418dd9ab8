"""Reading a topic as a member of a group."""

import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import structlog
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from ufaformer_worker.adapters.kafka.consumer import GROUP_CALL_MS, TRANSIENT, Consumer
from ufaformer_worker.kafka_settings import KafkaSettings
from ufaformer_worker.messages import Bookmark, Received

log = structlog.get_logger()

ENDS_SECONDS = 5


class Member(Consumer):
    """One member of a group, used from one thread. Its partitions change only inside `join`.

    kafka-python joins inside `poll`, and forgets a join that outlasts the poll's timeout. Short polls then cause a
    storm of rebalances, or stop the consumer for good when partitions are added. No public call prevents both, so
    `poll` is kept from joining, and `join` runs the client's own join as one task that is never cut short. The caller
    also gains the chance to commit before each rebalance, with no listener on the I/O thread.
    """

    def __init__(self, settings: KafkaSettings, topic: str, group: str) -> None:
        # Sticky, so that work in flight usually stays with its owner. The cooperative protocol would add a second
        # round and gain nothing: this client fetches nothing while it joins, under either.
        super().__init__(settings, topic, group, partition_assignment_strategy=[StickyPartitionAssignor])
        self._client.subscribe([topic])
        self.partitions()
        self._coordinator = self._client._coordinator
        self._coordinator.ensure_active_group = lambda timeout_ms: False
        self._joining: Any = None
        self._joined = threading.Event()
        self._connected: bool | None = None
        self._ends: dict[int, int] = {}
        self._ends_due = 0.0
        self._unread: Collection[int] = ()
        self._overtaken: dict[int, int] = {}
        self._notice_resets()

    @property
    def must_join(self) -> bool:
        return self._joining is not None or bool(self._coordinator.need_rejoin())

    @property
    def in_group(self) -> bool:
        """False once the group is known to have dropped this member."""
        return bool(self._coordinator.stable())

    def log_outage(self) -> None:
        """Called regularly, it says once that the broker has gone, and once that it is back."""
        connected = self._coordinator.coordinator() is not None
        if self._connected is not None and connected != self._connected:
            if connected:
                log.info("the broker is back")
            else:
                log.warning("lost the broker: pausing until it is back", servers=self._servers)
        if connected or self._connected:
            self._connected = connected

    def join(self, timeout: float) -> dict[int, Bookmark] | None:
        """The new partitions with their bookmarks, or None if the join is still going on."""
        if self._joining is None:
            self._joined.clear()
            self._coordinator.request_rejoin()
            self._joining = self._client._manager.call_soon(self._coordinator.ensure_active_group_async)
            self._joining.add_both(lambda _: self._joined.set())
        if not self._joined.wait(timeout):
            return None
        with self._doing("join the group"), suppress(*TRANSIENT):
            if error := self._joining.exception:
                self._joining = None
                raise error
            owned = [place.partition for place in self._client.assignment()]
            # If retention has deleted offset 0, the client moves on to the oldest record.
            saved = self._bookmarks(owned, GROUP_CALL_MS)
            self._joining, self._unread = None, set(owned) - saved.keys()
            return dict.fromkeys(owned, Bookmark(0)) | saved
        time.sleep(timeout)
        return None

    def poll(self, timeout: float, limit: int) -> list[Received]:
        """Up to `limit` records. With 0, it pauses the partitions and only keeps the membership alive."""
        if self._joining is not None:
            return []
        if limit:
            self._client.resume(*self._client.assignment())
            self._ends_due = time.monotonic() + ENDS_SECONDS
        else:
            self._client.pause(*self._client.assignment())
        with self._doing(f"read topic {self.topic}"):
            records = self._poll(timeout * 1000, limit or 1)
        self._log_losses(records)
        return records

    def _notice_resets(self) -> None:
        """When an offset is gone, the client moves on to the oldest record and tells no caller."""
        state = self._client._subscription
        reset = state.request_offset_reset

        def noting(place: Any, *arguments: Any, **options: Any) -> None:
            offset = self._next.get(place.partition)
            if offset is not None and (offset or place.partition not in self._unread):
                self._overtaken[place.partition] = offset
            reset(place, *arguments, **options)

        state.request_offset_reset = noting

    def _log_losses(self, records: list[Received]) -> None:
        for partition, first in list(self._overtaken.items()):
            resumed: int | None = first
            if self._at(partition) in self._client.assignment():
                resumed = next((r.offset for r in records if r.partition == partition), self.position(partition))
            if resumed is not None:
                del self._overtaken[partition]
                if resumed > first:
                    where = {"topic": self.topic, "partition": partition, "first": first, "last": resumed - 1}
                    log.warning("records were deleted before they were read", **where)

    def position(self, partition: int) -> int | None:
        """The offset that polling has reached, if it is known."""
        with self._doing(f"read topic {self.topic}"), suppress(*TRANSIENT):
            position: int | None = self._client.position(self._at(partition), 0)
            return position
        return None

    def ends(self, partitions: Iterable[int]) -> dict[int, int]:
        """Where partitions end now; nothing if the brokers are slow to say."""
        with self._doing(f"find the offsets of topic {self.topic}"), suppress(*TRANSIENT):
            found = self._client.end_offsets([self._at(partition) for partition in partitions], GROUP_CALL_MS)
            return {place.partition: end for place, end in found.items()}
        return {}

    def known_ends(self, partitions: Collection[int]) -> dict[int, int]:
        """Where partitions end, as of a few seconds ago. Fetches tell, so only a paused member has to ask."""
        if self._joining is None:
            fetched = {partition: self._client.highwater(self._at(partition)) for partition in partitions}
            if self._connected and time.monotonic() > self._ends_due:
                fetched |= self.ends(partitions)
                self._ends_due = time.monotonic() + ENDS_SECONDS
            self._ends = {p: max(end, self._ends.get(p, 0)) for p, end in fetched.items() if end is not None}
        return {partition: self._ends[partition] for partition in partitions if partition in self._ends}

    def commit(self, bookmarks: Mapping[int, Bookmark]) -> bool:
        """False if it failed for a cause that will pass."""
        with self._doing("commit offsets"), suppress(*TRANSIENT):
            self._commit(bookmarks, GROUP_CALL_MS)
            return True
        return False
