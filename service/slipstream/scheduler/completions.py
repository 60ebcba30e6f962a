"""Receives what executors report: commits the outcomes of jobs, and answers running jobs' calls."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import asyncpg
import structlog
from msgspec.structs import replace

from slipstream.common.errors import SlipstreamError
from slipstream.core.scheduling.engine import is_fast_path_success
from slipstream.core.waits import ForFile
from slipstream.protocol.calls import Reply, ReportCallbacks
from slipstream.protocol.jobs import Outcome
from slipstream.protocol.wire import AnyCall
from slipstream.scheduler import calls
from slipstream.scheduler.attempt_endings import record_outcomes
from slipstream.scheduler.success_fast_path import SuccessFastPath
from slipstream.services.context import Context
from slipstream.store.postgres.db import retry_on_outage

log = structlog.get_logger()

BATCH_BYTES = 16 << 20
_REFUSALS = (asyncpg.PostgresError, ValueError)


class _Pending(NamedTuple):
    job_id: str
    outcome: Outcome
    committed: asyncio.Future[None]


class Completions:
    def __init__(self, context: Context, reconnected: Callable[[], None]) -> None:
        self._context = context
        self._pool = context.database.work
        self._reconnected = reconnected
        self.successes: SuccessFastPath | None = None  # from this server's latest leader loop
        self._pending: asyncio.Queue[_Pending] = asyncio.Queue()

    def reconnected(self) -> None:
        self._reconnected()

    async def finish(self, job_id: str, outcome: Outcome) -> None:
        if outcome.callbacks:  # first, since they are taken only from a job that has not ended
            await self.answer(job_id, ReportCallbacks(results=outcome.callbacks))
        if self.successes and is_fast_path_success(outcome):
            # Read the latest events first, so that a pause that came before this success blocks the next
            # task.
            await self._context.feed.caught_up()
            if await self.successes.commit(job_id, outcome):
                return
        if outcome.wait:  # a trigger's arguments, or a path, may hold credentials
            outcome = replace(outcome, resume=self._context.secrets.seal(outcome.resume or ""))
        if isinstance(wait := outcome.wait, ForFile):
            outcome = replace(outcome, wait=replace(wait, pattern=self._context.secrets.seal(wait.pattern)))
        committed = asyncio.get_running_loop().create_future()
        self._pending.put_nowait(_Pending(job_id, outcome, committed))
        await committed

    async def run(self) -> NoReturn:
        """Commits all waiting outcomes in one batch, again and again. It never waits for a batch to fill."""
        while True:
            batch = [await self._pending.get()]
            size = 0
            while not self._pending.empty() and size < BATCH_BYTES:
                size += sum(map(len, batch[-1].outcome.xcoms.values()))
                batch.append(self._pending.get_nowait())
            try:
                await self._write({item.job_id: item.outcome for item in batch})
            except _REFUSALS:
                for item in batch:
                    await self._write_alone(item.job_id, item.outcome)
            for item in batch:
                if not item.committed.done():
                    item.committed.set_result(None)

    async def _write(self, outcomes: dict[str, Outcome]) -> None:
        await retry_on_outage("record outcomes", lambda: record_outcomes(self._context, self._pool, outcomes))

    async def _write_alone(self, job_id: str, outcome: Outcome) -> None:
        try:
            await self._write({job_id: outcome})
        except _REFUSALS as error:
            log.warning("the database refused an outcome", job=job_id, error=str(error))
            refused = Outcome(state="failed", error=f"its result could not be stored: {error.args[0]}")
            await self._write({job_id: refused})

    async def answer(self, job_id: str, call: AnyCall) -> Reply:
        try:
            return await retry_on_outage("answer a task", lambda: calls.answer(self._context, job_id, call))
        except SlipstreamError as error:
            return Reply(refused=str(error))
        except _REFUSALS as error:
            return Reply(refused=f"the database refused it: {error.args[0]}")
