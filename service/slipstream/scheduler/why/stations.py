"""Why a task has no slot where it runs, or has been sent there and not begun."""

from slipstream.core.dag import Dag
from slipstream.core.errors import did_you_mean
from slipstream.core.explanation import Action, Subject
from slipstream.core.instances import Instance
from slipstream.core.reasons import Reason
from slipstream.core.stations import CLUSTER, LOCAL, Station
from slipstream.scheduler.why import actions as act
from slipstream.scheduler.why.inquiry import Inquiry
from slipstream.store import why


def limit_of(station: Station, slots: int) -> tuple[str, Action]:
    if station not in (LOCAL, CLUSTER):
        text = f"the workers of the queue {station.queue!r} have room for {slots}"
        return text, act.start_worker(station.queue)
    flag = "--parallelism" if station == LOCAL else "--max-pods"
    more = act.restart_server(f"Restart the server with a higher {flag}. Running tasks go on.")
    return f"the server has {flag} {slots}", more


def tell_unserved(inquiry: Inquiry, subject: Subject, station: Station) -> None:
    ready = f"{subject.task_name} is ready, but"
    if trouble := _trouble(inquiry, station):
        mend = act.restart_server("Mend that, and restart the server if a setting changes. The task waits.")
        inquiry.tell(Reason.UNSERVED, subject, f"{ready} {trouble}.", mend)
    elif station == CLUSTER:
        inquiry.tell(Reason.UNSERVED, subject, f"{ready} the server has yet to reach Kubernetes.")
    else:
        served = [one.queue for one, slots in (inquiry.stance.slots if inquiry.stance else ()) if slots]
        hint = did_you_mean(station.queue, served) or "."
        text = f"{ready} no worker serves its queue {station.queue!r}{hint}"
        inquiry.tell(Reason.UNSERVED, subject, text, act.start_worker(station.queue))


async def tell_queued(inquiry: Inquiry, dag: Dag, subject: Subject, instance: Instance) -> None:
    load = await inquiry.load(dag)
    station = load.capacity.dispatcher.station_of(instance.task)
    slot = next(slot for slot in load.slots if slot.subject == subject)
    stored = await why.instance_facts(inquiry.db, slot.run, instance.task.task_id, instance.map_index)
    place = "Kubernetes" if station == CLUSTER else f"the queue {station.queue!r}"
    usual = "its Pod has not started yet" if station == CLUSTER else "no worker has taken it yet"
    cause = _trouble(inquiry, station) or inquiry.quote((stored and stored.error) or usual)
    sent = inquiry.when(dag.dag_id, slot.since)
    inquiry.tell(Reason.QUEUED, subject, f"{subject} was sent to {place} at {sent}, but {cause}.")


def _trouble(inquiry: Inquiry, station: Station) -> str | None:
    cause = inquiry.stance and inquiry.stance.troubles.get(station.executor)
    return f"no task can be sent to {station.executor.title()}: {inquiry.quote(cause)}" if cause else None
