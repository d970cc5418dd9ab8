"""A patch to the client's reading of sockets."""

import ssl
from typing import Any

from kafka import errors
from kafka.net import transport

from ufaformer.limits import MIB


def _receive(self: Any) -> tuple[bytes, Exception | None]:
    """The client's own reads 4 KB at a time, and must win the GIL back after each: beside busy threads it starves."""
    chunks = []
    try:
        while chunk := self._sock.recv(MIB):
            chunks.append(chunk)
        failure = errors.KafkaConnectionError("socket disconnected")
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        failure = None
    except OSError as error:
        failure = errors.KafkaConnectionError(error)
    # A broker's last words, such as a refused login, come first. The next read meets the closed socket again.
    return b"".join(chunks), None if chunks else failure


def read_in_large_pieces() -> None:
    transport.KafkaTCPTransport._sock_recv = transport.KafkaSSLTransport._sock_recv = _receive
