"""Explains why a task gets no slot in its slot group, or was sent to an executor and has not started."""

from slipstream.common.errors import did_you_mean
from slipstream.core.dag.dag import Dag
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.instances import Instance
from slipstream.core.slot_groups import CLUSTER, LOCAL, SlotGroup
from slipstream.store.reads import why
from slipstream.why import actions as act
from slipstream.why.explain_context import ExplainContext
from slipstream.why.explanation import Action, Subject


def limit_of(slot_group: SlotGroup, slots: int) -> tuple[str, Action]:
    if slot_group not in (LOCAL, CLUSTER):
        text = f"the workers of the queue {slot_group.queue!r} have room for {slots}"
        return text, act.start_worker(slot_group.queue)
    flag = "--parallelism" if slot_group == LOCAL else "--max-pods"
    more = act.restart_server(f"Restart the server with a higher {flag}. Running tasks go on.")
    return f"the server has {flag} {slots}", more


def report_unserved(ctx: ExplainContext, subject: Subject, slot_group: SlotGroup) -> None:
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


async def report_queued(ctx: ExplainContext, dag: Dag, subject: Subject, instance: Instance) -> None:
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
