"""Writes what a finished record gives rise to: its report and, if it failed, its dead letter."""

import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import structlog

from ufaformer_schemas import Reason, Report
from ufaformer_worker import deadletters
from ufaformer_worker.adapters.kafka import Producer
from ufaformer_worker.kafka_settings import StreamSettings
from ufaformer_worker.mailbox import Mailbox
from ufaformer_worker.messages import (
    DeliveryError,
    Message,
    Received,
    TooLargeError,
    origin,
    report_key,
    report_message,
)
from ufaformer_worker.record import Outcome

log = structlog.get_logger()

STALL_SECONDS = 30

Steps = Generator[Message, None, None]


class Outbox:
    """The records of one post are written one after another, so that even a second attempt keeps their order."""

    def __init__(self, producer: Producer, settings: StreamSettings, mailbox: Mailbox) -> None:
        self._producer, self._settings, self._mailbox = producer, settings, mailbox
        self._queues: dict[bytes, deque[Steps]] = {}
        self._sending: dict[bytes, tuple[str, float]] = {}
        self._next_warning = 0.0

    def deliver(self, record: Received, outcome: Outcome, done: Callable[[bool], None]) -> None:
        """Once all is acknowledged, `done` learns whether there was a report. A failure raises from the mailbox."""
        key = report_key(outcome.report)
        queue = self._queues.setdefault(key, deque())
        queue.append(self._steps(record, outcome, done))
        if len(queue) == 1:
            self._advance(key)

    def log_stall(self) -> None:
        """Called regularly. The producer retries without a word, even for a topic that is gone."""
        now = time.monotonic()
        if now >= self._next_warning:
            for topic in {topic for topic, since in self._sending.values() if now - since >= STALL_SECONDS}:
                log.warning("a write is not acknowledged: check that the topic exists and is writable", topic=topic)
                self._next_warning = now + STALL_SECONDS

    def _steps(self, record: Received, outcome: Outcome, done: Callable[[bool], None]) -> Steps:
        """Each `yield` returns when the message is acknowledged, and raises if it is refused."""
        settings, report = self._settings, outcome.report
        if wanted := report.status not in settings.omit_status:
            try:
                yield report_message(settings.output_topic, outcome)
            except TooLargeError:
                report = _too_large(report)
                yield report_message(settings.output_topic, replace(outcome, report=report))
        if report.status == "failed" and report.reason:
            log.warning("a record failed", origin=origin(record.source), reason=report.reason.code)
            try:
                yield deadletters.copy_of(settings.dead_letter_topic, record, report.reason)
            except DeliveryError:
                yield deadletters.pointer_to(settings.dead_letter_topic, record, report.reason)
        done(wanted)

    def _advance(self, key: bytes, sent: Future[None] | None = None) -> None:
        queue, error = self._queues[key], sent and sent.exception()
        self._sending.pop(key, None)
        while queue:
            try:
                message = queue[0].throw(error) if error else next(queue[0])
            except StopIteration:
                queue.popleft()
                error = None
            else:
                self._sending[key] = message.topic, time.monotonic()
                self._mailbox.when_done(self._producer.send(message), partial(self._advance, key))
                return
        del self._queues[key]


def _too_large(report: Report) -> Report:
    reason = Reason(code="record_too_large", message="its report is over the output topic's size limit")
    return Report(
        status="failed",
        reason=reason,
        report_id=report.report_id,
        post_id=report.post_id,
        model=report.model,
        source=report.source,
    )
