"""Finds lost attempts, by comparing those that are live in the database with the supervisor's jobs."""

import asyncio
from datetime import timedelta

import structlog

from slipstream.core.scheduling.engine import Engine, task_job
from slipstream.core.waits import ForTrigger
from slipstream.executors.base import SupervisorSnapshot
from slipstream.protocol.jobs import Outcome
from slipstream.services import home_files
from slipstream.services.context import Context
from slipstream.store.engine import attempts, callbacks
from slipstream.store.postgres.db import Session

log = structlog.get_logger()

HOME_LEASE = timedelta(seconds=60)
_WATCH_AGAIN = Outcome(state="waiting", wait=ForTrigger(about="its trigger"))


async def reconcile(context: Context, session: Session, engine: Engine, snapshot: SupervisorSnapshot) -> None:
    """Stops, submits again or fails each live attempt on which the database and the supervisor disagree.

    `snapshot` must have been taken before this call and after the last job was submitted. A supervisor
    forgets a job only after its outcome is committed. So a live attempt that its own supervisor does not know
    never reached it, and can be submitted again without running twice.
    """
    lost, final_log_lines = [], {}
    for attempt in (all_live := await attempts.live_attempts(session, HOME_LEASE)):
        run = engine.runs.get(attempt.run)
        live = run.attempts.get(attempt.id) if run else None
        if attempt.id in snapshot.jobs:
            if attempt.overruled:
                context.runner.stop(attempt.id, attempt.overruled)
        elif attempt.supervisor == snapshot.supervisor and not attempt.overruled:
            if run and live and live.instance:
                context.runner.submit(task_job(run, live.instance, attempt.id))
        elif attempt.home == snapshot.home or attempt.home_is_silent:
            cause = (
                "its supervisor or host died"
                if attempt.home == snapshot.home
                else "the server that ran it is gone"
            )
            failure = Outcome(state="failed", error=f"lost: {cause}")
            lost.append((attempt.id, _WATCH_AGAIN if live and live.watching else failure))
            if not (live and live.watching):
                first_launch = live.instance.log if live and live.instance else None
                final_log_lines[first_launch or attempt.id] = f"Ended: failed: {failure.error}"
    if lost:
        log.warning("attempts were lost", count=len(lost))
        await asyncio.to_thread(home_files.end_logs, context.settings.home, final_log_lines, context.now())
        await attempts.write_outcomes(session, lost, context.now())
    await callbacks.release_callbacks(session, keep=snapshot.jobs)
    if not (all_live or snapshot.jobs):
        await context.runner.renew()
