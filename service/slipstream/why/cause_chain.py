"""Follows the chain of causes from one subject to the next, and shortens a long answer."""

from datetime import timedelta
from pathlib import PurePosixPath

from slipstream.common.errors import NotFoundError, did_you_mean
from slipstream.core.reasons import Reason
from slipstream.services.context import Context
from slipstream.store.engine import leadership
from slipstream.store.reads import why
from slipstream.why import dags, runs, tasks
from slipstream.why import suggested_actions as act
from slipstream.why.callbacks import report_callbacks
from slipstream.why.explain_context import ExplainContext, in_thread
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
        ctx = ExplainContext(context, db, await why.read_leader_status(db))
        await _check_dag(ctx, subject.dag_id)
        await _follow(ctx, subject)
        if subject.run_id is not None:
            await report_callbacks(ctx, subject)
        if ctx.steps[0]["kind"] not in _ENDINGS:
            await _check_scheduler(ctx, Subject(subject.dag_id), stale_after)
    return _shortened(ctx)


async def _check_dag(ctx: ExplainContext, dag_id: str) -> None:
    """Raises for an unknown DAG. Its file may never have loaded, so the error names a file that fails."""
    try:
        await ctx.dag(dag_id)
    except NotFoundError as unknown:
        if not (errors := await why.file_errors(ctx.db)):
            raise
        error = await in_thread(
            lambda: max(errors, key=lambda each: bool(did_you_mean(dag_id, [PurePosixPath(each.file).stem])))
        )
        failed = f"It may be in {error.file}, which fails to load: {dags.file_problem(ctx, error)}"
        raise NotFoundError(f"{unknown}{'' if str(unknown).endswith('?') else '.'} {failed}") from None


async def _follow(ctx: ExplainContext, subject: Subject) -> None:
    following: Subject | None = subject
    while following:
        if following in ctx.asked:
            _report_cycle(ctx, following)
            return
        if len(ctx.asked) >= SUBJECTS_AT_MOST or ctx.instances_read > INSTANCES_AT_MOST:
            ctx.add_step(
                Reason.OMITTED, following, f"The chain goes on at {following}.", act.ask_why(following)
            )
            return
        ctx.asked.add(subject := following)
        try:
            following = await _explain_subject(ctx, subject)
        except NotFoundError as error:
            if not ctx.steps:
                raise
            ctx.add_step(Reason.MISSING, subject, f"But {error}{'' if str(error).endswith('?') else '.'}")
            return


async def _explain_subject(ctx: ExplainContext, subject: Subject) -> Subject | None:
    dag = await ctx.dag(subject.dag_id)
    if subject.task_id is not None:
        return await tasks.explain_task(ctx, dag, subject)
    if subject.run_id is not None:
        return await runs.explain_run(ctx, dag, subject)
    if subject.dates:
        return await dags.explain_dates(ctx, dag, *subject.dates)
    return await dags.explain_dag(ctx, dag)


def _report_cycle(ctx: ExplainContext, subject: Subject) -> None:
    if subject.task_id is not None:
        remedy = act.mark_success(subject, f"Break the circle: mark {subject.task_name} as a success.")
    elif subject.run_id is not None:
        remedy = act.cancel_run(subject)
    else:
        date = subject.dates and subject.dates[0]
        remedy = act.trigger(subject.dag_id, f"Break the circle: trigger {subject.dag_id}.", date)
    ctx.add_step(Reason.CYCLE, subject, f"That leads back to {subject}: these wait for each other.", remedy)


async def _check_scheduler(ctx: ExplainContext, subject: Subject, stale_after: timedelta) -> None:
    heartbeat, blocker = (
        await leadership.last_heartbeat(ctx.db),
        ctx.leader_status and ctx.leader_status.launch_hold,
    )
    if heartbeat is None or heartbeat.age > stale_after:
        last = (
            f"its last heartbeat was {heartbeat.age.total_seconds():,.0f} s ago"
            if heartbeat
            else "it has never beaten"
        )
        restart = act.restart_server("Start or restart `slipstream serve`. Its log says what stopped it.")
        ctx.add_step(Reason.SCHEDULER_DOWN, subject, f"The scheduler is not running: {last}.", restart)
    elif blocker is Reason.SCHEDULER_STOPPING:
        restart = act.restart_server("Start `slipstream serve` again.")
        ctx.add_step(blocker, subject, "The scheduler is shutting down, and starts nothing more.", restart)
    elif blocker:
        ctx.add_step(blocker, subject, "No task starts until the supervisor of task processes answers.")


def _shortened(ctx: ExplainContext) -> Explanation:
    steps, offered = ctx.steps, ctx.actions
    if (hidden := len(steps) - FIRST_SHOWN - LAST_SHOWN) > 1:
        gap: Step = steps[FIRST_SHOWN] | {"kind": Reason.OMITTED, "text": f"And so on, for {hidden:,} steps."}
        steps = [*steps[:FIRST_SHOWN], gap, *steps[-LAST_SHOWN:]]
        offered = [*offered[:FIRST_SHOWN], *offered[-LAST_SHOWN:]]
    actions: dict[str, Action] = {}
    for action in (action for of_step in reversed(offered) for action in of_step):
        actions.setdefault(action["command"] or action["text"], action)
    return Explanation(steps=steps, actions=list(actions.values())[:ACTIONS_SHOWN])
