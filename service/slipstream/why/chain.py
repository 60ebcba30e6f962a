"""Follows one subject's cause to the next, and keeps the answer short."""

from datetime import timedelta
from pathlib import PurePosixPath

from slipstream.common.errors import NotFoundError, did_you_mean
from slipstream.core.reasons import Reason
from slipstream.services.context import Context
from slipstream.store.engine import leadership
from slipstream.store.reads import why
from slipstream.why import actions as act
from slipstream.why import dags, runs, tasks
from slipstream.why.explain_context import ExplainContext, think
from slipstream.why.explanation import Action, Explanation, Step, Subject

SUBJECTS_AT_MOST = 200
INSTANCES_AT_MOST = 300_000
FIRST_SHOWN, LAST_SHOWN = 4, 7
ACTIONS_SHOWN = 6
_ENDINGS = {
    Reason.SUCCEEDED,
    Reason.FAILED,
    Reason.UPSTREAM_FAILED,
    Reason.SKIPPED,
    Reason.BRANCH,
    Reason.EMPTY_MAP,
    Reason.OVERRULED,
    Reason.MISSING,
}


async def explain(context: Context, subject: Subject, *, stale_after: timedelta) -> Explanation:
    """A scheduler whose last heartbeat is older than `stale_after` counts as down."""
    async with why.snapshot(context.database.api) as db:
        inquiry = ExplainContext(context, db, await why.read_leader_status(db))
        await _check_dag(inquiry, subject.dag_id)
        await _follow(inquiry, subject)
        if inquiry.steps[0]["kind"] not in _ENDINGS:
            await _check_scheduler(inquiry, Subject(subject.dag_id), stale_after)
    return _shortened(inquiry)


async def _check_dag(inquiry: ExplainContext, dag_id: str) -> None:
    """A DAG whose file has never loaded is unknown, and that file's error is the answer."""
    try:
        await inquiry.dag(dag_id)
    except NotFoundError as unknown:
        if not (errors := await why.file_errors(inquiry.db)):
            raise
        error = await think(
            lambda: max(errors, key=lambda each: bool(did_you_mean(dag_id, [PurePosixPath(each.file).stem])))
        )
        failed = f"It may be in {error.file}, which fails to load: {dags.file_problem(inquiry, error)}"
        raise NotFoundError(f"{unknown}{'' if str(unknown).endswith('?') else '.'} {failed}") from None


async def _follow(inquiry: ExplainContext, subject: Subject) -> None:
    following: Subject | None = subject
    while following:
        if following in inquiry.asked:
            _tell_cycle(inquiry, following)
            return
        if len(inquiry.asked) >= SUBJECTS_AT_MOST or inquiry.instances_read > INSTANCES_AT_MOST:
            inquiry.tell(
                Reason.OMITTED, following, f"The chain goes on at {following}.", act.ask_why(following)
            )
            return
        inquiry.asked.add(subject := following)
        try:
            following = await _ask(inquiry, subject)
        except NotFoundError as error:
            if not inquiry.steps:
                raise
            inquiry.tell(Reason.MISSING, subject, f"But {error}{'' if str(error).endswith('?') else '.'}")
            return


async def _ask(inquiry: ExplainContext, subject: Subject) -> Subject | None:
    dag = await inquiry.dag(subject.dag_id)
    if subject.task_id is not None:
        return await tasks.about_task(inquiry, dag, subject)
    if subject.run_id is not None:
        return await runs.about_run(inquiry, dag, subject)
    if subject.dates:
        return await dags.about_dates(inquiry, dag, *subject.dates)
    return await dags.about_dag(inquiry, dag)


def _tell_cycle(inquiry: ExplainContext, subject: Subject) -> None:
    if subject.task_id is not None:
        way_out = act.mark_success(subject, f"Break the circle: mark {subject.task_name} as a success.")
    elif subject.run_id is not None:
        way_out = act.cancel_run(subject)
    else:
        date = subject.dates and subject.dates[0]
        way_out = act.trigger(subject.dag_id, f"Break the circle: trigger {subject.dag_id}.", date)
    inquiry.tell(Reason.CYCLE, subject, f"That leads back to {subject}: these wait for each other.", way_out)


async def _check_scheduler(inquiry: ExplainContext, subject: Subject, stale_after: timedelta) -> None:
    beat, blocker = (
        await leadership.last_beat(inquiry.db),
        inquiry.leader_status and inquiry.leader_status.launch_hold,
    )
    if beat is None or beat.age > stale_after:
        last = (
            f"its last heartbeat was {beat.age.total_seconds():,.0f} s ago" if beat else "it has never beaten"
        )
        restart = act.restart_server("Start or restart `slipstream serve`. Its log says what stopped it.")
        inquiry.tell(Reason.SCHEDULER_DOWN, subject, f"The scheduler is not running: {last}.", restart)
    elif blocker is Reason.SCHEDULER_STOPPING:
        restart = act.restart_server("Start `slipstream serve` again.")
        inquiry.tell(blocker, subject, "The scheduler is shutting down, and starts nothing more.", restart)
    elif blocker:
        inquiry.tell(blocker, subject, "No task starts until the supervisor of task processes answers.")


def _shortened(inquiry: ExplainContext) -> Explanation:
    steps, offered = inquiry.steps, inquiry.actions
    if (hidden := len(steps) - FIRST_SHOWN - LAST_SHOWN) > 1:
        gap: Step = steps[FIRST_SHOWN] | {"kind": Reason.OMITTED, "text": f"And so on, for {hidden:,} steps."}
        steps = [*steps[:FIRST_SHOWN], gap, *steps[-LAST_SHOWN:]]
        offered = [*offered[:FIRST_SHOWN], *offered[-LAST_SHOWN:]]
    actions: dict[str, Action] = {}
    for action in (action for of_step in reversed(offered) for action in of_step):
        actions.setdefault(action["command"] or action["text"], action)
    return Explanation(steps=steps, actions=list(actions.values())[:ACTIONS_SHOWN])
