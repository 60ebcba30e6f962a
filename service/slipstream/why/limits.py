"""Explains which limit blocks a task that is ready, what uses up that limit, or why a sent task waits."""

from slipstream.common.errors import did_you_mean
from slipstream.common.words import looks_like_template
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.dispatch import Usage
from slipstream.core.scheduling.instances import Instance
from slipstream.core.scheduling.run import Run
from slipstream.core.slot_groups import CLUSTER, LOCAL, SlotGroup
from slipstream.core.states import TaskState
from slipstream.store.reads import why
from slipstream.why import suggested_actions as act
from slipstream.why.dags import report_paused
from slipstream.why.explain_context import ExplainContext, Load, Slot, listed
from slipstream.why.explanation import Action, Subject


async def report_running(ctx: ExplainContext, dag: Dag, subject: Subject, instance: Instance) -> None:
    if instance.state is TaskState.QUEUED:
        await _report_queued(ctx, dag, subject, instance)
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
    fixed = {Reason.POOL_MISSING: ("pool", task.pool), Reason.UNSERVED: ("queue", slot_group_of(task).queue)}
    if reason in fixed and looks_like_template(fixed[reason][1]):
        argument, text = fixed[reason]
        problem = f"{ready} its {argument} {text!r} is a template, and `{argument}` is never rendered."
        ctx.add_step(reason, subject, problem, act.edit_file(dag.file, f"Name one {argument} in {dag.file}."))
        return None
    if reason is Reason.UNSERVED:
        _report_unserved(ctx, subject, slot_group_of(task))
        return None
    if reason is Reason.PARALLELISM:
        running = (slot for slot in load.slots if Usage.SLOT in slot.usage)
        holding = [slot for slot in running if slot_group_of(slot.task) == slot_group_of(task)]
        limit, more = _limit_of(slot_group_of(task), load.capacity.dispatcher.size_of(slot_group_of(task)))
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


def _limit_of(slot_group: SlotGroup, slots: int) -> tuple[str, Action]:
    if slot_group not in (LOCAL, CLUSTER):
        text = f"the workers of the queue {slot_group.queue!r} have room for {slots}"
        return text, act.start_worker(slot_group.queue)
    flag = "--parallelism" if slot_group == LOCAL else "--max-pods"
    more = act.restart_server(f"Restart the server with a higher {flag}. Running tasks go on.")
    return f"the server has {flag} {slots}", more


def _report_unserved(ctx: ExplainContext, subject: Subject, slot_group: SlotGroup) -> None:
    ready = f"{subject.task_name} is ready, but"
    if trouble := _trouble(ctx, slot_group):
        fix = act.restart_server("Mend that, and restart the server if a setting changes. The task waits.")
        ctx.add_step(Reason.UNSERVED, subject, f"{ready} {trouble}.", fix)
    elif slot_group == CLUSTER:
        ctx.add_step(Reason.UNSERVED, subject, f"{ready} the server has yet to reach Kubernetes.")
    else:
        served = [one.queue for one, slots in (ctx.leader_status.slots if ctx.leader_status else ()) if slots]
        hint = did_you_mean(slot_group.queue, served) or "."
        text = f"{ready} no worker serves its queue {slot_group.queue!r}{hint}"
        ctx.add_step(Reason.UNSERVED, subject, text, act.start_worker(slot_group.queue))


async def _report_queued(ctx: ExplainContext, dag: Dag, subject: Subject, instance: Instance) -> None:
    load = await ctx.load(dag)
    slot_group = load.capacity.dispatcher.slot_group_of(instance.task)
    slot = next(slot for slot in load.slots if slot.subject == subject)
    stored = await why.instance_facts(ctx.db, slot.run, instance.task.task_id, instance.map_index)
    place = "Kubernetes" if slot_group == CLUSTER else f"the queue {slot_group.queue!r}"
    usual = "its Pod has not started yet" if slot_group == CLUSTER else "no worker has taken it yet"
    cause = _trouble(ctx, slot_group) or ctx.quote((stored and stored.error) or usual)
    sent = ctx.when(dag.dag_id, slot.since)
    ctx.add_step(Reason.QUEUED, subject, f"{subject} was sent to {place} at {sent}, but {cause}.")


def _trouble(ctx: ExplainContext, slot_group: SlotGroup) -> str | None:
    cause = ctx.leader_status and ctx.leader_status.troubles.get(slot_group.executor)
    return f"no task can be sent to {slot_group.executor.title()}: {ctx.quote(cause)}" if cause else None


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
