"""Faults in the shape of a graph, found by playing runs through with the scheduler's own trigger rules.

Each play starts from the run in which every task that starts succeeds, and follows only what differs.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from slipstream.core.graph import Graph
from slipstream.core.rules import Tally, judge
from slipstream.core.run import ENDS
from slipstream.core.spec import TaskSpec
from slipstream.core.states import FAILURES, TaskState, TriggerRule

_States = dict[str, TaskState]


class Rehearsal:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = list(graph.tasks)
        self._positions = {name: position for position, name in enumerate(self._names)}

    def skipped_joins(self, branch: str, choices: Sequence[Collection[str]]) -> list[str]:
        """The tasks that are skipped whatever the branch chooses, though each task before them can run."""
        always: set[str] = set()
        for choice in choices:
            states = self._after(dict.fromkeys(self._passed_over(branch, choice), TaskState.SKIPPED))
            skipped = {name for name, state in states.items() if state is TaskState.SKIPPED}
            if not (always := always & skipped if always else skipped):
                return []
        upstream = self._graph.upstream
        return [
            name
            for name in sorted(always)
            if len(upstream[name]) > 1 and branch not in upstream[name] and always.isdisjoint(upstream[name])
        ]

    def hiding_leaves(self, *, fail_fast: bool) -> Iterator[tuple[str, str]]:
        """Each all_done leaf, with a task before it that can fail in a run that succeeds."""
        tasks = self._graph.tasks
        leaves = _deciding(tasks.values(), fail_fast=fail_fast)
        hidden: dict[str, bool] = {}

        def is_hidden(name: str) -> bool:
            if name not in hidden:
                hidden[name] = not any(
                    # A task that starts only after a failure may be there to fail the run.
                    (state in FAILURES and changed in leaves) or state is TaskState.SUCCESS
                    for changed, state in self._after({name: TaskState.FAILED}).items()
                )
            return hidden[name]

        for leaf in sorted(leaves):
            if tasks[leaf].trigger_rule is TriggerRule.ALL_DONE:
                before = (name for name in self._graph.upstream[leaf] if tasks[name].role != "teardown")
                if victim := next(filter(is_hidden, filter(self._follows_work, before)), None):
                    yield leaf, victim

    def _follows_work(self, name: str) -> bool:
        """A task with nothing to run cannot fail, but it can stand for those before it."""
        return not self._graph.tasks[name].empty or bool(self._graph.upstream[name])

    def _passed_over(self, branch: str, choice: Collection[str]) -> set[str]:
        graph = self._graph
        others = set(graph.downstream[branch]).difference(choice)
        if any(len(graph.upstream[name]) > 1 for name in others):
            others -= graph.around(choice, upstream=False, downstream=True)
        return {name for name in others if graph.tasks[name].trigger_rule is not TriggerRule.ALWAYS}

    @cached_property
    def _usual(self) -> _States:
        states: _States = {}
        for name in self._names:
            states[name] = self._end_of(name, {}, states)
        return states

    def _after(self, forced: _States) -> _States:
        """The tasks that end in another way than usual, if these do."""
        changed: _States = {}
        queued = set(forced)
        pending = sorted(self._positions[name] for name in forced)
        while pending:
            name = self._names[heapq.heappop(pending)]
            state = forced.get(name) or self._end_of(name, changed, self._usual)
            if state is not self._usual[name]:
                changed[name] = state
                for child in self._graph.downstream[name]:
                    if child not in queued:
                        queued.add(child)
                        heapq.heappush(pending, self._positions[child])
        return changed

    def _end_of(self, name: str, changed: Mapping[str, TaskState], usual: _States) -> TaskState:
        seen = frozenset(changed.get(parent) or usual[parent] for parent in self._graph.upstream[name])
        verdict, _ = judge(self._graph.tasks[name].trigger_rule, Tally(seen=seen), Tally())
        return ENDS.get(verdict, TaskState.SUCCESS)


def _deciding(tasks: Collection[TaskSpec], *, fail_fast: bool) -> set[str]:
    """The tasks whose failure is the run's. As in Airflow, those are its last, teardowns aside."""
    counted = {task.task_id for task in tasks if task.role != "teardown" or task.fails_run}
    return (
        counted if fail_fast else counted - {t.task_id for t in tasks if not counted.isdisjoint(t.downstream)}
    )
