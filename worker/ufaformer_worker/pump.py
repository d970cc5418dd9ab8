"""Moves records from the group, through the pipeline, to the outbox, and commits only what is acknowledged."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

import structlog

from ufaformer.errors import InputError
from ufaformer.limits import MIB
from ufaformer_worker.adapters.kafka import Member, Producer
from ufaformer_worker.kafka_settings import StreamSettings
from ufaformer_worker.mailbox import Mailbox
from ufaformer_worker.messages import DeliveryError, Received
from ufaformer_worker.offsets import Ticket
from ufaformer_worker.outbox import Outbox
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.record import Outcome
from ufaformer_worker.share import Share
from ufaformer_worker.telemetry import Telemetry

log = structlog.get_logger()

BUSY_TICK, IDLE_TICK = 0.01, 0.1
COMMIT_SECONDS = 1.0
HANDOVER_SECONDS = 3.0  # the whole group waits for this
TRIAL_SECONDS = 60.0
POLL_RECORDS = 128

_POISON = InputError("poison_record", "workers died each time that they took this record")


@dataclass(frozen=True, eq=False)
class _Job:
    record: Received
    ticket: Ticket
    size: int
    taken_at: float


class Pump:
    """All of it runs on the thread that calls `run`."""

    def __init__(
        self, member: Member, producer: Producer, pipeline: Pipeline, settings: StreamSettings, telemetry: Telemetry
    ) -> None:
        self._member, self._pipeline, self._settings, self._telemetry = member, pipeline, settings, telemetry
        self._share = Share(member)
        self._mailbox = Mailbox()
        self._outbox = Outbox(producer, settings, self._mailbox)
        self._max_jobs = settings.max_in_flight or max(256, 4 * pipeline.batch_size)
        self._waiting: deque[_Job] = deque()  # read, but not yet started: at most one poll's worth
        self._started: dict[_Job, None] = {}  # oldest first, until acknowledged
        self._started_bytes = 0
        self._alone: _Job | None = None
        self._next_commit = self._next_poll = self._next_gauge = self._trial_ends = 0.0

    def run(self, stopping: Callable[[], bool]) -> None:
        """Work until told to stop, then drain. If the model faults, this raises and commits nothing more."""
        try:
            while not stopping():
                if self._member.must_join:
                    self._rebalance(stopping)
                else:
                    self._step(reading=True)
            log.info("draining", in_flight=len(self._started))
            self._finish(self._settings.drain_seconds)
        except DeliveryError:
            self._share.save(held=False)  # so that no record is suspected of this exit
            raise
        saved = self._release()
        if not saved and self._member.must_join:  # the group changed meanwhile, and takes commits only from members
            deadline = time.monotonic() + HANDOVER_SECONDS
            saved = self._join(lambda: time.monotonic() > deadline) and self._release()
        self._telemetry.abandoned(len(self._started) + len(self._waiting))
        log.info("stopped", committed=saved, unfinished=len(self._started))

    def _release(self) -> bool:
        """Commit, and leave in good order, unless a batch has hung: that counts as a crash, or no record is blamed."""
        return self._share.save(held=self._pipeline.trouble(self._settings.drain_seconds) is not None)

    def _step(self, *, reading: bool) -> None:
        self._poll(reading and not self._waiting)
        while reading and self._waiting and self._start(self._waiting[0]):
            self._waiting.popleft()
        # When the last poll gave records and all have started, more are likely to be ready.
        self._mailbox.handle(BUSY_TICK if self._waiting or (self._started and self._next_poll) else 0)
        if time.monotonic() >= self._next_commit:
            self._adjourn()
            self._share.save()
            self._next_commit = time.monotonic() + COMMIT_SECONDS
        self._gauge()

    def _poll(self, hungry: bool) -> None:
        """When full, go on polling with the partitions paused, so that the group knows this member is alive."""
        now = time.monotonic()
        if now < self._next_poll and (self._started or not hungry):
            return
        idle = hungry and not self._started
        records = self._member.poll(IDLE_TICK if idle else 0, POLL_RECORDS if hungry else 0)
        self._next_poll = 0 if records else now + BUSY_TICK
        self._telemetry.consumed(len(records))
        self._waiting.extend(_Job(r, self._share.take(r), r.size, time.monotonic()) for r in records)

    def _start(self, job: _Job) -> bool:
        """False if the job has to wait."""
        share = self._share
        if self._alone or not share.announce():
            return False
        suspected = share.watch(job.ticket).suspects(job.ticket.offset)
        too_big = self._started_bytes + job.size > self._settings.max_in_flight_mib * MIB
        if self._started and (suspected or too_big or len(self._started) >= self._max_jobs):
            return False
        if suspected and not share.begin_trial(job.ticket):
            return False
        self._started[job] = None
        self._started_bytes += job.size
        if suspected:
            self._alone, self._trial_ends = job, time.monotonic() + TRIAL_SECONDS
        self._mailbox.when_done(self._submit(job), partial(self._scored, job))
        return True

    def _submit(self, job: _Job) -> Future[Outcome]:
        record, watch = job.record.to_record(), self._share.watch(job.ticket)
        if job is not self._alone or not watch.blames(job.ticket.offset):
            return self._pipeline.submit(record)
        if not watch.may_parse():
            record = replace(record, value=_POISON)
        self._share.convict(job.ticket)
        refused: Future[Outcome] = Future()
        refused.set_result(self._pipeline.refuse(record, _POISON.reason))
        return refused

    def _adjourn(self) -> None:
        """A suspect can wait long for an image host. Unless it has hung the model, a death by then is not its doing."""
        job = self._alone
        if job and time.monotonic() > self._trial_ends and self._share.holds(job.ticket):
            self._share.watch(job.ticket).on_trial = self._pipeline.trouble(stall_seconds=0) is not None

    def _scored(self, job: _Job, future: Future[Outcome]) -> None:
        outcome = future.result()
        if not self._share.holds(job.ticket):
            # Its new owner reads it again. A late report from here could overtake that owner's newer ones.
            self._end(job)
            self._telemetry.abandoned()
            return
        if job is self._alone:
            self._share.acquit(job.ticket)
        self._outbox.deliver(job.record, outcome, partial(self._delivered, job))

    def _delivered(self, job: _Job, reported: bool) -> None:
        self._share.acknowledge(job.ticket)
        self._end(job)
        (self._telemetry.reported if reported else self._telemetry.filtered)()

    def _end(self, job: _Job) -> None:
        del self._started[job]
        self._started_bytes -= job.size
        if job is self._alone:
            self._alone = None

    def _finish(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(self._share.holds(job.ticket) for job in self._started):
            self._step(reading=False)

    def _rebalance(self, stopping: Callable[[], bool]) -> None:
        """Commit first, so that partitions change hands with no duplicates. Work on those that stay carries on."""
        if self._member.in_group:
            self._finish(HANDOVER_SECONDS)
            self._release()
        self._join(stopping)

    def _join(self, give_up: Callable[[], bool]) -> bool:
        while (claims := self._member.join(IDLE_TICK)) is None:
            self._gauge()
            if give_up():
                self._share.claim({})
                return False
        if self._share.claim(claims):
            self._pipeline.self_test()  # a death counts against a record only if the model was sound just before
        kept = deque(job for job in self._waiting if self._share.holds(job.ticket))
        self._telemetry.abandoned(len(self._waiting) - len(kept))
        self._waiting = kept
        return True

    def _gauge(self) -> None:
        if (now := time.monotonic()) >= self._next_gauge:
            self._next_gauge = now + 1
            oldest = next(iter(self._started or self._waiting), None)
            self._telemetry.backlog(self._share.lag(), oldest.taken_at if oldest else None)
            self._member.log_outage()
            self._outbox.log_stall()
