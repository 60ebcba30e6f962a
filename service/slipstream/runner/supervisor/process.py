"""The supervisor's handle on one process: its connections, its output and its exit."""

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
# After a large read of output, reading pauses for this many times as long as the read took.
_PAUSE_FACTOR = 20


class ProcessOwner(Protocol):
    """What a process is assigned to: a job, a fork server, or the wait between two tasks."""

    secrets: tuple[str, ...]  # the secrets in `request`, which the process must know before it begins

    @property
    def request(self) -> Message | None:
        """The first message that the process is sent, which tells it what to do."""

    def process_assigned(self, process: "Process") -> None: ...

    def process_unavailable(self, why: str) -> None:
        """Called when the fork server that was to supply a process has died."""

    def receive(self, connection: Connection, message: FromProcess) -> None: ...

    def write(self, output: bytes) -> None: ...

    def exited(self, exit_info: Exited | None) -> None:
        """Called after the process has exited and all of its messages have been handled.

        `exit_info` is None if its fork server died before reporting the exit, or if it has detached.
        """


class Process:
    def __init__(self, loop: Loop, reaper: Reaper, pid: int, socket: int, output: int) -> None:
        self.pid = pid
        self._loop = loop
        self._reaper = reaper
        self._owner: ProcessOwner | None = None
        self._connections: list[Connection] = []
        self.link = self._add_connection(socket)
        self._output: int | None = output
        os.set_blocking(output, False)
        self._watching = False
        self._watch_output(True)

    def assign_to(self, owner: ProcessOwner) -> bool:
        """Give the process to an owner. Returns False if the process has died while it waited."""
        if owner.secrets:
            self.link.send(Hide(secrets=owner.secrets))
        if owner.request and not self.link.send(owner.request):
            return False
        self._owner = owner
        owner.process_assigned(self)
        return True

    def signal(self, number: int) -> None:
        if self.pid in self._reaper.expected:
            processes.send_signal(self.pid, number)

    def terminate(self) -> None:
        if self.pid in self._reaper.expected:
            processes.terminate(self.pid)

    def detach(self) -> None:
        """Hand the process its own output to read, and from now on treat it as if it had exited."""
        self._read_output(_LARGEST_PIPE)
        if self._output is not None:
            self.link.send_descriptor(self._output)
        self._close_output()
        self._reaper.notify_exit(self.pid, None)

    def exited(self, exit_info: Exited | None) -> None:
        while self._connections:
            connection = self._connections[0]
            connection.drain()
            connection.close()
        if self._owner:
            self._owner.exited(exit_info)
        else:
            self.release()

    def drain_output(self) -> None:
        """Give the owner the output that is still in the pipe.

        The connections of open calls are closed, so that the next owner gets none of them.
        """
        self._read_output(_LARGEST_PIPE)
        for connection in self._connections[1:]:
            connection.close()

    def release(self) -> None:
        """Detach the owner, after giving it the remaining output, and close the connections."""
        self.drain_output()
        self._owner = None
        self._close_output()
        for connection in self._connections.copy():
            connection.close()

    def _add_connection(self, fd: int) -> Connection:
        self._connections.append(Link(self._loop, fd, FROM_PROCESS, self._receive, self._connection_closed))
        return self._connections[-1]

    def _receive(self, connection: Connection, message: FromProcess) -> None:
        if isinstance(message, Dial):
            # The kernel drops the descriptor if we are at the limit of open files, and the caller notices.
            if connection.descriptors:
                self._add_connection(connection.descriptors.popleft()).drain()
        elif self._owner:
            self._owner.receive(connection, message)

    def _connection_closed(self, connection: Connection, error: DecodeError | None) -> None:
        self._connections.remove(connection)
        if error and self._owner:
            self._owner.write(f"The process sent a message that cannot be read: {error}\n".encode())
            self.signal(signal.SIGKILL)

    def _output_ready(self) -> None:
        """Read output. Reading pauses for a process that keeps its pipe full while other jobs are active."""
        began = time.monotonic()
        if (
            self._read_output(READ_BYTES) >= READ_BYTES // 2
            and began - self._loop.last_message_at < _BUSY_SECONDS
        ):
            self._watch_output(False)
            pause = min(_PAUSE_FACTOR * (time.monotonic() - began), _BUSY_SECONDS)
            self._loop.set_timer(self, pause, partial(self._watch_output, True))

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
