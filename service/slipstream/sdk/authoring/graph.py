"""The order of a DAG's tasks."""

import heapq
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING

from slipstream.sdk.exceptions import AirflowDagCycleException

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator

_MAX_NAMED = 20


def in_order(tasks: Mapping[str, "BaseOperator"]) -> list["BaseOperator"]:
    """Upstream before downstream, and otherwise by id, so that the order of creation does not matter."""
    waiting = dict.fromkeys(tasks, 0)
    for task in tasks.values():
        for name in task.downstream_task_ids:
            waiting[name] += 1
    ready = sorted(name for name, count in waiting.items() if not count)
    ordered = []
    while ready:
        task = tasks[heapq.heappop(ready)]
        ordered.append(task)
        for name in task.downstream_task_ids:
            waiting[name] -= 1
            if not waiting[name]:
                heapq.heappush(ready, name)
    if len(ordered) < len(tasks):
        cycle = _find_cycle(tasks, {name for name, count in waiting.items() if count})
        named = (
            cycle if len(cycle) <= _MAX_NAMED else [*cycle[:_MAX_NAMED], f"({len(cycle) - _MAX_NAMED} more)"]
        )
        raise AirflowDagCycleException(f"the tasks form a cycle: {' >> '.join([*named, cycle[0]])}")
    return ordered


def _find_cycle(tasks: Mapping[str, "BaseOperator"], stuck: Set[str]) -> list[str]:
    """Find one cycle. Every stuck task has a stuck upstream task, so walking upstream must revisit one."""
    steps: dict[str, int] = {}
    name = min(stuck)
    while name not in steps:
        steps[name] = len(steps)
        name = min(up for up in tasks[name].upstream_task_ids if up in stuck)
    cycle = list(steps)[steps[name] :][::-1]
    first = cycle.index(min(cycle))
    return cycle[first:] + cycle[:first]
