"""A DAG version's tasks, indexed for the questions that the scheduler asks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from slipstream.core.dag import mapping
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.states import RunType, TriggerRule, WeightRule


class Priority(NamedTuple):
    weight: int  # Airflow's total priority weight
    asked: int  # the part of it that an author asked for, rather than the default of 1 a task


class Link(IntEnum):
    """The kind of dependency that one task has on another task's outcome."""

    UPSTREAM = 0
    SETUP = 1
    # Only the end of the other task matters: it might skip this task, or use what this teardown removes.
    COMPLETION = 2
    SOURCE = 3  # this task is mapped over the other task's output


class Graph:
    def __init__(self, tasks: Sequence[TaskSpec]) -> None:
        """`tasks` lists upstream before downstream."""
        self.tasks = {task.task_id: task for task in tasks}
        self.downstream: dict[str, Sequence[str]] = {task.task_id: task.downstream for task in tasks}
        self.upstream: dict[str, list[str]] = {task_id: [] for task_id in self.tasks}
        for task in tasks:
            for child in task.downstream:
                self.upstream[child].append(task.task_id)

    def in_run(self, run_type: str, logical_date: datetime | None) -> list[TaskSpec]:
        """The tasks that exist in a run of this date. As in Airflow, a backfill's runs have them all."""
        if logical_date is None or run_type == RunType.BACKFILL:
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

    def with_setups_and_teardowns(self, task_ids: set[str]) -> set[str]:
        """These tasks, with the setups that they rely on and those setups' teardowns."""
        setups = [name for name, users in self._setup_users.items() if name in task_ids or users & task_ids]
        return task_ids.union(setups, *map(self.teardowns_of, setups))

    def teardowns_of(self, setup: str) -> list[str]:
        return [name for name in self.downstream[setup] if self.tasks[name].role == "teardown"]

    @cached_property
    def setups_used_by(self) -> dict[str, list[str]]:
        """For each task that relies on setups, those setups."""
        setups = defaultdict(list)
        for setup, users in self._setup_users.items():
            for user in users:
                setups[user].append(setup)
        return dict(setups)

    @cached_property
    def _setup_users(self) -> dict[str, set[str]]:
        """For each setup, the tasks between it and its teardowns, or all tasks downstream if it has none."""
        users, places = {}, {name: place for place, name in enumerate(self.tasks)}
        for setup in (name for name, task in self.tasks.items() if task.role == "setup"):
            teardowns = self.teardowns_of(setup)
            # Tasks that sort after the last teardown cannot be upstream of one. They may be most of the DAG,
            # so the search leaves them out.
            end = max(map(places.__getitem__, teardowns), default=len(places))
            below = _reachable({setup}, self.downstream, lambda name, end=end: places[name] <= end) - {setup}
            if teardowns:
                below = _reachable(set(teardowns), self.upstream, below.__contains__)
            users[setup] = below.difference(teardowns)
        return users

    @cached_property
    def downstreams(self) -> dict[str, list[tuple[str, Link]]]:
        """For each task, the tasks that depend on its outcome, each with the kind of dependency."""
        links = {name: [(child, Link.UPSTREAM) for child in below] for name, below in self.downstream.items()}
        for name, task in self.tasks.items():
            if task.may_skip:
                reach = (
                    _reachable({name}, self.downstream) - {name} if task.may_skip == "descendants" else None
                )
                targets = (self.tasks[target] for target in sorted(reach or task.downstream))
                links[name] += [
                    (t.task_id, Link.COMPLETION) for t in targets if t.trigger_rule != TriggerRule.ALWAYS
                ]
            for source in set(mapping.sources(task.expansion.length)) if task.expansion else ():
                links[source].append((name, Link.SOURCE))
        for setup, users in self._setup_users.items():
            teardowns = self.teardowns_of(setup)
            indirect = [
                u for u in sorted(users - set(self.downstream[setup])) if self.tasks[u].role != "teardown"
            ]
            links[setup] += [(name, Link.SETUP) for name in (*teardowns, *indirect)]
            between = users.union(teardowns)
            for teardown in teardowns:
                for user in users & _reachable({teardown}, self.upstream, between.__contains__):
                    links[user].append((teardown, Link.COMPLETION))
        return links

    @cached_property
    def upstreams(self) -> dict[tuple[str, Link], list[str]]:
        """The inverse of `downstreams`: for each task and kind of link, the tasks that it depends on."""
        upstreams = defaultdict(list)
        for upstream, links in self.downstreams.items():
            for link in links:
                upstreams[link].append(upstream)
        return dict(upstreams)

    @cached_property
    def priorities(self) -> dict[str, Priority]:
        tasks = list(self.tasks.values())
        return (
            {task.task_id: Priority(task.priority_weight, task.priority_weight - 1) for task in tasks}
            | _summed_weights(tasks[::-1], WeightRule.DOWNSTREAM, self.upstream)
            | _summed_weights(tasks, WeightRule.UPSTREAM, self.downstream)
        )


def deciding(tasks: Collection[TaskSpec], *, fail_fast: bool) -> set[str]:
    """The tasks whose failure fails the run. As in Airflow, those are the leaf tasks, teardowns aside."""
    counted = {task.task_id for task in tasks if task.role != "teardown" or task.fails_run}
    return (
        counted if fail_fast else counted - {t.task_id for t in tasks if not counted.isdisjoint(t.downstream)}
    )


def _reachable(
    start: set[str], edges: Mapping[str, Sequence[str]], is_open: Callable[..., bool] = lambda name: True
) -> set[str]:
    found, frontier = set(start), list(start)
    while frontier:
        new = [
            task_id for task_id in edges.get(frontier.pop(), ()) if task_id not in found and is_open(task_id)
        ]
        found.update(new)
        frontier += new
    return found


def _summed_weights(
    tasks: Sequence[TaskSpec], rule: WeightRule, inheritors: Mapping[str, Sequence[str]]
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
        for inheritor in inheritors[task.task_id]:
            inherited[inheritor] |= counted
        if task.weight_rule is rule:
            asked = sum(extra * (counted & members).bit_count() for extra, members in by_extra_weight.items())
            priorities[task.task_id] = Priority(counted.bit_count() + asked, asked)
    return priorities
