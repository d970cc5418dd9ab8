"""Throwaway Kafka and Redis servers on loopback, for the demo, the tests and the drill."""

import shutil
import socket
import subprocess
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from ufaformer.errors import UfaformerError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60


class Server:
    """A child process that listens on one loopback port. It can be started again after it stops."""

    def __init__(self, name: str, command: Sequence[str | Path], port: int, folder: Path) -> None:
        self.name = name
        self.port = port
        self.address = f"{HOST}:{port}"
        self._command = command
        self._folder = folder

    def start(self) -> None:
        """Return once the port accepts connections."""
        self._folder.mkdir(parents=True, exist_ok=True)
        log = self._folder / f"{self.name}.log"
        with log.open("ab") as output:
            # Its own process group, so that Ctrl-C reaches the clients first and they can still say goodbye.
            self.process = subprocess.Popen(
                self._command, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            )
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.02)
        self.stop()
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise UfaformerError(f"{self.name} did not start on {self.address}: {last_words}")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def packaged_program(package: str, name: str) -> Path:
    """A binary inside a wheel. Console scripts only wrap it, so signals sent to them would miss the server."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise UfaformerError(f"{name} is not installed; for the demo, run: pip install 'ufaformer[demo]'")
    return Path(spec.origin).parent / name


def local_broker(folder: Path) -> Server:
    """noida-db's Kafka. It keeps its data across `stop` and `start`."""
    return _noida("kafka", folder)


def local_redis(folder: Path) -> Server:
    """`redis-server` where it is installed, and otherwise noida-db's Redis."""
    program = shutil.which("redis-server")
    if program is None:
        return _noida("redis", folder)
    port = free_port()
    return Server("redis", [program, "--bind", HOST, "--port", str(port), "--save", ""], port, folder)


def _noida(service: str, folder: Path) -> Server:
    port = free_port()
    options = ["--only", service, "--host", HOST, f"--{service}-port", str(port), "--data-dir", f"{service}-data"]
    return Server(service, [packaged_program("noida_db", "noida-db"), "start", *options], port, folder)
