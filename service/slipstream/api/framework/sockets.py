"""Streaming responses that last as long as the client stays: over a websocket, or as lines of JSON."""

import asyncio
import contextlib
import resource
import struct
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from aiohttp import WSCloseCode, web
from msgspec import Meta
from yarl import URL

from slipstream.api.auth import guard
from slipstream.api.framework.http import LAST_LINE, LINES, TEXT, USER, dump
from slipstream.api.framework.shutdown import SHUTDOWN, STOPPING, Interruption, interruption

CLIENTS_AT_MOST = 2_000
FOLLOWERS_AT_MOST = 50  # with tokens for one run, so that one page cannot use up the other limit
PING_SECONDS = 30
SEND_SECONDS = 30
CLOSE_SECONDS = 1
_REASON_BYTES = 123  # what a close frame can hold
LINES_KEEPALIVE_SECONDS = 15

KeepAlive = Annotated[
    int, Meta(ge=1, le=300, description="Send a `keepalive` at once, and after this many silent seconds.")
]


class Sends:
    """Annotates a route's streaming response with the types of its messages, for the OpenAPI document."""

    def __init__(self, *kinds: Any, by_websocket: bool = False) -> None:
        self.kinds, self.by_websocket = kinds, by_websocket


class CloseStatus(NamedTuple):
    code: int
    reason: str = ""


_DONE = CloseStatus(WSCloseCode.OK)
_LOST = CloseStatus(WSCloseCode.ABNORMAL_CLOSURE)
_REVOKED = CloseStatus(4401, "the login has ended")


class Interrupted(Interruption):
    """The last line when the server stops. A websocket is closed with 1001 instead."""

    type: Literal["interrupted"]


@dataclass
class Position:
    """How far a stream's client has come: to go on, it asks for `url` with `parameter` set to `value`."""

    subject: str
    url: URL
    parameter: str
    value: int

    def close_status(self) -> CloseStatus:
        reason = f"{STOPPING}; resume with {self.parameter}={self.value} to follow {self.subject}"
        return CloseStatus(WSCloseCode.GOING_AWAY, reason.encode()[:_REASON_BYTES].decode(errors="ignore"))

    def last_line(self) -> bytes:
        resume = self.url.update_query({self.parameter: self.value})
        return line(dump(Interrupted(type="interrupted", **interruption(self.subject, resume))))


class GoneError(Exception):
    """What the client is to get next is no longer stored."""


class KeepAliveTimer:
    """Tracks when a keep-alive is due: at the start, and after each `period` of silence.

    With no period, none is ever due.
    """

    def __init__(self, period: int | None) -> None:
        self._period, self._due = period, 0.0
        self._timer: asyncio.TimerHandle | None = None

    def is_due(self) -> bool:
        return self._period is not None and self._due <= time.monotonic()

    def reset(self) -> None:
        self._due = time.monotonic() + (self._period or 0)

    async def wait(self, woken: asyncio.Event) -> None:
        """Waits until `woken` is set or a keep-alive may be due. One timer is reused across many waits."""
        if self._period and not self._timer:
            left = max(self._due - time.monotonic(), 0.01)
            self._timer = asyncio.get_running_loop().call_later(left, self._on_timer, woken)
        await woken.wait()

    def _on_timer(self, woken: asyncio.Event) -> None:
        self._timer = None
        woken.set()


class Clients:
    def __init__(self) -> None:
        self.count = 0
        self.dropped = 0
        self._followers = Counter[int | None]()  # by the run that their token is for
        # Each client takes a file descriptor, and the scheduler needs some too.
        self.at_most = min(CLIENTS_AT_MOST, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4)

    @contextlib.contextmanager
    def one_more(self, request: web.Request) -> Iterator[None]:
        run = scope.key if (scope := request[USER].only_run) else None
        if scope and self._followers[run] >= FOLLOWERS_AT_MOST:
            raise web.HTTPTooManyRequests(
                text=f"this run has its limit of {FOLLOWERS_AT_MOST} clients that follow it with run tokens"
            )
        if self.count >= self.at_most:
            raise web.HTTPServiceUnavailable(
                text=f"this server has its limit of {self.at_most:,} clients that follow events or logs"
            )
        self.count += 1
        self._followers[run] += 1
        try:
            yield
        finally:
            self.count -= 1
            self._followers[run] -= 1
            if not self._followers[run]:
                del self._followers[run]


CLIENTS = web.AppKey("clients", Clients)


def set_up(app: web.Application) -> None:
    app[CLIENTS] = Clients()


def is_websocket(request: web.Request) -> bool:
    return request.headers.get("Upgrade", "").strip().lower() == "websocket"


def frame(message: bytes) -> bytes:
    """A text message as it goes on the wire (RFC 6455, 5.2).

    aiohttp would frame and write each message anew for each client. These can be joined and shared.
    """
    if (size := len(message)) < 126:
        return struct.pack("!BB", 0x81, size) + message
    if size < 1 << 16:
        return struct.pack("!BBH", 0x81, 126, size) + message
    return struct.pack("!BBQ", 0x81, 127, size) + message


def line(message: bytes) -> bytes:
    return message + b"\n"


async def serve_websocket(
    request: web.Request, frames: AsyncGenerator[bytes], position: Position
) -> web.WebSocketResponse:
    with request.app[CLIENTS].one_more(request):
        socket = web.WebSocketResponse(
            heartbeat=PING_SECONDS,
            timeout=SEND_SECONDS,
            max_msg_size=4096,
            compress=False,
            protocols=[guard.TOKEN_PROTOCOL],
        )
        writer, transport = await socket.prepare(request), request.transport

        async def write(chunk: bytes) -> None:
            if not socket.closed:
                await writer.write(chunk)

        async def listen() -> CloseStatus:
            async for _ in socket:  # reading answers pings, and notices the close
                pass
            return _LOST

        status = CloseStatus(WSCloseCode.INTERNAL_ERROR)
        try:
            status = await _first_close_status(request, _Sender(frames, write), position, listen())
        finally:
            if status is not _LOST:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(SEND_SECONDS if status is _DONE else CLOSE_SECONDS):
                        await socket.close(code=status.code, message=status.reason.encode())
            if transport and transport.get_write_buffer_size():
                transport.abort()  # closing would wait for a reader that may never come
    return socket


async def serve_lines(
    request: web.Request, lines: AsyncGenerator[bytes], position: Position | None
) -> web.StreamResponse:
    """Only a write shows that the client has left, so `lines` must not stay silent for long.

    Without a `position`, `lines` must end by itself when the server closes.
    """
    media_type = accept if (accept := request.headers.get("Accept")) in (TEXT, LAST_LINE) else LINES
    if media_type == LAST_LINE:
        lines = _only_the_last(lines)
    with request.app[CLIENTS].one_more(request):
        response = web.StreamResponse(headers={"Content-Type": media_type, "X-Accel-Buffering": "no"})
        await response.prepare(request)
        if request.method != "HEAD":
            status = await _first_close_status(request, _Sender(lines, response.write), position)
            if position and status.code == WSCloseCode.GOING_AWAY:
                with contextlib.suppress(ConnectionError):
                    await response.write(position.last_line())
            elif status is not _DONE and request.transport:
                request.transport.abort()  # so that the response does not look complete
    return response


async def _only_the_last(lines: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Sends a space for each line, which keeps the connection alive and the whole answer valid JSON."""
    last = b""
    async with contextlib.aclosing(lines):
        async for newer in lines:
            last = newer
            yield b" "
    yield last


class _Sender:
    def __init__(self, chunks: AsyncGenerator[bytes], write: Callable[[bytes], Awaitable[None]]) -> None:
        self._chunks, self._write = chunks, write
        self._writing_since: float | None = None

    async def send(self) -> CloseStatus:
        async with contextlib.aclosing(self._chunks):
            try:
                async for chunk in self._chunks:
                    self._writing_since = time.monotonic()
                    await self._write(chunk)
                    self._writing_since = None
            except ConnectionError:
                return _LOST
            except GoneError as error:
                return CloseStatus(4410, str(error))
        return _DONE

    async def until_stuck(self) -> None:
        """Returns once a write has been blocked too long.

        A timeout around each write would cost more than the write.
        """
        while True:
            waited = time.monotonic() - self._writing_since if self._writing_since else 0
            if waited >= SEND_SECONDS:
                return
            await asyncio.sleep(SEND_SECONDS - waited)


async def _first_close_status(
    request: web.Request,
    sender: _Sender,
    position: Position | None,
    *others: Coroutine[None, None, CloseStatus],
) -> CloseStatus:
    async def stuck() -> CloseStatus:
        await sender.until_stuck()
        request.app[CLIENTS].dropped += 1
        return _LOST

    async def revoked() -> CloseStatus:
        await guard.until_revoked(request)
        return _REVOKED

    async def closing(position: Position) -> CloseStatus:
        await request.app[SHUTDOWN].closing.wait()
        sending.cancel()  # so that the position moves no further
        return position.close_status()

    sending = asyncio.create_task(sender.send())
    parts = (*others, stuck(), revoked(), *([closing(position)] if position else []))
    tasks = [sending, *map(asyncio.create_task, parts)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return next(task for task in tasks if task in done and not task.cancelled()).result()
