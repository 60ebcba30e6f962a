"""The supervisor's handle on one process: its sockets, its output and its end."""

import os
import signal
import time
from functools import partial
from typing import Protocol

from msgspec import DecodeError

from slipstream.protocol.jobs import Message
from slipstream.protocol.wire import FROM_PROCESS, Dial, Exited, FromProcess, Hide
from slipstream.runner import processes
from slipstream.runner.supervisor.loop import READ_BYTES, Link, Loop
from slipstream.runner.supervisor.reaper import Reaper

Connection = Link[FromProcess]
_LARGEST_PIPE = 1 << 20
_BUSY_SECONDS = 0.05  # after a message, more are likely
_REST_FACTOR = 20  # how much longer a flood of output then waits than it took


class ProcessOwner(Protocol):
    """What a process is used for: a job, or being a parent."""

    secrets: tuple[str, ...]  # those in its order, which the process has to know before it begins

    @property
    def order(self) -> Message | None:
        """What the process is told first."""

    def moved_in(self, process: "Process") -> None: ...

    def stranded(self, why: str) -> None:
        """The parent that was to supply a process has died."""

    def receive(self, line: Connection, message: FromProcess) -> None: ...

    def write(self, output: bytes) -> None: ...

    def exited(self, death: Exited | None) -> None:
        """All of its messages have been handled. `death` is None if its parent died with that news."""


class Process:
    def __init__(self, loop: Loop, reaper: Reaper, pid: int, socket: int, output: int) -> None:
        self.pid = pid
        self._loop = loop
        self._reaper = reaper
        self._owner: ProcessOwner | None = None
        self._lines: list[Connection] = []
        self.link = self._add_line(socket)
        self._output: int | None = output
        os.set_blocking(output, False)
        self._watching = False
        self._watch_output(True)

    def lease(self, owner: ProcessOwner) -> bool:
        """False if the process has died while it waited."""
        if owner.secrets:
            self.link.send(Hide(secrets=owner.secrets))
        if owner.order and not self.link.send(owner.order):
            return False
        self._owner = owner
        owner.moved_in(self)
        return True

    def signal(self, number: int) -> None:
        if self.pid in self._reaper.expected:
            processes.send_signal(self.pid, number)

    def terminate(self) -> None:
        if self.pid in self._reaper.expected:
            processes.terminate(self.pid)

    def exited(self, death: Exited | None) -> None:
        while self._lines:
            line = self._lines[0]
            line.drain()
            line.close()
        if self._owner:
            self._owner.exited(death)
        else:
            self.vacate()

    def hear_out(self) -> None:
        """Give the tenant the output that is still in the pipe, and leave none of its calls to the next."""
        self._read_output(_LARGEST_PIPE)
        for line in self._lines[1:]:
            line.close()

    def vacate(self) -> None:
        """The tenant gets the last of the output, and nothing after that."""
        self.hear_out()
        self._owner = None
        self._close_output()
        for line in self._lines.copy():
            line.close()

    def _add_line(self, fd: int) -> Connection:
        self._lines.append(Link(self._loop, fd, FROM_PROCESS, self._receive, self._line_closed))
        return self._lines[-1]

    def _receive(self, line: Connection, message: FromProcess) -> None:
        if isinstance(message, Dial):
            if line.descriptors:  # the kernel drops one for which we have no room, and the caller notices
                self._add_line(line.descriptors.popleft()).drain()
        elif self._owner:
            self._owner.receive(line, message)

    def _line_closed(self, line: Connection, error: DecodeError | None) -> None:
        self._lines.remove(line)
        if error and self._owner:
            self._owner.write(f"The process sent a message that cannot be read: {error}\n".encode())
            self.signal(signal.SIGKILL)

    def _output_ready(self) -> None:
        """A process that keeps its pipe full gives way while other jobs come and go."""
        began = time.monotonic()
        if (
            self._read_output(READ_BYTES) >= READ_BYTES // 2
            and began - self._loop.last_message_at < _BUSY_SECONDS
        ):
            self._watch_output(False)
            rest = min(_REST_FACTOR * (time.monotonic() - began), _BUSY_SECONDS)
            self._loop.set_timer(self, rest, partial(self._watch_output, True))

    def _watch_output(self, wanted: bool) -> None:
        if self._output is not None and wanted != self._watching:
            self._watching = wanted
            if wanted:
                self._loop.watch(self._output, self._output_ready)
            else:
                self._loop.unwatch(self._output)

    def _read_output(self, limit: int) -> int:
        """Returns how many bytes there were."""
        count = 0
        for _ in range(limit // READ_BYTES):
            if self._output is None:
                break
            try:
                output = os.read(self._output, READ_BYTES)
            except BlockingIOError:
                break
            if not output:
                self._close_output()
            elif self._owner:
                self._owner.write(output)
            count += len(output)
        return count

    def _close_output(self) -> None:
        if self._output is not None:
            self._watch_output(False)
            os.close(self._output)
            self._output = None
