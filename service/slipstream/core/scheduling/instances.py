"""The parts of a run: its tasks, their instances, and the scopes in which mapped ones expand together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from slipstream.core.dag.graph import Link
from slipstream.core.dag.mapping import Expansion
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.scheduling.trigger_rules import Tally
from slipstream.core.states import FINISHED, TaskState
from slipstream.core.waits import Wait


def new_tallies() -> list[Tally]:
    return [Tally() for _ in Link]


@dataclass(slots=True, eq=False)
class Instance:
    key: int
    task: TaskSpec
    map_index: int = -1
    state: TaskState | None = None
    try_number: int = 0
    max_tries: int = 0
    attempt: str | None = None  # set until the attempt's processes are gone, whatever `state` is
    retry_at: datetime | None = None  # when its retry is due, or its wait ends
    skips: Sequence[str] = ()
    length: int | None = None  # the length of its output, for the tasks that are mapped over it
    wait: Wait | None = None
    resuming: bool = False  # its current try was deferred or rescheduled, and is not over
    log: str | None = None  # the id of the try's first attempt, which names the log
    started_at: datetime | None = None
    tallies: list[Tally] | None = None  # upstream outcomes of the same map index in its mapped group
    past_met: bool = False
    error: str | None = None
    cut_short: bool = False  # it is failed or skipped only because its run was ended

    @property
    def outcome(self) -> TaskState | None:
        """The state as trigger rules count it.

        A skip that comes from being cut short counts as upstream_failed, since the DAG did not ask for it.
        """
        is_unwanted_skip = self.cut_short and self.state is TaskState.SKIPPED
        return TaskState.UPSTREAM_FAILED if is_unwanted_skip else self.state

    @property
    def finished(self) -> bool:
        return self.state in FINISHED and self.attempt is None


class LiveAttemptState(NamedTuple):
    """An attempt that has not ended. `instance` is None if the run's DAG version no longer has the task."""

    instance: Instance | None
    watching: bool = False  # it runs a trigger, and holds no slot


@dataclass(slots=True, eq=False)
class Node:
    """One task in a run. Upstream outcomes that apply to all of its instances are counted once, here."""

    task: TaskSpec
    instances: dict[int, Instance]
    scope: "Scope | None" = None
    tallies: list[Tally] = field(default_factory=new_tallies)
    chosen_to_skip: set[int] = field(default_factory=set)  # the map indexes to skip; -1 means all
    is_open: bool = False  # its set of instances is final: it is not mapped, or has been expanded
    unfinished: int = 0

    def counted_state(self, instance: Instance) -> TaskState | None:
        """The state that an upstream instance counts as for this task.

        A teardown sees the stored state, so that it is skipped along with a setup that was cut short.
        """
        return instance.state if self.task.role == "teardown" else instance.outcome

    def output_length(self) -> int | None:
        """The length of the output to map over: 0 if the task was skipped, and None if it has no output."""
        if self.scope:
            states = {instance.outcome for instance in self.instances.values()}
            if -1 in self.instances and states != {TaskState.SKIPPED}:
                return None
            return sum(i.state is TaskState.SUCCESS and i.length is not None for i in self.instances.values())
        (instance,) = self.instances.values()
        if instance.outcome is TaskState.SKIPPED:
            return 0
        return instance.length if instance.state is TaskState.SUCCESS else None


@dataclass(slots=True, eq=False)
class Scope:
    """The tasks that are expanded together: one mapped task, or all tasks of a mapped group."""

    expansion: Expansion
    nodes: list[Node] = field(default_factory=list)
    count: int | None = None  # the number of map indexes, once it is known
    lengths: Mapping[str, int] = field(default_factory=dict)

    def surplus(self) -> list[Instance]:
        """The instances to remove: unexpanded placeholders (index -1), and indexes past the new length."""
        wanted = range(self.count or 0)
        instances = (instance for node in self.nodes for instance in node.instances.values())
        return [i for i in instances if i.map_index not in wanted and i.attempt is None]

    def missing(self) -> list[tuple[Node, TaskState | None, list[int]]]:
        """The map indexes that each task lacks. If a task's placeholder was marked, they get its state."""
        lacking = []
        for node in self.nodes:
            placeholder = node.instances.get(-1)
            if indexes := [index for index in range(self.count or 0) if index not in node.instances]:
                lacking.append(
                    (node, placeholder.state if placeholder and placeholder.finished else None, indexes)
                )
        return lacking
