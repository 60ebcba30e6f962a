"""The scheduler's end of the connection to the host, which is the process that called `dag.test()`."""

import asyncio
import socket

from slipstream.core.dag.dialects import Choice
from slipstream.core.dag.spec import DagSpec
from slipstream.executors.base import Server
from slipstream.protocol import local_runs, wire
from slipstream.protocol.jobs import Outcome, QueryResult, TimetableJob

_READ_BYTES = 1 << 20


class Host:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._frames = wire.Frames(local_runs.FROM_HOST)
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._specs: asyncio.Queue[DagSpec] = asyncio.Queue()
        self._questions: dict[str, asyncio.Future[QueryResult]] = {}
        self.has_left = False

    def request(self) -> local_runs.Request:
        """Blocks until the host's first message arrives, which says what to run."""
        while (message := self._frames.take()) is None:
            if not (data := self._connection.recv(_READ_BYTES)):
                raise SystemExit(1)
            self._frames.feed(data)
        assert isinstance(message, local_runs.Request)
        return message

    def send(self, message: local_runs.ToHost) -> None:
        self._unsent += wire.frame(message)
        self._has_unsent.set()

    def send_last(self, message: local_runs.Report | local_runs.Refusal) -> None:
        """Sends the final message, after the event loop has ended. This blocks."""
        self._connection.setblocking(True)
        self._connection.sendall(self._unsent + wire.frame(message))

    async def describe(self, shown: Choice | None, environment: dict[str, str]) -> DagSpec:
        self.send(local_runs.Describe(shown=shown, environment=environment))
        return await self._specs.get()

    async def ask(self, job: TimetableJob) -> QueryResult:
        self._questions[job.id] = asyncio.get_running_loop().create_future()
        self.send(job)
        return await self._questions[job.id]

    async def serve(self, server: Server) -> None:
        """Exchanges messages with the host until it closes the connection."""
        self._connection.setblocking(False)
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(self._write())
            while data := await self._read():
                self._frames.feed(data)
                while message := self._frames.take():
                    tasks.create_task(self._receive(message, server))
            self.has_left = True
            writing.cancel()

    async def _read(self) -> bytes:
        try:
            return await asyncio.get_running_loop().sock_recv(self._connection, _READ_BYTES)
        except ConnectionError:
            return b""

    async def _write(self) -> None:
        """Sends the buffered frames.

        Unsent bytes stay in the buffer, so that a cancellation never leaves half a frame.
        """
        loop = asyncio.get_running_loop()
        while await self._has_unsent.wait():
            try:
                del self._unsent[: self._connection.send(self._unsent)]
            except BlockingIOError:
                writable = asyncio.Event()
                loop.add_writer(self._connection, writable.set)
                try:
                    await writable.wait()
                finally:
                    loop.remove_writer(self._connection)
            except ConnectionError:
                return
            if not self._unsent:
                self._has_unsent.clear()

    async def _receive(self, message: local_runs.FromHost, server: Server) -> None:
        match message:
            case local_runs.Described():
                self._specs.put_nowait(message.spec)
            case wire.Asked():
                reply = await server.answer(message.job_id, message.call)
                self.send(wire.Answered(serial=message.serial, reply=reply))
            case wire.Ended(result=Outcome() as outcome):
                await server.finish(message.job_id, outcome)
            case wire.Ended(result=result) if not isinstance(result, Outcome):
                if not (answer := self._questions.pop(message.job_id)).done():
                    answer.set_result(result)
