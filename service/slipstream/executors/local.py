"""Runs jobs on this host, through the supervisor of its home."""

import asyncio
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import structlog

from slipstream.common.masking import maskable, searchable, searchable_message
from slipstream.executors.base import Server, SupervisorSnapshot
from slipstream.executors.launcher import ErrorLog, SupervisorError, outdated_supervisor, reach_supervisor
from slipstream.protocol import wire
from slipstream.protocol.calls import Call
from slipstream.protocol.jobs import (
    CallbackJob,
    Message,
    Outcome,
    Problem,
    QueryJob,
    QueryResult,
    TaskJob,
    file_of,
)

log = structlog.get_logger()

_ASK_TRIES = 3
_RESTART_SECONDS = 1
_READ_BYTES = 1 << 20


class LocalExecutor:
    """Sends jobs to the supervisor, and passes their calls and results to the server.

    `environment` is the whole environment that users' code sees. `parallelism` is only a hint, since callers
    count the slots. `secrets` are masked for every job. `find_secrets` returns the other secrets that occur
    in data that is sent to a job.
    """

    def __init__(
        self,
        home: Path,
        dags: Path,
        environment: Mapping[str, str],
        parallelism: int,
        secrets: Sequence[str] = (),
        find_secrets: Callable[[bytes], Collection[str]] = lambda data: (),
    ) -> None:
        self._find_secrets = find_secrets
        self._home = home.absolute()
        self._environment = dict(environment)
        self._hello = wire.Hello(
            python=os.fsencode(sys.executable),
            dags=os.fsencode(os.path.abspath(dags)),
            cwd=os.getcwdb(),
            environment={os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
            parallelism=parallelism,
            secrets=tuple(dict.fromkeys(maskable(secrets))),
        )
        self._writer: asyncio.StreamWriter | None = None
        self._unsent: list[bytes] = []
        self._supervisor_has_replied = False
        self._crash = ""  # the error with which the last supervisor ended
        self._outdated_pid, self._has_reconnected = 0, asyncio.Event()
        # These futures get None when the connection is lost.
        self._snapshot_requests: deque[asyncio.Future[wire.Roll | None]] = deque()
        self._query_results: dict[str, asyncio.Future[QueryResult | None]] = {}
        self._observers: dict[str, Callable[[Call], None] | None] = {}

    async def run(self, server: Server) -> NoReturn:
        """Raises SupervisorError if the first supervisor cannot start. Later, it keeps trying."""
        errors = ErrorLog(self._home)
        connection = await reach_supervisor(self._home, self._environment)
        self._outdated_pid = outdated_supervisor(self._home, connection)
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._serve_connection(
                    await asyncio.open_unix_connection(sock=connection), server, tasks
                )
                self._outdated_pid, self._crash = 0, errors.last_line()
                if self._crash and not self._supervisor_has_replied:
                    break
                log.warning("lost the task supervisor", **({"error": self._crash} if self._crash else {}))
                while True:
                    try:
                        errors = ErrorLog(self._home)
                        connection = await reach_supervisor(self._home, self._environment)
                        break
                    except SupervisorError as error:
                        log.error(str(error))
                        await asyncio.sleep(_RESTART_SECONDS)
                server.reconnected()
                self._has_reconnected.set()
        raise SupervisorError(self._home, self._crash)

    async def renew(self) -> None:
        if self._outdated_pid:
            log.info("replacing the task supervisor, which was started before the upgrade")
            with suppress(ProcessLookupError):
                os.kill(self._outdated_pid, signal.SIGKILL)
            await self._has_reconnected.wait()

    async def supervisor_snapshot(self) -> SupervisorSnapshot:
        snapshot = await self._request_snapshot(wire.CallRoll())
        return SupervisorSnapshot(snapshot.home, snapshot.supervisor, snapshot.jobs)

    async def home(self) -> str:
        return (await self._request_snapshot(wire.CallRoll(leads=False))).home

    async def _request_snapshot(self, call: wire.CallRoll) -> wire.Roll:
        while True:
            answer: asyncio.Future[wire.Roll | None] = asyncio.get_running_loop().create_future()
            self._snapshot_requests.append(answer)
            self._send(call)
            if snapshot := await answer:
                return snapshot

    def submit(self, job: TaskJob | CallbackJob) -> None:
        if job.run.conf != "{}" and (secrets := self._find_secrets(searchable(job.run.conf))):
            self._send(wire.Carries(job_id=job.id, secrets=tuple(secrets)))
        self._send(job)

    def stop(self, job_id: str, reason: str) -> None:
        self._send(wire.Stop(job_id=job_id, reason=reason))

    def lease(self, stop_at: float, kill_at: float) -> None:
        self._send(wire.Lease(stop_at=stop_at, kill_at=kill_at))

    async def ask(self, job: QueryJob, on_call: Callable[[Call], None] | None = None) -> QueryResult:
        """Run a job and wait for its result. Whatever goes wrong with it is a Problem.

        `on_call` sees each of its calls, before that is answered.
        """
        for _ in range(_ASK_TRIES):
            self._send(job)
            self._query_results[job.id] = asyncio.get_running_loop().create_future()
            self._observers[job.id] = on_call
            try:
                if result := await self._query_results[job.id]:
                    return result
            except asyncio.CancelledError:
                self.stop(job.id, "its answer is no longer needed")
                raise
            finally:
                del self._query_results[job.id], self._observers[job.id]
        cause = f"the task supervisor died {_ASK_TRIES} times while this ran"
        return Problem(cause=f"{cause}: {self._crash}" if self._crash else cause, file=file_of(job))

    def _send(self, message: Message) -> None:
        if self._writer is None:
            self._unsent.append(wire.frame(message))
        elif not self._writer.is_closing():
            self._writer.write(wire.frame(message))

    async def _serve_connection(
        self,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        server: Server,
        tasks: asyncio.TaskGroup,
    ) -> None:
        """Returns when the connection is lost."""
        reader, writer = streams
        frames = wire.Frames(wire.TO_SERVER)
        writer.writelines([wire.frame(self._hello), *self._unsent])
        self._writer, self._unsent = writer, []
        try:
            while data := await reader.read(_READ_BYTES):
                self._supervisor_has_replied = True
                frames.feed(data)
                while message := frames.take():
                    self._receive(message, server, tasks)
        except ConnectionError:
            pass
        finally:
            writer.close()
            self._writer = None
            unanswered: list[asyncio.Future[Any]] = [*self._snapshot_requests, *self._query_results.values()]
            for answer in unanswered:
                if not answer.done():
                    answer.set_result(None)
            self._snapshot_requests.clear()

    def _receive(self, message: wire.ToServer, server: Server, tasks: asyncio.TaskGroup) -> None:
        if isinstance(message, wire.Asked):
            if observe := self._observers.get(message.job_id):
                observe(message.call)
            tasks.create_task(self._answer(server, message, self._writer))
        elif isinstance(message, wire.Roll):
            if not (snapshot := self._snapshot_requests.popleft()).done():
                snapshot.set_result(message)
        elif isinstance(message.result, Outcome):
            tasks.create_task(self._finish(server, message.job_id, message.result, message.secrets))
        elif (answer := self._query_results.get(message.job_id)) and not answer.done():
            answer.set_result(message.result)

    async def _finish(self, server: Server, job_id: str, outcome: Outcome, secrets: tuple[str, ...]) -> None:
        await _remember(server, job_id, secrets)
        await server.finish(job_id, outcome)
        self._send(wire.Committed(job_id=job_id))

    async def _answer(self, server: Server, asked: wire.Asked, origin: asyncio.StreamWriter | None) -> None:
        await _remember(server, asked.job_id, asked.secrets)
        reply = await server.answer(asked.job_id, asked.call)
        if self._writer is origin:  # A new supervisor would match this serial number to a different call.
            secrets = () if reply.content else self._find_secrets(searchable_message(reply))
            self._send(wire.Answered(serial=asked.serial, reply=reply, secrets=tuple(secrets)))


async def _remember(server: Server, job_id: str, secrets: tuple[str, ...]) -> None:
    if secrets and (refused := (await server.answer(job_id, wire.RememberSecrets(secrets=secrets))).refused):
        log.warning("could not store a task's secrets for later masking", job=job_id, because=refused)
