"""The supervisor's side of its connections to servers: it accepts jobs, and sends back results and calls."""

import itertools
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError
from msgspec.structs import replace

from slipstream.protocol import wire
from slipstream.protocol.calls import Call
from slipstream.protocol.jobs import CallbackJob, Job, Outcome, Result, TaskJob
from slipstream.runner.supervisor.attempt import Attempt
from slipstream.runner.supervisor.exit_status import OomKills
from slipstream.runner.supervisor.fork_servers import ForkServerPool
from slipstream.runner.supervisor.jobs import RunningJob
from slipstream.runner.supervisor.loop import Link, Loop
from slipstream.runner.supervisor.output import LogFile
from slipstream.runner.supervisor.process import Connection, ProcessOwner
from slipstream.runner.supervisor.query import Query
from slipstream.runner.supervisor.reaper import Reaper
from slipstream.runner.supervisor.results import Results

Server = Link[wire.FromServer]

_FIRST_SERVER_SECONDS = 10
_REMEMBERED_JOBS = 1024
_FULL_DISK_SECONDS = 1  # between retries of a write that failed


class Identity(NamedTuple):
    home: str  # its path
    home_id: str
    supervisor_id: str
    process_tag: str


class _OpenCall(NamedTuple):
    job: RunningJob
    connection: Connection | None
    asked: wire.Asked


class ServerConnection:
    def __init__(self, identity: Identity, listener: socket.socket, results: Results) -> None:
        self._identity = identity
        self._listener = listener
        self._results = results
        self._loop = Loop()
        self._reaper = Reaper(self._loop, identity.process_tag)
        self._pools: dict[Server, ForkServerPool] = {}
        self._servers: list[Server] = []  # the first gets the results and calls of attempts
        self._leader: Server | None = None
        self._lease: wire.Lease | None = None
        self._connection_count = 0
        self._expecting_server = True
        self._jobs: dict[str, RunningJob] = {}
        self._query_servers: dict[RunningJob, Server] = {}  # the server that sent each query job
        # The ids of recently committed jobs, so that a job which is sent again is not run again.
        self._committed: dict[str, None] = {}
        self._calls: dict[int, _OpenCall] = {}
        self._pending_secrets: dict[str, tuple[str, ...]] = {}  # the secrets of jobs that are about to arrive
        self._serials = itertools.count()
        # For each connection that sent `StopTasks`, the jobs whose outcomes it waits to see committed.
        self._stop_requests: dict[Server, set[str]] = {}
        self._unfinished_logs: deque[LogFile] = deque(maxlen=_REMEMBERED_JOBS)
        self.oom_kills = OomKills()

    def serve(self) -> None:
        """Returns when there is neither work nor a server."""
        self._listener.setblocking(False)
        self._loop.watch(self._listener.fileno(), self._accept)
        self._loop.set_timer(self, _FIRST_SERVER_SECONDS, self._stop_expecting)
        while (
            self._expecting_server
            or self._connection_count
            or self._jobs
            or self._reaper.is_busy()
            or not self._results.are_saved()
        ):
            self._loop.run_once()

    def forward(self, job: ProcessOwner, connection: Connection | None, call: Call) -> None:
        assert isinstance(job, RunningJob)
        asked = wire.Asked(
            serial=next(self._serials), job_id=job.request.id, call=call, secrets=job.secrets_in(call)
        )
        self._calls[asked.serial] = _OpenCall(job, connection, asked)
        if server := self._server_of(job):
            server.send(asked)

    def save_outcome(self, job: RunningJob, outcome: Outcome) -> None:
        self._record(wire.Ended(job_id=job.request.id, result=outcome, secrets=job.secrets_in(outcome)))

    def close_log(self, log: LogFile) -> None:
        if not log.close():
            self._unfinished_logs.append(log)
            self._schedule_write_retry()

    def ended(self, job: RunningJob, result: Result) -> None:
        ended = wire.Ended(job_id=job.request.id, result=result, secrets=job.secrets_in(result))
        if isinstance(job, Attempt):
            self._record(ended)
            # The journal is not encrypted, so it gets only the secrets that are stored anyway. The server
            # gets the others too.
            if job.own_secrets:
                ended = replace(ended, secrets=(*ended.secrets, *job.own_secrets))
        if server := self._server_of(job):
            server.send(ended)
        if self._jobs.get(job.request.id) is job:
            del self._jobs[job.request.id]
        self._query_servers.pop(job, None)
        for serial in [serial for serial, call in self._calls.items() if call.job is job]:
            if connection := self._calls.pop(serial).connection:
                connection.close()

    def _record(self, entry: wire.Ended | wire.Committed) -> None:
        self._results.record(entry)
        if not self._results.are_saved():
            self._schedule_write_retry()

    def _schedule_write_retry(self) -> None:
        self._loop.set_timer(self._results, _FULL_DISK_SECONDS, self._retry_writes)

    def _retry_writes(self) -> None:
        self._results.retry_write()
        for _ in range(len(self._unfinished_logs)):
            self.close_log(self._unfinished_logs.popleft())
        if not self._results.are_saved():
            self._schedule_write_retry()

    def _stop_tasks(self, requester: Server, reason: str) -> None:
        attempts = [job for job in self._jobs.values() if isinstance(job, Attempt)]
        for attempt in attempts:
            attempt.forbid_detaching(reason)
        tasks = [attempt for attempt in attempts if attempt.would_lose_a_try]
        self._stop_requests[requester] = {task.request.id for task in tasks}
        for task in tasks:
            task.stop(reason)
        self._close_finished_stop_requests()

    def _lease_ended(self) -> None:
        assert self._lease
        for job in list(self._jobs.values()):
            job.stop("its worker had lost the server, and its lease ran out")
            job.kill_by(self._lease.kill_at)

    def _close_finished_stop_requests(self) -> None:
        for requester, job_ids in list(self._stop_requests.items()):
            if not any(job_id in self._jobs or job_id in self._results.uncommitted for job_id in job_ids):
                requester.close()

    def _server_of(self, job: RunningJob) -> Server | None:
        if isinstance(job, Query):
            return self._query_servers.get(job)
        return self._servers[0] if self._servers else None

    def _stop_expecting(self) -> None:
        self._expecting_server = False

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        self._stop_expecting()
        self._connection_count += 1
        Link(self._loop, connection.detach(), wire.FROM_SERVER, self._receive, self._disconnected)

    def _receive(self, server: Server, message: wire.FromServer) -> None:
        match message:
            case wire.Committed(job_id=job_id):
                self._record(message)
                self._close_finished_stop_requests()
                self._committed[job_id] = None
                if len(self._committed) > _REMEMBERED_JOBS:
                    del self._committed[next(iter(self._committed))]
            case wire.Answered():
                if (call := self._calls.pop(message.serial, None)) and call.connection:
                    if secrets := call.job.masker.add(message.secrets):
                        call.connection.send(wire.Hide(secrets=tuple(secrets)))
                    call.connection.send(message.reply)
                    call.job.answered()
            case wire.Carries():
                self._pending_secrets[message.job_id] = message.secrets
            case wire.Stop():
                if job := self._jobs.get(message.job_id):
                    job.stop(message.reason)
            case wire.StopTasks():
                self._stop_tasks(server, message.reason)
            case wire.Lease():
                self._lease = message
                self._loop.set_timer(wire.Lease, message.stop_at - time.monotonic(), self._lease_ended)
            case wire.CallRoll():
                if message.leads:
                    self._leader = server
                    self._set_server_order(
                        [server, *(other for other in self._servers if other is not server)]
                    )
                running = (job_id for job_id, job in self._jobs.items() if isinstance(job, Attempt))
                jobs = frozenset((*running, *self._results.uncommitted))
                identity = self._identity
                server.send(wire.Roll(home=identity.home_id, supervisor=identity.supervisor_id, jobs=jobs))
            case wire.Hello():
                home, process_tag = self._identity.home, self._identity.process_tag
                self._pools[server] = ForkServerPool(
                    self._loop, self._reaper, message, home, process_tag, self.forward
                )
                self._set_server_order([*self._servers, server])
            case _:
                self._start(server, message)

    def _start(self, server: Server, job: Job) -> None:
        secrets = self._pending_secrets.pop(job.id, ())
        if job.id in self._jobs or job.id in self._results.uncommitted or job.id in self._committed:
            return
        running: RunningJob
        if isinstance(job, TaskJob | CallbackJob):
            # The sender is a former leader that was frozen, and the new leader has dealt with the job.
            if self._leader not in (None, server):
                return
            running = Attempt(self, self._pools[server], job, f"{self._identity.home}/logs")
        else:
            running = Query(self, self._pools[server], job)
            self._query_servers[running] = server
        running.secrets = tuple(running.masker.add(secrets))
        if self._lease and time.monotonic() > self._lease.stop_at:
            self.ended(running, Outcome(state="failed", error="lost: its worker's lease had run out"))
            return
        self._jobs[job.id] = running
        running.start()

    def _disconnected(self, server: Server, error: DecodeError | None) -> None:
        if error:
            with suppress(OSError):  # the disk may be full
                print(f"A server sent a message that cannot be read: {error}", file=sys.stderr)
        self._stop_requests.pop(server, None)
        self._connection_count -= 1
        self._set_server_order([other for other in self._servers if other is not server])
        for job in [job for job, requester in self._query_servers.items() if requester is server]:
            del self._query_servers[job], self._jobs[job.request.id]
            job.stop("its server has gone")
        if pool := self._pools.pop(server, None):
            pool.retire()

    def _set_server_order(self, servers: list[Server]) -> None:
        """Set the order of servers.

        A new first server is sent all uncommitted results and unanswered calls.
        """
        changed = servers[:1] != self._servers[:1]
        self._servers = servers
        if changed and servers:
            for job_id, ended in self._results.uncommitted.items():
                if job_id not in self._jobs:
                    servers[0].send(ended)
            for call in self._calls.values():
                if isinstance(call.job, Attempt) and not (call.connection and call.connection.closed):
                    servers[0].send(call.asked)
