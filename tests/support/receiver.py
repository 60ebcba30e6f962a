"""A receiver of webhooks on loopback, whose answers a test decides."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from standardwebhooks import Webhook

from tests.support.server import until


class Received(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def data(self):
        return json.loads(self.body)["data"]

    def verified(self, secret):
        """The payload, if the specification's own library accepts the signature."""
        return Webhook(secret).verify(self.body, self.headers)


class Answer(NamedTuple):
    status: int = 200
    headers: dict[str, str] = {}  # noqa: RUF012
    body: Any = b""  # or an iterator of pieces


HANG, HANG_UP = "hang", "hang up"


class Receiver(ThreadingHTTPServer):
    """`answer` is called with each request, and returns an `Answer`, HANG or HANG_UP."""

    request_queue_size = 128

    def __init__(self, answer=lambda request: Answer(), tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/hook"
        self.answer, self.requests, self.accepted = answer, [], []
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def wait_for(self, count):
        until(lambda: len(self.requests) >= count, f"{count} requests")
        return list(self.requests)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:  # the sender was killed
            return
        request = Received(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if answer == HANG:
            self.server.released.wait()
        elif answer != HANG_UP:
            if answer.status < 300:
                self.server.accepted.append(request)
            with contextlib.suppress(OSError):
                self.send_response(answer.status)
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in [answer.body] if isinstance(answer.body, bytes) else answer.body:
                    self.wfile.write(piece)

    def log_message(self, *_):
        pass
