"""Starts the server's own runner for `slipstream check`, in a temporary home and with no database."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from slipstream.cli.support.options import Loading
from slipstream.common.errors import SlipstreamError, first_of
from slipstream.core.settings import Settings
from slipstream.core.timetables.schedules import Plan, Question
from slipstream.dag_processing.loader import FROM_DISK, PARSES_AT_ONCE, new_query_id
from slipstream.executors.launcher import wait_for_supervisor_exit
from slipstream.executors.local import LocalExecutor
from slipstream.protocol.calls import GetSetting, Reply, SetVariable
from slipstream.protocol.jobs import Code, Outcome, ParseJob, Problem, Program, QueryResult, TimetableJob
from slipstream.protocol.wire import AnyCall
from slipstream.services.timetables import ANSWER_SECONDS

NO_DATABASE = "`slipstream check` has no database"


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


class CheckRunner:
    """Runs the jobs of a check."""

    def __init__(self, settings: Settings, executor: LocalExecutor, database: _NoDatabase) -> None:
        self.settings = settings
        # The variables and connections that each file has read, and that the environment lacks.
        self.lacked: dict[str, list[GetSetting]] = {}
        self._executor, self._database = executor, database
        self._timetable_slots = asyncio.Semaphore(PARSES_AT_ONCE)

    async def parse(self, job: ParseJob) -> QueryResult:
        result = await self._executor.ask(job)
        self.lacked[job.file] = self._database.lacked.pop(job.id, [])
        return result

    async def ask_timetable(self, program: Program, dag_id: str, question: Question) -> Plan | Problem:
        code = Code(program, FROM_DISK)
        job = TimetableJob(
            id=new_query_id(), code=code, dag_id=dag_id, question=question, timeout=ANSWER_SECONDS
        )
        async with self._timetable_slots:
            result = await self._executor.ask(job)
        assert isinstance(result, Plan | Problem)
        return result


@contextlib.asynccontextmanager
async def runner_for(folder: Path, loading: Loading) -> AsyncIterator[CheckRunner]:
    with tempfile.TemporaryDirectory(prefix="slipstream-check-") as home:
        settings = loading.settings(dags=folder, home=Path(home), parallelism=PARSES_AT_ONCE)
        process_environment, database = loading.process_environment, _NoDatabase()
        executor = LocalExecutor(
            settings.home,
            settings.dags,
            process_environment.for_tasks(settings),
            PARSES_AT_ONCE,
            process_environment.secrets,
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(executor.run(database))
                # Once this returns, the supervisor is up and has its lock.
                await executor.supervisor_snapshot()
                yield CheckRunner(settings, executor, database)
                running.cancel()
        except* SlipstreamError as errors:
            raise first_of(errors) from None
        finally:
            await asyncio.to_thread(wait_for_supervisor_exit, settings.home)
