"""What holds a task instance back, or ended it, read from a run and a dispatcher that have done deciding."""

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

# Of several things that are waited for, the one to tell of is the least likely to pass by itself.
_LOOSEST_FIRST = (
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
_TIGHTNESS = {reason: place for place, reason in enumerate(_LOOSEST_FIRST)}


@dataclass(frozen=True)
class Capacity:
    """What all runs compete for."""

    dispatcher: Dispatcher
    watching: Counter[str]  # the triggers that run, by DAG


def replay(run: Run) -> Run:
    """Work out, in a run that was just read back, what the leader has worked out in its own copy."""
    for instance in run.all_instances():
        instance.past_met = instance.state is TaskState.SCHEDULED
    run.begin()
    return run


def hold_of(run: Run, instance: Instance, capacity: Capacity) -> Reason | None:
    """For an instance that has not finished. None if the scheduler's next step would move it."""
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


def path_to_hold(run: Run, starts: Iterable[Instance], capacity: Capacity) -> list[Instance]:
    """From one of these, through the tasks that it waits for, to the one that is held the tightest."""
    came_from: dict[Instance, Instance | None] = dict.fromkeys(starts)
    queue, ends = list(came_from), []
    peers: dict[tuple[str, Link], list[Node]] = {}
    heard_whole: set[Node] = set()  # so that a map after a map costs the sum of their widths
    for instance in queue:
        if (reason := hold_of(run, instance, capacity)) is not Reason.UPSTREAM:
            ends.append((_TIGHTNESS.get(reason, 0), instance))
            continue
        key = instance.task.task_id, run.ruling(instance)[1]
        whole: list[Node] = []
        if key not in peers:
            peers[key], others = _upstreams(run, *key)
            whole = [node for node in others if node not in heard_whole]
            heard_whole.update(whole)
        for awaited in _heard(instance, peers[key], whole):
            if awaited not in came_from and _is_pending(run, awaited):
                came_from[awaited] = instance
                queue.append(awaited)
    path = [max(ends, key=lambda end: end[0])[1]]
    while earlier := came_from[path[-1]]:
        path.append(earlier)
    return path[::-1]


def awaited_by(run: Run, instance: Instance) -> list[Instance]:
    """The instances whose outcomes it still lacks."""
    heard = _heard(instance, *_upstreams(run, instance.task.task_id, run.ruling(instance)[1]))
    return [other for other in heard if _is_pending(run, other)]


def unfinished(run: Run) -> list[Instance]:
    return [instance for instance in run.all_instances() if _is_pending(run, instance)]


def path_to_ending(run: Run, instance: Instance) -> list[Instance]:
    """From a finished instance, through those whose outcomes ended it, to one that ended by itself."""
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
        causes = _heard(instance, [], [node for node in others if node.output_length() == lacking])
    elif link is Link.HOLD:
        heard = _heard(instance, [], peers + others)
        causes = (i for i in heard if i.map_index in (-1, instance.map_index) and task.task_id in i.skips)
    else:
        states = decisive_states(task.trigger_rule, ruling)
        node = run.nodes[task.task_id]
        causes = (other for other in _heard(instance, peers, others) if node.hears(other) in states)
    return min(causes, key=lambda cause: cause.state is not TaskState.FAILED, default=None)


def _upstreams(run: Run, task_id: str, link: Link) -> tuple[list[Node], list[Node]]:
    """Whom a task listens to: those of its mapped group, of which only the same index counts, and others."""
    scope = run.nodes[task_id].scope
    nodes = list(filter(None, map(run.nodes.get, run.graph.upstreams.get((task_id, link), ()))))
    if scope is None:
        return [], nodes
    return [node for node in nodes if node.scope is scope], [n for n in nodes if n.scope is not scope]


def _heard(instance: Instance, peers: list[Node], others: list[Node]) -> Iterator[Instance]:
    yield from filter(None, (node.instances.get(instance.map_index) for node in peers))
    for node in others:
        yield from node.instances.values()


def _is_pending(run: Run, instance: Instance) -> bool:
    """The outcomes of a mapped task count only once it is known which instances it has."""
    return not (instance.finished and run.nodes[instance.task.task_id].is_open)
