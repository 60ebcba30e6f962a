"""Finds faults in the shape of a graph, by simulating runs with the scheduler's own trigger rules.

Each simulation starts from the run in which every task that starts succeeds, and follows only what differs.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from slipstream.core.dag.graph import Graph, deciding
from slipstream.core.scheduling.run import ENDS
from slipstream.core.scheduling.trigger_rules import Tally, evaluate_trigger_rule
from slipstream.core.states import FAILURES, TaskState, TriggerRule

MOST_CHOICES = 300  # of a branch; the work grows with their square

_States = dict[str, TaskState]


class RunSimulator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = list(graph.tasks)
        self._positions = {name: position for position, name in enumerate(self._names)}
        self._usual: _States = {}
        # For each task, how its upstream tasks end when nothing fails.
        self._upstream_states: dict[str, Counter[TaskState]] = {}
        for name in self._names:
            self._upstream_states[name] = Counter(self._usual[parent] for parent in graph.upstream[name])
            self._usual[name] = self._end_of(name, self._upstream_states[name])

    def skipped_joins(self, branch: str, choices: Sequence[Collection[str]]) -> list[str]:
        """The tasks that are skipped whatever the branch chooses, though each task before them can run."""
        always: set[str] = set()
        for choice in choices if len(choices) <= MOST_CHOICES else ():
            states = self._after(dict.fromkeys(self._not_chosen(branch, choice), TaskState.SKIPPED))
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
        leaves = deciding(tasks.values(), fail_fast=fail_fast)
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
            if tasks[leaf].trigger_rule is TriggerRule.ALL_DONE and (
                failing_task := next(filter(is_hidden, self._work_before(leaf)), None)
            ):
                yield leaf, failing_task

    def _work_before(self, name: str) -> Iterator[str]:
        """The nearest upstream tasks that have something to run, except teardowns, which may fail."""
        pending, seen = [name], {name}
        for child in pending:
            for parent in self._graph.upstream[child]:
                if parent not in seen:
                    seen.add(parent)
                    if (task := self._graph.tasks[parent]).empty or task.role == "teardown":
                        pending.append(parent)
                    elif self._usual[parent] is TaskState.SUCCESS:  # and not only after another has failed
                        yield parent

    def _not_chosen(self, branch: str, choice: Collection[str]) -> set[str]:
        graph = self._graph
        others = set(graph.downstream[branch]).difference(choice)
        if any(len(graph.upstream[name]) > 1 for name in others):
            others -= graph.around(choice, upstream=False, downstream=True)
        return {name for name in others if graph.tasks[name].trigger_rule is not TriggerRule.ALWAYS}

    def _after(self, forced: _States) -> _States:
        """The tasks whose final state differs from the usual one, given the states in `forced`."""
        changed: _States = {}
        upstream_states = {name: self._upstream_states[name].copy() for name in forced}
        pending = sorted(self._positions[name] for name in forced)
        while pending:
            name = self._names[heapq.heappop(pending)]
            state, usual = forced.get(name) or self._end_of(name, upstream_states[name]), self._usual[name]
            if state is not usual:
                changed[name] = state
                for child in self._graph.downstream[name]:
                    if child not in upstream_states:
                        upstream_states[child] = self._upstream_states[child].copy()
                        heapq.heappush(pending, self._positions[child])
                    upstream_states[child][usual] -= 1
                    upstream_states[child][state] += 1
        return changed

    def _end_of(self, name: str, upstream_states: Counter[TaskState]) -> TaskState:
        verdict, _ = evaluate_trigger_rule(
            self._graph.tasks[name].trigger_rule, Tally(seen=frozenset(+upstream_states)), Tally()
        )
        return ENDS.get(verdict, TaskState.SUCCESS)
