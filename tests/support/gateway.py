"""TLS and SASL in front of a local broker, which has neither. The broker must advertise the gateway's address."""

import base64
import hashlib
import hmac
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress

from kafka.protocol.sasl import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
    SaslHandshakeRequest,
    SaslHandshakeResponse,
)

from ufaformer_worker.local import HOST

PRODUCE, FETCH, API_VERSIONS = 0, 1, 18
AUTHENTICATION_FAILED = 58
USER = "moderator"


class Gateway(socketserver.ThreadingTCPServer):
    """Set `tls` to a server context, and `secret` to a password or token, to demand them of new connections.

    Set `stalled` to PRODUCE or FETCH to hold those requests up.
    """

    daemon_threads = True
    broker_port = tls = secret = stalled = None

    def __init__(self):
        super().__init__((HOST, 0), _Connection)
        self.address = f"{HOST}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        gateway = self.server
        with (
            suppress(OSError, EOFError),
            socket.create_connection((HOST, gateway.broker_port)) as broker,
            gateway.tls.wrap_socket(self.request, server_side=True) if gateway.tls else self.request as client,
        ):
            if gateway.secret is None or _log_in(client, broker, gateway.secret):
                while True:  # every request of these clients has one response
                    request = _frame(client)
                    while gateway.stalled == int.from_bytes(request[4:6]):
                        time.sleep(0.01)
                    broker.sendall(request)
                    client.sendall(_frame(broker))


def _frame(source):
    def exactly(count):
        data = bytearray()
        while len(data) < count:
            if not (chunk := source.recv(count - len(data))):
                raise EOFError
            data += chunk
        return data

    head = exactly(4)
    return head + exactly(int.from_bytes(head))


def _log_in(client, broker, secret):
    exchange = None
    while True:
        frame = _frame(client)
        api, version, correlation = struct.unpack_from(">hhi", frame, 4)

        def answer(response, version=version, correlation=correlation):
            response.API_VERSION = version
            response.with_header(correlation)
            client.sendall(response.encode(header=True, framed=True))

        if api == API_VERSIONS:
            broker.sendall(frame)
            client.sendall(_frame(broker))
        elif api == SaslHandshakeRequest.API_KEY:
            mechanism = SaslHandshakeRequest.decode(frame, version, header=True, framed=True).mechanism
            exchange = _exchange(mechanism, secret.encode())
            next(exchange)
            answer(SaslHandshakeResponse(error_code=0, mechanisms=[mechanism]))
        elif api == SaslAuthenticateRequest.API_KEY:
            said = SaslAuthenticateRequest.decode(frame, version, header=True, framed=True).auth_bytes
            reply, accepted = exchange.send(bytes(said))
            code = AUTHENTICATION_FAILED if accepted is False else 0
            answer(SaslAuthenticateResponse(error_code=code, error_message="", auth_bytes=reply, session_lifetime_ms=0))
            if accepted is not None:
                return accepted
        else:
            return False


def _exchange(mechanism, secret):
    """Takes the client's messages and yields (reply, verdict or None), as RFCs 4616, 7628 and 5802 lay down."""
    first = yield
    if mechanism == "PLAIN":
        yield b"", first.split(b"\0")[1:] == [USER.encode(), secret]
    elif mechanism == "OAUTHBEARER":
        yield b"", b"auth=Bearer " + secret in first.split(b"\1")
    else:
        digest = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}[mechanism]
        bare = first.removeprefix(b"n,,")
        user, nonce = (field[2:] for field in bare.split(b","))
        challenge = b"r=" + nonce + b"server,s=" + base64.b64encode(b"salt") + b",i=4096"
        final, _, proof = (yield challenge, None).rpartition(b",p=")
        salted, said = hashlib.pbkdf2_hmac(digest, secret, b"salt", 4096), b",".join([bare, challenge, final])
        key = hmac.digest(salted, b"Client Key", digest)
        signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
        proven = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature, strict=True))
        own = hmac.digest(hmac.digest(salted, b"Server Key", digest), said, digest)
        yield b"v=" + base64.b64encode(own), proven and user == USER.encode()
