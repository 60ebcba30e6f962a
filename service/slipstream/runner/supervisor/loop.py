"""A minimal event loop, and sockets that never block it. Importing asyncio would double the process."""

import math
import os
import selectors
import socket
import time
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec import DecodeError, msgpack

from slipstream.protocol.jobs import Message
from slipstream.protocol.wire import Frames, frame

READ_BYTES = 1 << 16  # from one descriptor in one turn, so that none starves the others
_LONGEST_SLEEP = 3600
_ROOM_FOR_DESCRIPTORS = socket.CMSG_SPACE(64)

M = TypeVar("M")


class Loop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._timers: dict[object, tuple[float, Callable[[], None]]] = {}
        self._next_timer = math.inf  # may be earlier than the next timer, but never later
        self.last_message_at = -math.inf

    def watch(self, fd: int, ready: Callable[[], object]) -> None:
        self._selector.register(fd, selectors.EVENT_READ, ready)

    def watch_writes(self, fd: int, ready: Callable[[], object], wanted: bool) -> None:
        self._selector.modify(fd, selectors.EVENT_READ | (selectors.EVENT_WRITE if wanted else 0), ready)

    def unwatch(self, fd: int) -> None:
        self._selector.unregister(fd)

    def set_timer(self, owner: object, seconds: float, callback: Callable[[], None]) -> None:
        """Set the owner's timer. Each owner has only one, so this replaces any earlier timer."""
        due = time.monotonic() + seconds
        self._timers[owner] = due, callback
        self._next_timer = min(self._next_timer, due)

    def cancel_timer(self, owner: object) -> None:
        self._timers.pop(owner, None)

    def run_once(self) -> None:
        """Wait for an event or a timer, and handle it.

        A handler may be called when there is nothing to do.
        """
        for key, _ in self._selector.select(min(self._next_timer - time.monotonic(), _LONGEST_SLEEP)):
            key.data()
        if (now := time.monotonic()) >= self._next_timer:
            for owner, timer in list(self._timers.items()):
                if timer[0] <= now and self._timers.get(owner) is timer:
                    del self._timers[owner]
                    timer[1]()
            self._next_timer = min((due for due, _ in self._timers.values()), default=math.inf)


class Link(Generic[M]):
    """Sends and receives messages over a socket.

    `on_close` gets the error if the peer sent a message that cannot be decoded.
    """

    def __init__(
        self,
        loop: Loop,
        fd: int,
        decoder: "msgpack.Decoder[M]",
        on_message: Callable[["Link[M]", M], None],
        on_close: Callable[["Link[M]", DecodeError | None], None],
    ) -> None:
        self._loop = loop
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self._socket.setblocking(False)
        self._frames = Frames(decoder)
        self._on_message = on_message
        self._on_close = on_close
        self._unsent = bytearray()
        self.descriptors: deque[int] = deque()  # arrived with messages, for their handler to take
        self.closed = False
        loop.watch(fd, self._ready)

    def send(self, message: Message) -> bool:
        """Returns False if the peer is known to be gone."""
        if self.closed:
            return False
        backlog = bool(self._unsent)
        self._unsent += frame(message)
        if backlog:
            return True
        delivered = self._write()
        if self._unsent:
            self._loop.watch_writes(self._socket.fileno(), self._ready, True)
        return delivered

    def send_descriptor(self, fd: int) -> None:
        """Send it with one byte, which is no frame. So nothing may follow."""
        with suppress(OSError):  # the peer is gone
            socket.send_fds(self._socket, [b"\0"], [fd])

    def drain(self) -> None:
        """Handle all that a peer sent before it died."""
        while self._read():
            pass

    def close(self, error: DecodeError | None = None) -> None:
        if not self.closed:
            self.closed = True
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            while self.descriptors:
                os.close(self.descriptors.pop())
            self._on_close(self, error)

    def _ready(self) -> None:
        if self._unsent and not self.closed:
            self._write()
            if not self._unsent:
                self._loop.watch_writes(self._socket.fileno(), self._ready, False)
        self._read()

    def _write(self) -> bool:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # a later read closes the link, after handling what the peer had already sent
            self._unsent.clear()
            return False
        return True

    def _read(self) -> bool:
        if self.closed:
            return False
        try:
            data, attachments, _, _ = self._socket.recvmsg(READ_BYTES, _ROOM_FOR_DESCRIPTORS)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            self.close()
            return False
        for _, _, packed in attachments:
            for fd in array("i", packed):
                os.set_inheritable(fd, False)
                self.descriptors.append(fd)
        self._loop.last_message_at = time.monotonic()
        self._frames.feed(data)
        try:
            while not self.closed and (message := self._frames.take()):
                self._on_message(self, message)
        except DecodeError as error:
            self.close(error)
        return True
