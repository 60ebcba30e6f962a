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


class Ending(NamedTuple):
    """What was committed when an attempt ended."""

    state: TaskState | None
    retry_at: datetime | None = None
    skips: Sequence[str] = ()
    length: int | None = None
    wait: Wait | None = None


@dataclass(slots=True, eq=False)
class Instance:
    key: int
    task: TaskSpec
    map_index: int = -1
    state: TaskState | None = None
    try_number: int = 0
    max_tries: int = 0
    attempt: str | None = None  # until its processes are gone, whatever `state` says
    retry_at: datetime | None = None  # also the end of a wait
    skips: Sequence[str] = ()
    length: int | None = None  # of its output
    wait: Wait | None = None
    resuming: bool = False  # its try has waited, and is not over
    log: str | None = None  # the attempt that began its try
    started_at: datetime | None = None
    tallies: list[Tally] | None = None  # of the same index, within its mapped group
    past_met: bool = False
    error: str | None = None
    cut_short: bool = False  # it is failed or skipped only because its run was ended

    @property
    def outcome(self) -> TaskState | None:
        """Its state as trigger rules count it. The DAG did not ask for the skip of one that was cut short."""
        is_unwanted_skip = self.cut_short and self.state is TaskState.SKIPPED
        return TaskState.UPSTREAM_FAILED if is_unwanted_skip else self.state

    @property
    def finished(self) -> bool:
        return self.state in FINISHED and self.attempt is None


class Live(NamedTuple):
    """A live attempt. Its instance is None if the task has left the run's code."""

    instance: Instance | None
    watching: bool = False  # it runs a trigger, and holds no slot


@dataclass(slots=True, eq=False)
class Node:
    """One task. What other tasks' outcomes mean for all of its instances is counted once, here."""

    task: TaskSpec
    instances: dict[int, Instance]
    scope: "Scope | None" = None
    tallies: list[Tally] = field(default_factory=new_tallies)
    chosen_to_skip: set[int] = field(default_factory=set)  # by index, where -1 is all
    is_open: bool = False  # its instances are the ones that it will have
    unfinished: int = 0

    def hears(self, instance: Instance) -> TaskState | None:
        """What another task's end counts as here. A teardown is skipped along with its setup."""
        return instance.state if self.task.role == "teardown" else instance.outcome

    def output_length(self) -> int | None:
        """None if there is no output to map over, and no skip to excuse that."""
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
    expansion: Expansion
    nodes: list[Node] = field(default_factory=list)
    count: int | None = None  # once known
    lengths: Mapping[str, int] = field(default_factory=dict)

    def surplus(self) -> list[Instance]:
        """The stand-ins for unexpanded tasks, and what a shorter output no longer has an element for."""
        wanted = range(self.count or 0)
        instances = (instance for node in self.nodes for instance in node.instances.values())
        return [i for i in instances if i.map_index not in wanted and i.attempt is None]

    def missing(self) -> list[tuple[Node, TaskState | None, list[int]]]:
        """The indexes that each task lacks. If its stand-in was marked, they get that state."""
        lacking = []
        for node in self.nodes:
            stand_in = node.instances.get(-1)
            if indexes := [index for index in range(self.count or 0) if index not in node.instances]:
                lacking.append((node, stand_in.state if stand_in and stand_in.finished else None, indexes))
        return lacking
