"""Explains waits other than for upstream tasks: for an earlier run, a retry, a sensor or a person."""

from msgspec.structs import replace

from slipstream.core.dag.dag import Dag
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.depends_on_past import obstacle
from slipstream.core.scheduling.engine import TRIGGERS_AT_ONCE, TRIGGERS_PER_DAG
from slipstream.core.scheduling.instances import Instance
from slipstream.core.scheduling.run import Run
from slipstream.core.states import TaskState
from slipstream.core.waits import ForStates, StateQuery
from slipstream.store.engine import history
from slipstream.store.reads import why
from slipstream.why import suggested_actions as act
from slipstream.why.explain_context import NAMES_SHOWN, ExplainContext, listed
from slipstream.why.explanation import Subject


async def explain_wait(
    ctx: ExplainContext, dag: Dag, subject: Subject, run: Run, instance: Instance, blocker: Reason
) -> Subject | None:
    if blocker is Reason.DEPENDS_ON_PAST:
        return await _explain_past(ctx, dag, subject, run, instance)
    wait, name = instance.wait, subject.task_name
    until = instance.retry_at and ctx.when(dag.dag_id, instance.retry_at)
    if blocker is Reason.RETRY_DELAY:
        stored = await why.instance_facts(ctx.db, run.key, instance.task.task_id, instance.map_index)
        error = f": {ctx.quote(stored.error)}" if stored and stored.error else ""
        tries = f"{instance.try_number} of {instance.max_tries + 1}"
        text = f"{subject} will be retried at {until}. Try {tries} failed{error}."
        now = act.clear_task(subject, f"Try {subject.task_id} again now.", downstream=False)
        # The command would clear all of a mapped task's instances, also those that are done.
        ctx.add_step(
            blocker, subject, text, act.read_log(subject), *([now] if instance.map_index < 0 else [])
        )
        return None
    if blocker is Reason.APPROVAL:
        await _report_question(ctx, subject, instance)
        return None
    text = f"{subject} waits for {ctx.quote(wait.about) if wait and wait.about else 'its trigger'}."
    if blocker is Reason.TRIGGER_LIMIT:
        text += (
            f" That has not started: {TRIGGERS_PER_DAG} run at once for a DAG, and {TRIGGERS_AT_ONCE} in all."
        )
    elif until and blocker is not Reason.EXTERNAL:
        text += f" It is woken at {until} at the latest."
    ctx.add_step(
        blocker, subject, text, act.mark_success(subject, f"Stop waiting: mark {name} as a success.")
    )
    return await _awaited(ctx, wait.query) if isinstance(wait, ForStates) else None


async def _explain_past(
    ctx: ExplainContext, dag: Dag, subject: Subject, run: Run, instance: Instance
) -> Subject | None:
    task = instance.task
    pasts = await history.look_back(ctx.db, run, [task], catchup=dag.catchup(ctx.context.settings))
    if (found := obstacle(task, pasts.get(task.task_id))) is None:
        ctx.add_step(Reason.READY, subject, f"The run before has done its part: {subject} is about to go on.")
        return None
    earlier = Subject(dag.dag_id, found.run_id, found.task_id)
    text = f"{subject} has {found.reason}, and {found}."
    if found.exists:
        ctx.add_step(found.reason, subject, text)
    else:
        first = act.mark_success(
            subject, f"Begin here: mark {subject.task_name} as a success without running it."
        )
        ctx.add_step(found.reason, subject, text, first)
    return earlier


async def _report_question(ctx: ExplainContext, subject: Subject, instance: Instance) -> None:
    if (asked := await why.open_question(ctx.db, instance.key, instance.try_number)) is None:
        ctx.add_step(Reason.READY, subject, f"{subject} has its answer, and is about to go on.")
        return
    who = ("one of " if len(asked.assigned_users) > 1 else "") + (listed(asked.assigned_users) or "somebody")
    options = [ctx.quote(option) for option in asked.options]
    question = ctx.quote(asked.subject)
    text = f"{subject} waits for {who} to answer {question!r}. The options are {listed(options)}."
    mask = ctx.context.secrets.mask
    open_options = [option for option in asked.options[:NAMES_SHOWN] if mask(option) == option]
    ctx.add_step(Reason.APPROVAL, subject, text, *(act.answer(subject, option) for option in open_options))


async def _awaited(ctx: ExplainContext, query: StateQuery) -> Subject | None:
    """The first awaited run or task that does not exist, or is not in one of the awaited states."""
    dag_id, db = query.dag_id, ctx.db
    found = await history.find_states(db, replace(query, task_ids=None, states=None))
    for run_id in sorted(set(query.run_ids or ()) - {row.run_id for row in found}):
        return Subject(dag_id, run_id)
    for date in sorted(set(query.logical_dates or ()) - {row.logical_date for row in found}):
        return Subject(dag_id, dates=(date, date))
    rows = found if query.task_ids is None else await history.find_states(db, replace(query, states=None))
    for row in rows:
        if query.states is not None and (row.state or "none") not in query.states:
            return Subject(dag_id, row.run_id, row.task_id, row.map_index if row.task_id else None)
    present = {(row.run_id, row.task_id) for row in rows if row.state != TaskState.REMOVED}
    lacking = ((run.run_id, task_id) for run in found for task_id in query.task_ids or ())
    return next((Subject(dag_id, *key) for key in lacking if key not in present), None)
