"""Image hosts on loopback, with the ways that real ones misbehave."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Host(ThreadingHTTPServer):
    """A context manager. `add(*answers)` gives a URL that uses its answers in turn and then repeats the last."""

    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.routes, self.requests, self.connections = {}, [], 0
        self.closing = threading.Event()

    def add(self, *answers):
        path = f"/{len(self.routes)}.jpg"
        self.routes[path] = list(answers)
        return self.url + path

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # clients hang up on purpose
            super().handle()

    def do_GET(self):
        self.server.requests.append((time.monotonic(), self.path, self.headers))
        answers = self.server.routes.get(self.path.partition("?")[0], [reply(status=404)])
        (answers.pop(0) if len(answers) > 1 else answers[0])(self)

    def log_message(self, *_):
        pass


def reply(body=b"", status=200, delay=0, **headers):
    def answer(handler):
        handler.server.closing.wait(delay)
        handler.send_response(status)
        for name, value in ({"content_length": len(body)} | headers).items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(body)

    return answer


def endless(piece=bytes(1 << 20), pause=0):
    def answer(handler):
        handler.send_response(200)
        handler.end_headers()
        while not handler.server.closing.wait(pause):
            handler.wfile.write(piece)

    return answer


def silence(handler):
    handler.server.closing.wait()
