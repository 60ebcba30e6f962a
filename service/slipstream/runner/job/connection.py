"""A runner process's connection to the supervisor."""

import _socket  # `socket` only adds conversions, which cost a fresh process many copied pages
import os
from array import array
from contextlib import closing, suppress
from typing import NoReturn

from slipstream.protocol import wire
from slipstream.protocol.calls import ALWAYS_KNOWN_CALLS, Call, Reply
from slipstream.protocol.jobs import Message
from slipstream.runner import processes
from slipstream.sdk.runtime import masking

_READ_BYTES = 1 << 16
_ATOMIC_BYTES = 1 << 11  # no other writer's bytes can get into a write of this size
_DIAL = wire.frame(wire.Dial())
_UNKNOWN_CALL = (
    "the task supervisor was started before Slipstream was upgraded, and does not know the call {}."
    " It is replaced at the first moment when no task runs; try again then"
)


class Connection:
    """Each call gets a socket of its own, so threads, forks and signal handlers can call with no lock."""

    def __init__(self, fd: int, job_pid: int = 0) -> None:
        self.fd = fd
        self.job_pid = job_pid  # the process that has the job, of which this one may be a fork
        self._frames = wire.Frames(wire.TO_PROCESS)
        self._known_calls: tuple[str, ...] | None = None

    def receive(self) -> wire.ToProcess:
        while not (message := self.take()):
            self.fill()
        return message

    def take(self) -> wire.ToProcess | None:
        while isinstance(message := self._frames.take(), wire.Hide):
            masking.known.add(message.secrets)
        return message

    def discard_buffered(self) -> None:
        """Drop buffered messages, which were meant for the fork server."""
        self._frames.clear()

    def fill(self) -> None:
        try:
            data = os.read(self.fd, _READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self._closed()
        self._frames.feed(data)

    def send(self, message: Message) -> None:
        self.send_frame(wire.frame(message))

    def send_frame(self, frame: bytes) -> None:
        try:
            if len(frame) <= _ATOMIC_BYTES:
                os.write(self.fd, frame)
            else:
                with closing(self._open_extra_socket()) as extra:
                    extra.sendall(frame)
        except ConnectionError:
            self._closed()

    def send_with_descriptors(self, frame: bytes, *descriptors: int) -> None:
        wrapped = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, self.fd)
        try:
            wrapped.setblocking(True)  # whatever default timeout the user's code has set
            wrapped.sendmsg([frame], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array("i", descriptors))])
        except ConnectionError:
            self._closed()
        finally:
            wrapped.detach()

    def call(self, call: Call | wire.Hide) -> Reply:
        if not isinstance(call, (ALWAYS_KNOWN_CALLS, wire.Hide)):
            if self._known_calls is None:
                self._known_calls = self.call(wire.Hide(secrets=())).known_calls
            if type(call).__name__ not in self._known_calls:
                return Reply(refused=_UNKNOWN_CALL.format(type(call).__name__))
        with closing(self._open_extra_socket()) as extra:
            with suppress(ConnectionError):  # receiving will notice
                extra.sendall(wire.frame(call))
            reply = Connection(extra.fileno(), self.job_pid).receive()
        assert isinstance(reply, Reply)
        return reply

    def _open_extra_socket(self) -> _socket.socket:
        ours, theirs = _socket.socketpair()
        ours.setblocking(True)
        self.send_with_descriptors(_DIAL, theirs.fileno())
        theirs.close()
        return ours

    def _closed(self) -> NoReturn:
        """Kill this process and its descendants, unless a successful task has left it running.

        Without a supervisor no result can be saved, and their jobs will be tried again.
        """
        if processes.is_detached(self.job_pid, processes.OWN_TAG):
            raise RuntimeError("the task that started this process has ended, so it cannot call the server")
        processes.kill_trees([os.getpid()], sparing=processes.OWN_TAG)
        os._exit(1)
