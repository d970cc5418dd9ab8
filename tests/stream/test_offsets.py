"""The ledger and the share above it, against a model of a group that fails in every way it can."""

import random

import pytest

from ufaformer_worker.messages import Bookmark, Received
from ufaformer_worker.offsets import Ledger
from ufaformer_worker.share import Share

PARTITIONS = range(3)


class World:
    """Partitions with gaps in their offsets, and a coordinator that checks each commit against what was written."""

    topic = "posts"

    def __init__(self, rng):
        self.rng = rng
        self.logs = {p: sorted(rng.sample(range(60), rng.randrange(40))) for p in PARTITIONS}
        self.bookmarks = dict.fromkeys(PARTITIONS, Bookmark(0))
        self.written = set()
        self.positions = {}
        self.failure_rate = 0.3

    def commit(self, bookmarks):
        for partition, bookmark in bookmarks.items():
            assert partition in self.positions, "committed a partition that it does not own"
            passed = {(partition, offset) for offset in self.logs[partition] if offset < bookmark.offset}
            assert passed <= self.written, "committed past an unacknowledged record"
        failed = self.rng.random() < self.failure_rate
        if not failed or self.rng.random() < 0.5:  # a commit that timed out may still have landed
            self.bookmarks |= bookmarks
        return not failed

    def read(self, partition):
        offset = next((offset for offset in self.logs[partition] if offset >= self.positions[partition]), None)
        self.positions[partition] = 60 if offset is None else offset + 1
        return None if offset is None else Received(self.topic, partition, offset, None, b"")

    def another_member_works(self, partition):
        reached = self.rng.randint(self.bookmarks[partition].offset, 60)
        self.written |= {(partition, offset) for offset in range(self.bookmarks[partition].offset, reached)}
        self.bookmarks[partition] = Bookmark(reached)

    def rebalance(self, share, owned):
        self.positions = dict.fromkeys(owned)
        share.claim({partition: self.bookmarks[partition] for partition in owned})

    def seek(self, partition, offset):
        self.positions[partition] = offset

    def position(self, partition):
        return self.positions[partition]

    def ends(self, partitions):
        return dict.fromkeys(partitions, 60)


@pytest.mark.parametrize("seed", range(10))
def test_no_order_of_completions_gaps_and_revocations_commits_past_an_unacknowledged_record(seed):
    rng = random.Random(seed)
    for _ in range(100):
        world, tickets = World(rng), []
        share = Share(world)

        def read(partition, share=share, world=world, tickets=tickets):
            if record := world.read(partition):
                tickets.append(share.take(record))
            return record

        def finish(share=share, world=world, tickets=tickets):
            ticket = tickets.pop(rng.randrange(len(tickets)))
            # As in the pump: work that is no longer held is dropped, unless it was already on its way out.
            if share.holds(ticket) or rng.random() < 0.5:
                world.written.add((ticket.partition, ticket.offset))
                share.acknowledge(ticket)

        for action in rng.choices(["read", "finish", "save", "rebalance"], [10, 7, 4, 1], k=150):
            if action == "read" and world.positions:
                read(rng.choice(list(world.positions)))
            elif action == "finish" and tickets:
                finish()
            elif action == "save":
                share.save(held=rng.random() < 0.8)
            elif action == "rebalance":
                if rng.random() < 0.3:
                    world.another_member_works(rng.choice(PARTITIONS))
                world.rebalance(share, rng.sample(PARTITIONS, rng.randint(0, 3)))

        # Nor does it hold back: once all is acknowledged, all is committed.
        world.rebalance(share, PARTITIONS)
        for partition in PARTITIONS:
            while read(partition):
                pass
        while tickets:
            finish()
        world.failure_rate = 0
        assert share.save()
        assert [bookmark.offset for bookmark in world.bookmarks.values()] == [60, 60, 60]


def test_the_frontier_waits_for_the_oldest_record_and_then_passes_gaps():
    ledger = Ledger()
    ledger.assign(0, 10)
    first, second, third = (ledger.take(0, offset) for offset in (12, 13, 20))
    ledger.acknowledge(third)
    ledger.acknowledge(second)
    assert ledger.frontiers() == {0: 12}
    ledger.acknowledge(first)
    assert ledger.frontiers() == {0: 21}


def test_an_acknowledgement_from_an_earlier_ownership_releases_nothing():
    ledger = Ledger()
    ledger.assign(0, 0)
    stale = ledger.take(0, 0)
    ledger.revoke(0)
    ledger.assign(0, 0)
    ledger.take(0, 0)
    ledger.acknowledge(stale)
    assert not ledger.holds(stale)
    assert ledger.frontiers() == {0: 0}


def test_a_truncated_log_is_followed_back():
    ledger = Ledger()
    ledger.assign(0, 50)
    ledger.take(0, 50)
    rewritten = ledger.take(0, 40)
    assert ledger.frontiers() == {0: 40}
    ledger.acknowledge(rewritten)
    assert ledger.frontiers() == {0: 41}
