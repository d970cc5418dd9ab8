"""Stop signals, and several workers as child processes of one command."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ufaformer.errors import UfaformerError


@contextmanager
def stop_signals() -> Iterator[Callable[[], bool]]:
    """Turn SIGTERM and Ctrl-C into a request to stop. A second Ctrl-C interrupts at once."""
    received: set[int] = set()

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.add(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def supervise(extra_arguments: Sequence[Sequence[str]], stopping: Callable[[], bool]) -> None:
    """Run this same command once for each set of extra arguments. All are stopped when one ends."""
    command = [sys.executable, *sys.orig_argv[1:]]
    children: list[subprocess.Popen[bytes]] = []
    try:
        for extra in extra_arguments:
            children.append(subprocess.Popen([*command, *extra], stdin=subprocess.PIPE, process_group=0))
        while not stopping() and all(child.poll() is None for child in children):
            time.sleep(0.1)
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.communicate()
    for index, child in enumerate(children):
        # A child that is still starting up has no handler for SIGTERM, and nothing to drain.
        if (status := child.returncode) not in (0, -signal.SIGTERM):
            ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise UfaformerError(f"worker process {index} {ending}")


def stop_with_parent() -> None:
    """In a child: its standard input closes when the parent dies, even by SIGKILL."""

    def wait() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, name="parent", daemon=True).start()


def share_of_cores(processes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, cores // processes)
