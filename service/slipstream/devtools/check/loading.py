"""Loads DAG files for `slipstream check` through the server's own runner, in a temporary home."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from slipstream.cli.support.options import Loading
from slipstream.common.capacity import capacity
from slipstream.common.errors import SlipstreamError, first_of
from slipstream.common.ids import job_id
from slipstream.core.settings import Settings
from slipstream.core.timetables.schedules import Plan, Question
from slipstream.dag_processing.folder import DagFolder
from slipstream.dag_processing.source import File
from slipstream.executors.launcher import wait_for_supervisor_exit
from slipstream.executors.local import LocalExecutor
from slipstream.protocol.jobs import (
    Code,
    GetSetting,
    Outcome,
    Parsed,
    ParseJob,
    Problem,
    Program,
    QueryJob,
    QueryResult,
    Reply,
    SetVariable,
    TimetableJob,
)
from slipstream.protocol.wire import AnyCall
from slipstream.services.timetables import ANSWER_SECONDS

NO_DATABASE = "`slipstream check` has no database"
_AT_ONCE = capacity().processes(min(2 * capacity().cpus, 16))
_FROM_DISK = ""  # an empty snapshot id makes the runner read the files from disk


class Target(NamedTuple):
    folder: Path  # the DAG folder: its files import from it, and share dialects and DAG ids
    part: str  # the file or folder below it that was asked about, or "" for all
    alone: bool  # true for a file outside any DAG folder, whose neighbours are then not loaded

    @classmethod
    def of(cls, path: Path, dags: Path) -> Self:
        path, dags = (Path(os.path.abspath(each.expanduser())) for each in (path, dags))
        if not path.is_relative_to(dags):
            dags = (
                path if path.is_dir() else next((up for up in path.parents if up.name == "dags"), path.parent)
            )
            if path.is_file() and dags.name != "dags":
                return cls(dags, path.name, alone=True)
        return cls(dags, "/".join(path.relative_to(dags).parts), alone=False)

    def covers(self, name: str) -> bool:
        return not self.part or f"{name}/".startswith(f"{self.part}/")


class Loaded(NamedTuple):
    result: Parsed | Problem
    lacked: list[GetSetting]  # the variables and connections that it read and the environment lacks


class _NoDatabase:
    """Answers a DAG file's calls as an empty database would.

    A variable that a file sets lasts only for that parse.
    """

    def __init__(self) -> None:
        self.lacked: dict[str, list[GetSetting]] = {}
        self._variables: dict[tuple[str, str], str | None] = {}

    async def answer(self, job_id: str, call: AnyCall) -> Reply:
        if isinstance(call, SetVariable):
            self._variables[job_id, call.key] = call.value
            return Reply()
        if not isinstance(call, GetSetting):
            return Reply(refused=f"it asks about runs as it loads, and {NO_DATABASE}")
        if call.kind == "variable" and (job_id, call.key) in self._variables:
            return Reply(text=self._variables[job_id, call.key])
        self.lacked.setdefault(job_id, []).append(call)
        return Reply()

    async def finish(self, job_id: str, outcome: Outcome) -> None:
        raise AssertionError("a check runs no task")

    def reconnected(self) -> None:
        """Nothing is needed here, since the executor resubmits its unanswered query jobs by itself."""


class Loader:
    def __init__(self, settings: Settings, executor: LocalExecutor, database: _NoDatabase) -> None:
        self.settings = settings
        self._executor, self._database = executor, database
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def scan(self, *, deep: bool) -> tuple[dict[str, File], dict[str, bytes]]:
        try:
            return DagFolder(self.settings, deep=deep).scan({})
        except OSError as error:
            raise SlipstreamError(f"cannot read the folder {self.settings.dags}: {error.strerror}") from error

    async def load(self, name: str, file: File) -> Loaded:
        if file.problem:
            return Loaded(Problem(cause=file.problem), [])
        job = ParseJob(
            id=_new_id(), file=name, snapshot=_FROM_DISK, timeout=self.settings.parse_seconds, inspects=True
        )
        result = await self._ask(job)
        assert isinstance(result, Parsed | Problem)
        return Loaded(result, self._database.lacked.pop(job.id, []))

    async def ask_timetable(self, program: Program, dag_id: str, question: Question) -> Plan | Problem:
        code = Code(program, _FROM_DISK)
        result = await self._ask(
            TimetableJob(id=_new_id(), code=code, dag_id=dag_id, question=question, timeout=ANSWER_SECONDS)
        )
        assert isinstance(result, Plan | Problem)
        return result

    async def _ask(self, job: QueryJob) -> QueryResult:
        async with self._slots:
            return await self._executor.ask(job)


@contextlib.asynccontextmanager
async def loader_for(folder: Path, loading: Loading) -> AsyncIterator[Loader]:
    with tempfile.TemporaryDirectory(prefix="slipstream-check-") as home:
        settings = loading.settings(dags=folder, home=Path(home), parallelism=_AT_ONCE)
        process_environment, database = loading.process_environment, _NoDatabase()
        executor = LocalExecutor(
            settings.home,
            settings.dags,
            process_environment.for_tasks(settings),
            _AT_ONCE,
            process_environment.secrets,
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(executor.run(database))
                # Once this returns, the supervisor is up and has its lock.
                await executor.supervisor_snapshot()
                yield Loader(settings, executor, database)
                running.cancel()
        except* SlipstreamError as errors:
            raise first_of(errors) from None
        finally:
            await asyncio.to_thread(wait_for_supervisor_exit, settings.home)


def _new_id() -> str:
    return job_id(datetime.now(UTC), os.urandom(10))
