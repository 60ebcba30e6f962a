"""Explains which limit blocks a task that is ready, and which tasks use up that limit."""

from slipstream.common.errors import did_you_mean
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.dispatch import Usage
from slipstream.core.scheduling.instances import Instance
from slipstream.core.scheduling.run import Run
from slipstream.core.states import TaskState
from slipstream.why import actions as act
from slipstream.why import slot_groups
from slipstream.why.dags import report_paused
from slipstream.why.explain_context import ExplainContext, Load, Slot, listed
from slipstream.why.explanation import Subject


async def report_running(ctx: ExplainContext, dag: Dag, subject: Subject, instance: Instance) -> None:
    if instance.state is TaskState.QUEUED:
        await slot_groups.report_queued(ctx, dag, subject, instance)
        return
    if instance.state is TaskState.RUNNING:
        since = next(slot.since for slot in (await ctx.load(dag)).slots if slot.subject == subject)
        text = f"{subject} ({instance.task.operator}) has been running since {ctx.when(dag.dag_id, since)}."
    else:
        text = f"{subject} was cleared or marked, and its processes are being stopped."
    ctx.add_step(Reason.RUNNING, subject, text, act.read_log(subject))


async def explain_limit(
    ctx: ExplainContext, dag: Dag, subject: Subject, run: Run, task: TaskSpec
) -> Subject | None:
    load = await ctx.load(dag)
    refusal = load.capacity.dispatcher.refusal(run, task)
    assert refusal
    reason, (run_key, task_id) = refusal
    ready = f"{subject.task_name} is ready, but"
    if reason is Reason.PAUSED:
        ctx.add_step(reason, subject, f"{ready} no task starts while its DAG is paused.")
        await report_paused(ctx, dag)
        return None
    slot_group_of = load.capacity.dispatcher.slot_group_of
    if reason is Reason.UNSERVED:
        slot_groups.report_unserved(ctx, subject, slot_group_of(task))
        return None
    if reason is Reason.PARALLELISM:
        running = (slot for slot in load.slots if Usage.SLOT in slot.usage)
        holding = [slot for slot in running if slot_group_of(slot.task) == slot_group_of(task)]
        limit, more = slot_groups.limit_of(
            slot_group_of(task), load.capacity.dispatcher.size_of(slot_group_of(task))
        )
    elif most := {
        Reason.MAX_ACTIVE_TASKS: str(dag.spec.max_active_tasks),
        Reason.MAX_ACTIVE_TIS_PER_DAG: str(task.max_active_tis_per_dag),
        Reason.MAX_ACTIVE_TIS_PER_DAGRUN: str(task.max_active_tis_per_dagrun),
    }.get(reason):
        holding = [
            slot
            for slot in load.slots
            if slot.subject.dag_id == dag.dag_id
            and (Usage.TASK if task_id else Usage.DAG) in slot.usage
            and run_key in (None, slot.run)
            and task_id in (None, slot.subject.task_id)
        ]
        limit = f"{'it' if task_id else dag.dag_id} has {reason}={most}"
        later = " A run that has started keeps its value until it is cleared." if task_id else ""
        more = act.edit_file(dag.file, f"Raise {reason} in {dag.file}.{later}")
    else:
        return _explain_pool(ctx, subject, task, reason, load)
    ctx.add_step(reason, subject, f"{ready} {limit}{_held_by(holding)}.", more)
    return holding[0].subject if holding else None


def _held_by(holding: list[Slot]) -> str:
    return f", held by {listed([slot.subject for slot in holding])}" if holding else ""


def _explain_pool(
    ctx: ExplainContext, subject: Subject, task: TaskSpec, reason: Reason, load: Load
) -> Subject | None:
    pool, needed, size = task.pool, task.pool_slots, load.pool_sizes.get(task.pool, 0)
    holding = [
        slot for slot in load.slots if Usage.POOL in slot.usage and slot.task and slot.task.pool == pool
    ]
    used = sum(slot.task.pool_slots for slot in holding if slot.task)
    enough, in_use = max(used + needed, size + 1), f"has {used} of {size} in use{_held_by(holding)}."
    text, change = (
        f"{subject.task_name} needs {needed} of the pool {pool!r}, which",
        f"Raise its slots to {enough}.",
    )
    if reason is Reason.POOL_MISSING:
        text, change = (
            f"{text} does not exist{did_you_mean(pool, load.pool_sizes) or '.'}",
            "Create the pool.",
        )
    elif reason is Reason.POOL_TOO_SMALL:
        text = f"{text} has only {size} in all."
    elif reason is Reason.POOL_FULL:
        text = f"{text} {in_use}"
    else:
        reserver = load.capacity.dispatcher.reservations()[pool]
        text = f"{text} keeps its free slots for a wider task of {reserver}. It {in_use}"
        enough = used + size + needed  # the wider task needs no more than there is now
        change = f"Raise its slots to {enough}, so that both fit."
    ctx.add_step(reason, subject, text, act.set_pool(pool, enough, change), pool=pool)
    return holding[0].subject if holding and reason in (Reason.POOL_FULL, Reason.POOL_RESERVED) else None
