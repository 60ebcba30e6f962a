"""Finds lost attempts, by comparing those that are live in the database with the supervisor's jobs."""

from datetime import timedelta

from slipstream.core.scheduling.engine import Engine, task_job
from slipstream.executors.base import SupervisorSnapshot
from slipstream.scheduler.attempt_endings import record_lost
from slipstream.services.context import Context
from slipstream.store.engine import attempts, callbacks
from slipstream.store.postgres.db import Session

HOME_LEASE = timedelta(seconds=60)


async def reconcile(context: Context, session: Session, engine: Engine, snapshot: SupervisorSnapshot) -> None:
    """Stops, submits again or fails each live attempt on which the database and the supervisor disagree.

    `snapshot` must have been taken before this call and after the last job was submitted. A supervisor
    forgets a job only after its outcome is committed. So a live attempt that its own supervisor does not know
    never reached it, and can be submitted again without running twice.
    """
    lost = {}
    for attempt in (all_live := await attempts.live_attempts(session, HOME_LEASE)):
        run = engine.runs.get(attempt.run)
        live = run.attempts.get(attempt.id) if run else None
        if attempt.id in snapshot.jobs:
            if attempt.overruled:
                context.runner.stop(attempt.id, attempt.overruled)
        elif attempt.supervisor == snapshot.supervisor and not attempt.overruled:
            if run and live and live.instance:
                context.runner.submit(task_job(run, live.instance, attempt.id))
        elif attempt.home == snapshot.home:
            lost[attempt.id] = "lost: its supervisor or host died"
        elif attempt.home_is_silent:
            lost[attempt.id] = "lost: the server that ran it is gone"
    if lost:
        await record_lost(context, session, lost)
    await callbacks.release_callbacks(session, keep=snapshot.jobs)
    if not (all_live or snapshot.jobs):
        await context.runner.renew()
