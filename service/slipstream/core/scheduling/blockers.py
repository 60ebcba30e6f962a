"""Finds what blocks a task instance, or what caused its final state, for `why` to explain.

These functions read a run and a dispatcher that have already made all of their decisions.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from slipstream.core.dag.graph import Link
from slipstream.core.reasons import Reason
from slipstream.core.scheduling.dispatch import Dispatcher
from slipstream.core.scheduling.engine import trigger_refusal
from slipstream.core.scheduling.instances import Instance, Node
from slipstream.core.scheduling.run import ENDS, Run
from slipstream.core.scheduling.trigger_rules import Verdict, decisive_states
from slipstream.core.states import RunState, TaskState
from slipstream.core.waits import ForAnswer, ForStates, ForTrigger

# When a task waits for several others, the blocker to report is the one that is least likely to clear by
# itself. Those come last in this list.
_LEAST_SEVERE_FIRST = (
    Reason.RUNNING,
    None,
    Reason.PARALLELISM,
    Reason.TRIGGER_LIMIT,
    Reason.MAX_ACTIVE_TASKS,
    Reason.MAX_ACTIVE_TIS_PER_DAGRUN,
    Reason.MAX_ACTIVE_TIS_PER_DAG,
    Reason.POOL_RESERVED,
    Reason.POOL_FULL,
    Reason.RETRY_DELAY,
    Reason.DEFERRED,
    Reason.SENSOR,
    Reason.EXTERNAL,
    Reason.DEPENDS_ON_PAST,
    Reason.APPROVAL,
    Reason.UNSERVED,
    Reason.POOL_TOO_SMALL,
    Reason.POOL_MISSING,
    Reason.PAUSED,
)
_SEVERITY = {reason: place for place, reason in enumerate(_LEAST_SEVERE_FIRST)}


@dataclass(frozen=True)
class Capacity:
    """The slots, pools and trigger processes that all runs compete for."""

    dispatcher: Dispatcher
    watching: Counter[str]  # the number of running triggers, by DAG id


def replay(run: Run) -> Run:
    """Brings a run that was just loaded from the database to the state that the leader has in memory."""
    for instance in run.all_instances():
        instance.past_met = instance.state is TaskState.SCHEDULED
    run.begin()
    return run


def blocker_of(run: Run, instance: Instance, capacity: Capacity) -> Reason | None:
    """What blocks an unfinished instance, or None if the scheduler's next step would move it on."""
    if instance.attempt:
        return Reason.DEFERRED if run.attempts[instance.attempt].watching else Reason.RUNNING
    if run.info.state is not RunState.RUNNING:
        return Reason.RUN_NOT_RUNNING
    if instance in run.awaiting_past:
        return Reason.DEPENDS_ON_PAST
    if instance.state is None or not run.nodes[instance.task.task_id].is_open:
        return Reason.UPSTREAM if run.ruling(instance)[0] is Verdict.WAIT else None
    if instance.state is TaskState.SCHEDULED:
        refusal = capacity.dispatcher.refusal(run, instance.task)
        return refusal.reason if refusal else None
    match instance.wait:
        case None:
            return Reason.RETRY_DELAY
        case ForTrigger():
            return trigger_refusal(capacity.watching, run.info.dag_id)
        case ForStates():
            return Reason.EXTERNAL
        case ForAnswer():
            return Reason.APPROVAL
        case _:
            return Reason.DEFERRED if instance.state is TaskState.DEFERRED else Reason.SENSOR


def path_to_blocker(run: Run, starts: Iterable[Instance], capacity: Capacity) -> list[Instance]:
    """Returns the path from one of `starts`, through the tasks that it waits for, to the worst blocker."""
    came_from: dict[Instance, Instance | None] = dict.fromkeys(starts)
    queue, ends = list(came_from), []
    peers: dict[tuple[str, Link], list[Node]] = {}
    # Each node's instances are listed only once, so that two mapped tasks in a row cost the sum of their
    # lengths and not the product.
    already_listed: set[Node] = set()
    for instance in queue:
        if (reason := blocker_of(run, instance, capacity)) is not Reason.UPSTREAM:
            ends.append((_SEVERITY.get(reason, 0), instance))
            continue
        key = instance.task.task_id, run.ruling(instance)[1]
        whole: list[Node] = []
        if key not in peers:
            peers[key], others = _upstreams(run, *key)
            whole = [node for node in others if node not in already_listed]
            already_listed.update(whole)
        for awaited in _upstream_instances(instance, peers[key], whole):
            if awaited not in came_from and _is_pending(run, awaited):
                came_from[awaited] = instance
                queue.append(awaited)
    path = [max(ends, key=lambda end: end[0])[1]]
    while earlier := came_from[path[-1]]:
        path.append(earlier)
    return path[::-1]


def awaited_by(run: Run, instance: Instance) -> list[Instance]:
    """The upstream instances whose outcomes this instance still waits for."""
    upstream = _upstream_instances(instance, *_upstreams(run, instance.task.task_id, run.ruling(instance)[1]))
    return [other for other in upstream if _is_pending(run, other)]


def unfinished(run: Run) -> list[Instance]:
    return [instance for instance in run.all_instances() if _is_pending(run, instance)]


def path_to_ending(run: Run, instance: Instance) -> list[Instance]:
    """Follows a finished instance upstream, from cause to cause, to an instance that ended by itself."""
    path = [instance]
    while cause := _cause_of_ending(run, path[-1]):
        path.append(cause)
    return path


def _cause_of_ending(run: Run, instance: Instance) -> Instance | None:
    task, ruling = instance.task, run.ruling(instance)
    verdict, link = ruling
    if verdict not in ENDS or ENDS[verdict] is not instance.state:
        return None
    peers, others = _upstreams(run, task.task_id, link)
    if link is Link.SOURCE:
        lacking = 0 if verdict is Verdict.SKIP else None
        causes = _upstream_instances(
            instance, [], [node for node in others if node.output_length() == lacking]
        )
    elif link is Link.COMPLETION:
        upstream = _upstream_instances(instance, [], peers + others)
        causes = (i for i in upstream if i.map_index in (-1, instance.map_index) and task.task_id in i.skips)
    else:
        states = decisive_states(task.trigger_rule, ruling)
        node = run.nodes[task.task_id]
        causes = (
            other
            for other in _upstream_instances(instance, peers, others)
            if node.counted_state(other) in states
        )
    return min(causes, key=lambda cause: cause.state is not TaskState.FAILED, default=None)


def _upstreams(run: Run, task_id: str, link: Link) -> tuple[list[Node], list[Node]]:
    """Returns the nodes that a task depends on through `link`, in two lists.

    The first has those in the task's own mapped group, where only the same map index counts. The second has
    all others.
    """
    scope = run.nodes[task_id].scope
    nodes = list(filter(None, map(run.nodes.get, run.graph.upstreams.get((task_id, link), ()))))
    if scope is None:
        return [], nodes
    return [node for node in nodes if node.scope is scope], [n for n in nodes if n.scope is not scope]


def _upstream_instances(instance: Instance, peers: list[Node], others: list[Node]) -> Iterator[Instance]:
    yield from filter(None, (node.instances.get(instance.map_index) for node in peers))
    for node in others:
        yield from node.instances.values()


def _is_pending(run: Run, instance: Instance) -> bool:
    """A mapped task's instance counts as pending until the task has been expanded, even if it finished."""
    return not (instance.finished and run.nodes[instance.task.task_id].is_open)
