"""Progress on standard error: a bar on a terminal, and an occasional log line elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import structlog

T = TypeVar("T")
log = structlog.get_logger()

LOG_SECONDS = 10


def track(items: Iterable[T], description: str, total: int | None = None, *, bar: bool = True) -> Iterator[T]:
    """Pass the items through. `bar=False` suits a command whose results go to the same terminal."""
    if bar and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            task = progress.add_task(description, total=total)
            for item in items:
                yield item
                progress.advance(task)
        return
    started = logged = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - logged >= LOG_SECONDS:
            log.info(description, done=done, total=total, per_second=round(done / (now - started), 1))
            logged = now
