"""A DAG version's tasks, indexed for the questions that the scheduler asks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from slipstream.core.spec import TaskSpec
from slipstream.core.states import WeightRule


class Priority(NamedTuple):
    weight: int  # Airflow's total priority weight
    asked: int  # the part of it that an author asked for, rather than the default of 1 a task


class Graph:
    def __init__(self, tasks: Sequence[TaskSpec]) -> None:
        """`tasks` lists upstream before downstream."""
        self.tasks = {task.task_id: task for task in tasks}
        self.downstream: dict[str, Sequence[str]] = {task.task_id: task.downstream for task in tasks}
        self.upstream: dict[str, list[str]] = {task_id: [] for task_id in self.tasks}
        for task in tasks:
            for child in task.downstream:
                self.upstream[child].append(task.task_id)

    def dated(self, logical_date: datetime | None) -> list[TaskSpec]:
        """The tasks that exist in a run of this date."""
        if logical_date is None:
            return list(self.tasks.values())
        return [
            task
            for task in self.tasks.values()
            if (task.start_date or logical_date) <= logical_date <= (task.end_date or logical_date)
        ]

    def around(self, task_ids: Iterable[str], *, upstream: bool, downstream: bool) -> set[str]:
        """These tasks, with all of their ancestors or descendants."""
        chosen = set(task_ids)
        above = _reachable(chosen, self.upstream) if upstream else chosen
        below = _reachable(chosen, self.downstream) if downstream else chosen
        return above | below

    @cached_property
    def priorities(self) -> dict[str, Priority]:
        tasks = list(self.tasks.values())
        return (
            {task.task_id: Priority(task.priority_weight, task.priority_weight - 1) for task in tasks}
            | _summed_weights(tasks[::-1], WeightRule.DOWNSTREAM, self.upstream)
            | _summed_weights(tasks, WeightRule.UPSTREAM, self.downstream)
        )


def _reachable(start: set[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    found, frontier = set(start), list(start)
    while frontier:
        new = [task_id for task_id in edges.get(frontier.pop(), ()) if task_id not in found]
        found.update(new)
        frontier += new
    return found


def _summed_weights(
    tasks: Sequence[TaskSpec], rule: WeightRule, heirs: Mapping[str, Sequence[str]]
) -> dict[str, Priority]:
    """Each task's weight plus that of every task it inherits from, counted once.

    Sets of tasks are bits of an integer, which keeps a chain of thousands quick and small.
    """
    if all(task.weight_rule is not rule for task in tasks):
        return {}
    by_extra_weight: dict[int, int] = defaultdict(int)
    inherited: dict[str, int] = defaultdict(int)
    priorities = {}
    for position, task in enumerate(tasks):
        if task.priority_weight != 1:
            by_extra_weight[task.priority_weight - 1] |= 1 << position
        counted = inherited.pop(task.task_id, 0) | 1 << position
        for heir in heirs[task.task_id]:
            inherited[heir] |= counted
        if task.weight_rule is rule:
            asked = sum(extra * (counted & members).bit_count() for extra, members in by_extra_weight.items())
            priorities[task.task_id] = Priority(counted.bit_count() + asked, asked)
    return priorities
