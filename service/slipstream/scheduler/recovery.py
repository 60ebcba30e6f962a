"""Squares the attempts that the database calls live with those that the supervisor holds."""

from datetime import timedelta

import structlog

from slipstream.core.engine import Engine, task_job
from slipstream.core.jobs import Outcome
from slipstream.executors.base import Census
from slipstream.scheduler.context import Context
from slipstream.store import attempts, callbacks
from slipstream.store.db import Session

log = structlog.get_logger()

HOME_LEASE = timedelta(seconds=60)


async def reconcile(context: Context, session: Session, engine: Engine, census: Census) -> None:
    """`census` must be older than this read and newer than every submit.

    A supervisor forgets a job only after its outcome is committed. So a live attempt that its own
    supervisor does not know never reached it, and can be sent again without running twice.
    """
    lost = []
    for attempt in await attempts.live_attempts(session, HOME_LEASE):
        run = engine.runs.get(attempt.run)
        instance = run.instances.get(attempt.task_id) if run else None
        if attempt.id in census.jobs:
            if attempt.overruled:
                context.runner.stop(attempt.id, attempt.overruled)
        elif attempt.supervisor == census.supervisor and not attempt.overruled:
            if run and instance:
                context.runner.submit(task_job(run, instance, attempt.id, attempt.started_at))
        elif attempt.home == census.home:
            lost.append((attempt.id, Outcome(state="failed", error="lost: its supervisor or host died")))
        elif attempt.home_is_silent:
            lost.append((attempt.id, Outcome(state="failed", error="lost: the server that ran it is gone")))
    if lost:
        log.warning("attempts were lost", count=len(lost))
        await attempts.write_outcomes(session, lost, context.now())
    await callbacks.release_callbacks(session, keep=census.jobs)
