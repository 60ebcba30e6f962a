"""Why a task has no slot where it runs, or has been sent there and not begun."""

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


def tell_unserved(inquiry: ExplainContext, subject: Subject, slot_group: SlotGroup) -> None:
    ready = f"{subject.task_name} is ready, but"
    if trouble := _trouble(inquiry, slot_group):
        mend = act.restart_server("Mend that, and restart the server if a setting changes. The task waits.")
        inquiry.tell(Reason.UNSERVED, subject, f"{ready} {trouble}.", mend)
    elif slot_group == CLUSTER:
        inquiry.tell(Reason.UNSERVED, subject, f"{ready} the server has yet to reach Kubernetes.")
    else:
        served = [
            one.queue
            for one, slots in (inquiry.leader_status.slots if inquiry.leader_status else ())
            if slots
        ]
        hint = did_you_mean(slot_group.queue, served) or "."
        text = f"{ready} no worker serves its queue {slot_group.queue!r}{hint}"
        inquiry.tell(Reason.UNSERVED, subject, text, act.start_worker(slot_group.queue))


async def tell_queued(inquiry: ExplainContext, dag: Dag, subject: Subject, instance: Instance) -> None:
    load = await inquiry.load(dag)
    slot_group = load.capacity.dispatcher.slot_group_of(instance.task)
    slot = next(slot for slot in load.slots if slot.subject == subject)
    stored = await why.instance_facts(inquiry.db, slot.run, instance.task.task_id, instance.map_index)
    place = "Kubernetes" if slot_group == CLUSTER else f"the queue {slot_group.queue!r}"
    usual = "its Pod has not started yet" if slot_group == CLUSTER else "no worker has taken it yet"
    cause = _trouble(inquiry, slot_group) or inquiry.quote((stored and stored.error) or usual)
    sent = inquiry.when(dag.dag_id, slot.since)
    inquiry.tell(Reason.QUEUED, subject, f"{subject} was sent to {place} at {sent}, but {cause}.")


def _trouble(inquiry: ExplainContext, slot_group: SlotGroup) -> str | None:
    cause = inquiry.leader_status and inquiry.leader_status.troubles.get(slot_group.executor)
    return f"no task can be sent to {slot_group.executor.title()}: {inquiry.quote(cause)}" if cause else None
