"""The standard library's HTTP client. Each request has a connection of its own, so threads share none."""

import base64
import contextlib
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from urllib.parse import unquote, urlsplit

from slipstream.client.transport import CLOSED, as_unavailable, default_tls, proxy_for
from slipstream.common.errors import SlipstreamError


class _Response:
    def __init__(self, url: str, raw: HTTPResponse, sock: socket.socket, close: Callable[[], None]) -> None:
        self.url, self.status, self.reason = url, raw.status, raw.reason
        self.header: Callable[[str], str | None] = raw.getheader
        self._raw, self._socket, self._close = raw, sock, close

    async def read(self, seconds: float) -> bytes:
        if self._raw.isclosed():
            return b""
        with as_unavailable(self.url, HTTPException):
            self._socket.settimeout(seconds)
            piece = self._raw.read1(1 << 16)
            if not piece and self._raw.length:
                raise IncompleteRead(b"", self._raw.length)
        return piece

    def close(self) -> None:
        self._close()


class BlockingTransport:
    def __init__(self, tls: ssl.SSLContext | None = None, *, use_proxy: bool = True) -> None:
        self._tls, self._use_proxy = tls, use_proxy
        self._sockets: set[socket.socket] = set()
        self._closed = threading.Event()

    async def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, seconds: float
    ) -> _Response:
        self._check_open()
        connection, target, for_proxy = self._route(url, seconds)
        with as_unavailable(url, HTTPException), contextlib.ExitStack() as closing:
            closing.callback(connection.close)
            connection.connect()
            self._sockets.add(sock := connection.sock)
            closing.callback(self._sockets.discard, sock)
            self._check_open()  # another thread may have closed the client meanwhile
            # A server that refuses a large body may hang up before it is sent, and still give its reason.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, body, {**headers, **for_proxy})
            raw = closing.enter_context(connection.getresponse())
            return _Response(url, raw, sock, closing.pop_all().close)

    def _route(self, url: str, seconds: float) -> tuple[HTTPConnection, str, dict[str, str]]:
        """The connection to make, and the target and the headers that it needs in a request."""
        server, proxy = urlsplit(url), proxy_for(url) if self._use_proxy else None
        path, first_hop = url.removeprefix(f"{server.scheme}://{server.netloc}"), urlsplit(proxy or url)
        address, login = first_hop.netloc.rpartition("@")[2], {}
        if first_hop.username:
            secret = unquote(f"{first_hop.username}:{first_hop.password or ''}").encode()
            login["Proxy-Authorization"] = f"Basic {base64.b64encode(secret).decode()}"
        if server.scheme == "http":
            return HTTPConnection(address, timeout=seconds), url if proxy else path, login
        connection = HTTPSConnection(address, timeout=seconds, context=self._tls or default_tls())
        if proxy:
            connection.set_tunnel(server.netloc, headers=login)
        return connection, path, {}

    async def sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)

    async def close(self) -> None:
        self._closed.set()
        for sock in self._sockets.copy():
            # This wakes the thread that reads it, which closes it. SSLSocket's method is not thread-safe.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise SlipstreamError(CLOSED)
