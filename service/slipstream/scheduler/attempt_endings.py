"""Ends attempts: reads them, has `core/scheduling/outcomes.py` decide what follows, and stores that."""

import asyncio
from collections.abc import Mapping

import structlog

from slipstream.core.scheduling.outcomes import Attempt, callback_due, lost_outcome, result_of
from slipstream.protocol.events import AttemptResult
from slipstream.protocol.jobs import Outcome
from slipstream.services import home_files
from slipstream.services.context import Context
from slipstream.store.engine import attempts, callback_results
from slipstream.store.engine.attempts import AttemptRow, EndedAttempt
from slipstream.store.postgres.db import Db

log = structlog.get_logger()


async def record_outcomes(context: Context, db: Db, outcomes: Mapping[str, Outcome]) -> None:
    """`outcomes` is by job id. A job that is no live attempt has called callbacks, or has ended already."""
    live = await attempts.find_live(db, outcomes)
    ended = [await _decide(context, db, row, outcomes[row.id]) for row in live.values()]
    if ended:
        await attempts.write_outcomes(db, ended)
    if others := {job: outcome for job, outcome in outcomes.items() if job not in live}:
        await callback_results.end_jobs(db, others)


async def record_lost(context: Context, db: Db, causes: Mapping[str, str]) -> None:
    """Ends attempts that can no longer report an outcome, since their supervisor, worker or Pod is gone.

    `causes` is by attempt id.
    """
    live = await attempts.find_live(db, causes)
    lost = {row: lost_outcome(row.state, context.secrets.mask(causes[row.id])) for row in live.values()}
    for row, outcome in lost.items():
        if not row.overruled:
            log.warning("an attempt was lost", task=row.task_id, attempt=row.id, because=outcome.error)
    last_lines = {
        row.log: f"Ended: failed: {outcome.error}" for row, outcome in lost.items() if outcome.error
    }
    await asyncio.to_thread(home_files.end_logs, context.settings.home, last_lines, context.now())
    await attempts.write_outcomes(db, [await _decide(context, db, *each) for each in lost.items()])


async def _decide(context: Context, db: Db, row: AttemptRow, outcome: Outcome) -> EndedAttempt:
    """The attempt is read without a lock.

    That is safe: only a clear or a mark changes what the decision rests on, and the write then ignores it.
    """
    ended_at = outcome.ended_at or context.now()
    if row.overruled:
        return EndedAttempt(row.id, outcome, ended_at, AttemptResult(None))
    task = (await context.versions.get(db, row.version)).graph.tasks[row.task_id]
    result = result_of(Attempt(row.id, task, row.state, row.try_number, row.max_tries), outcome, ended_at)
    return EndedAttempt(row.id, outcome, ended_at, result, callback_due(task, outcome, result))
