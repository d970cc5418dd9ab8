import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ufaformer_worker.batcher import Batcher


def batcher_of(lengths, size=4, expected=0):
    batcher = Batcher(size, max_wait=0.01)
    batcher.expected = expected
    for index, length in enumerate(lengths):
        batcher.add(index, length, now=index / 1000)
    return batcher


def test_an_empty_queue_has_no_deadline():
    assert batcher_of([], expected=3).delay(now=5) is None


def test_a_post_on_a_quiet_stream_does_not_wait():
    assert batcher_of([7]).delay(now=0) == 0


def test_a_short_batch_waits_for_items_on_their_way_until_its_oldest_is_due():
    batcher = batcher_of([7, 7, 7], expected=1)
    assert batcher.delay(now=0.004) == pytest.approx(0.006)
    assert batcher.delay(now=0.011) == 0


def test_a_full_batch_does_not_wait():
    assert batcher_of([7] * 4, expected=9).delay(now=0) == 0


def test_a_backlog_is_grouped_by_caption_length():
    batcher = batcher_of([5, 50, 6, 48, 49, 4, 50, 5])
    assert [sorted(batcher.take()), sorted(batcher.take())] == [[0, 2, 5, 7], [1, 3, 4, 6]]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(2, 60), max_size=9), max_size=30), st.integers(1, 6))
def test_every_batch_is_as_full_as_it_can_be_and_holds_the_oldest_item(arrivals, size):
    batcher, waiting, count = Batcher(size, max_wait=0.01), [], 0
    for lengths in arrivals:
        for length in lengths:
            batcher.add(count, length, now=count)
            waiting.append(count)
            count += 1
        if waiting:
            batch = batcher.take()
            assert waiting[0] in batch
            assert len(batch) == min(size, len(waiting))
            for item in batch:
                waiting.remove(item)
    assert len(batcher) == len(waiting)
