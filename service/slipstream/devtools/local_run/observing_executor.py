"""Sits between a local run's scheduler and its executor, to observe each job and each call from a task."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NoReturn

from msgspec.structs import replace

from slipstream.devtools.local_run.caller_connection import Host
from slipstream.devtools.local_run.dag_loading import Catalogue
from slipstream.devtools.local_run.reporter import Reporter
from slipstream.executors.base import Server, SupervisorSnapshot
from slipstream.protocol.calls import Call, FindDag, Reply, SetVariable, TriggerRun
from slipstream.protocol.jobs import CallbackJob, Outcome, QueryJob, QueryResult, TaskJob, TimetableJob
from slipstream.protocol.local_runs import Request
from slipstream.protocol.wire import AnyCall
from slipstream.services.context import Runner

_NEVER = datetime(9999, 1, 1, tzinfo=UTC)


class LocalRunRunner:
    """Acts as the executor for the scheduler, and as the server for the real executor and the host."""

    _server: Server
    _tasks: asyncio.TaskGroup

    def __init__(
        self, local: Runner, catalogue: Catalogue, reporter: Reporter, request: Request, host: Host | None
    ) -> None:
        self._local, self._catalogue, self._reporter, self._request = local, catalogue, reporter, request
        self._host = host
        self._jobs: dict[str, TaskJob | CallbackJob] = {}
        self._in_processes: set[str] = set()
        self._ancestors: dict[tuple[str, str], frozenset[str]] = {}  # the DAGs whose runs led to a run
        self._stopping = False
        self.writes: list[SetVariable] = []

    @property
    def has_jobs(self) -> bool:
        return bool(self._in_processes)

    def stop_all(self, reason: str) -> None:
        self._stopping = True
        for job_id in self._in_processes:
            self._local.stop(job_id, reason)

    def _host_of(self, dag_id: str) -> Host | None:
        return self._host if self._request.hosted and dag_id == self._request.dag_id else None

    # These methods are the executor's interface, which the scheduler calls.

    async def run(self, server: Server) -> NoReturn:
        self._server = server
        async with asyncio.TaskGroup() as self._tasks:
            if self._host:
                self._tasks.create_task(self._host.serve(self))
            await self._local.run(self)
        raise AssertionError("an executor runs until cancelled")

    async def supervisor_snapshot(self) -> SupervisorSnapshot:
        outside_supervisor = self._jobs.keys() - self._in_processes
        snapshot = await self._local.supervisor_snapshot()
        return replace(snapshot, jobs=snapshot.jobs | outside_supervisor)

    async def renew(self) -> None:
        await self._local.renew()

    async def home(self) -> str:
        return await self._local.home()

    def submit(self, job: TaskJob | CallbackJob) -> None:
        if self._stopping:
            return
        self._jobs[job.id] = job
        if self._reporter.is_left_out(job.run.dag_id, job.task.map_index if job.task else None):
            self._tasks.create_task(self.finish(job.id, Outcome(state="skipped", callbacks_done=True)))
        elif host := self._host_of(job.run.dag_id):
            self._reporter.started(job)
            host.send(job)
        else:
            self._reporter.started(job)
            self._in_processes.add(job.id)
            self._local.submit(job)

    def stop(self, job_id: str, reason: str) -> None:
        self._local.stop(job_id, reason)

    async def ask(self, job: QueryJob, on_call: Callable[[Call], None] | None = None) -> QueryResult:
        if isinstance(job, TimetableJob) and (host := self._host_of(job.dag_id)):
            return await host.ask(job)
        return await self._local.ask(job, on_call)

    # These methods are the server's interface, which the real executor and the host call.

    async def finish(self, job_id: str, outcome: Outcome) -> None:
        self._reporter.ended(job_id, outcome)
        # An outcome without an end time is committed on its own, so it is reported before its downstream
        # tasks start.
        await self._server.finish(job_id, replace(outcome, ended_at=None))
        self._jobs.pop(job_id, None)
        self._in_processes.discard(job_id)

    async def answer(self, job_id: str, call: AnyCall) -> Reply:
        # Calls from a parse load no further DAG.
        if isinstance(call, FindDag | TriggerRun) and job_id in self._jobs:
            await self._catalogue.provide(call.dag_id)
            if isinstance(call, TriggerRun):
                call = self._without_loop(self._jobs[job_id], call)
        reply = await self._server.answer(job_id, call)
        if isinstance(call, SetVariable) and not reply.refused:
            self.writes.append(call)
        return reply

    def reconnected(self) -> None:
        self._server.reconnected()

    def _without_loop(self, job: TaskJob | CallbackJob, call: TriggerRun) -> TriggerRun:
        """Keeps a triggered run queued if a run of the same DAG led to it.

        Otherwise DAGs that trigger themselves or each other would never let the local run end.
        """
        chain = self._ancestors.get((job.run.dag_id, job.run.run_id), frozenset()) | {job.run.dag_id}
        self._ancestors[call.dag_id, call.run_id] = chain
        if call.dag_id not in chain:
            return call
        self._reporter.show(f"The new run of {call.dag_id} stays queued, since a run of that DAG led to it.")
        return replace(call, run_after=_NEVER, reset=False)
