"""The types that actions use: stored runs and instances, a selection of them, and the edits to make."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.graph import Graph
from slipstream.core.scheduling.transitions import Cause, check_run_move, check_task_move
from slipstream.core.states import RunState, TaskState


class RunRow(NamedTuple):
    key: int
    dag_id: str
    run_id: str
    run_type: str
    state: str
    revision: int
    version: int
    logical_date: datetime | None
    date: datetime
    only_tasks: list[str] | None


class InstanceRow(NamedTuple):
    key: int
    run: int
    task_id: str
    map_index: int
    state: str | None
    attempt: str | None
    cut_short: bool  # it is failed or skipped only because its run was ended
    try_number: int
    is_overruled: bool  # its state was set by an action, such as a mark or a cancel
    started_at: datetime | None
    ended_at: datetime | None


class InstanceEdit(Struct):
    instance: int
    was: str | None
    state: TaskState | None
    max_tries: int | None = None  # set by a clear, which grants the task's retries anew
    cut_short: bool = False

    @property
    def is_clear(self) -> bool:
        return self.max_tries is not None


class RunEdit(Struct, kw_only=True):
    """Everything that one action does to one run."""

    cause: Cause = Cause.PERSON
    run: RunRow
    instances: list[InstanceEdit]
    added: dict[str, int] = {}  # task id -> max_tries
    state: RunState | None = None
    ends_as: RunState | None = None  # the state that the run takes once its teardowns have run
    version: int | None = None  # moves the run to this version, and to the current DAG folder
    dialect: Dialect | None = None
    only_tasks: list[str] | None
    failure_callback: str | None = None  # if the DAG's failure callback is due, the reason to pass to it
    # How many instances are still cut short after a clear or a mark. They keep the run failed.
    left_cut_short: int = 0

    def __post_init__(self) -> None:
        if self.state:
            check_run_move(self.cause, self.run.state, self.state)
        for edit in self.instances:
            check_task_move(self.cause, edit.was, edit.state)


class Selection(Struct, kw_only=True):
    """Which task instances of a DAG an action applies to. A field that is None does not restrict them."""

    dag_id: str
    run_id: str | None = None
    past: bool = False  # with `run_id`, also selects earlier runs
    future: bool = False
    first: datetime | None = None
    last: datetime | None = None
    task_ids: Sequence[str] | None = None
    indexes: Mapping[str, set[int]] = {}  # map indexes, for the tasks that are selected only in part
    upstream: bool = False
    downstream: bool = False

    def pick(self, graph: Graph, *, with_setups_and_teardowns: bool = False) -> "Picked":
        if self.task_ids is None:
            return Picked(None, {})
        tasks = graph.around(self.task_ids, upstream=self.upstream, downstream=self.downstream)
        tasks = graph.with_setups_and_teardowns(tasks) if with_setups_and_teardowns else tasks
        # A selected map index applies to every task of its mapped group, unless some task of that group was
        # selected with all of its indexes.
        scopes = {
            name: task.expansion.scope for name in tasks if (task := graph.tasks.get(name)) and task.expansion
        }
        by_scope: dict[str, set[int]] = {}
        for name, indexes in self.indexes.items():
            by_scope.setdefault(scopes.get(name, name), set()).update(indexes)
        whole = {scopes.get(name) for name in self.task_ids if name not in self.indexes}
        narrowed = {
            name: by_scope[scope] for name, scope in scopes.items() if scope in by_scope.keys() - whole
        }
        return Picked(tasks, narrowed)


class Picked(NamedTuple):
    tasks: set[str] | None  # None means all tasks
    indexes: Mapping[str, set[int]]  # map indexes, for the tasks that are selected only in part

    def has(self, instance: InstanceRow) -> bool:
        if self.tasks is not None and instance.task_id not in self.tasks:
            return False
        return instance.map_index in self.indexes.get(instance.task_id, (instance.map_index,))
