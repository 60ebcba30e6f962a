"""Decides what clearing or marking some task instances does to their run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from slipstream.common.errors import ConflictError
from slipstream.core.dag.graph import Graph, Link
from slipstream.core.scheduling.edits import InstanceEdit, InstanceRow, Picked, RunEdit, RunRow, Selection
from slipstream.core.states import ENDED, FAILURES, RunState, RunType, TaskState


class Clearing(Struct, kw_only=True):
    only_failed: bool = False
    only_running: bool = False
    # In each run where something is cleared, also clear every instance that was cut short.
    with_cut_short: bool = False
    refuse_running: bool = False
    on_latest_version: bool = True
    add_missing: bool = False  # add the selected tasks that an earlier, partial backfill left out

    def covers(self, instance: InstanceRow) -> bool:
        if self.only_failed:
            return instance.state in FAILURES or instance.cut_short
        return instance.state == TaskState.RUNNING if self.only_running else True


def clear_instances(
    run: RunRow, instances: Sequence[InstanceRow], graph: Graph, picked: Picked, how: Clearing
) -> RunEdit | None:
    """Returns the edit that clears the selected instances, or None if nothing in this run is selected.

    `graph` belongs to the DAG version that the run will have afterwards.
    """
    chosen = picked.tasks
    only_tasks = _tasks_for_backfill(run, instances, chosen) if how.add_missing else run.only_tasks
    wanted = graph.tasks.keys() if only_tasks is None else graph.tasks.keys() & only_tasks
    kept = {
        i for i in instances if i.task_id in wanted and (i.map_index < 0 or graph.tasks[i.task_id].expansion)
    }
    current = {i for i in kept if i.state != TaskState.REMOVED}
    current_tasks, kept_tasks = {i.task_id for i in current}, {i.task_id for i in kept}
    restored = {i for i in kept if i.task_id not in current_tasks}
    added = {
        task.task_id: task.retries
        for task in graph.in_run(run.run_type, run.logical_date)
        if task.task_id in wanted and task.task_id not in kept_tasks
    }
    asked_for = {i for i in instances if picked.has(i) and how.covers(i)}
    gains_chosen_task = any(map(picked.has, restored)) or any(chosen is None or t in chosen for t in added)
    if not asked_for and not (
        gains_chosen_task and (how.add_missing or not (how.only_failed or how.only_running))
    ):
        return None

    cleared = {i for i in current if i in asked_for or (how.with_cut_short and i.cut_short)}
    index = _Index(current, graph)
    cleared |= index.outdated_downstream(cleared)
    cleared |= index.setups_and_teardowns_to_redo(cleared) | restored
    if how.refuse_running and (running := next((i for i in instances if i.attempt and i in cleared), None)):
        raise ConflictError(f"{running.task_id} is running in {run.run_id}")
    return RunEdit(
        run=run,
        instances=[
            _clear(i, graph) if i in cleared else InstanceEdit(i.key, i.state, TaskState.REMOVED)
            for i in instances
            if i in cleared or (i not in kept and i.state != TaskState.REMOVED)
        ],
        added=added,
        state=_reopened(run),
        only_tasks=only_tasks,
        left_cut_short=sum(i.cut_short for i in current - cleared),
    )


def _tasks_for_backfill(
    run: RunRow, instances: Sequence[InstanceRow], chosen: set[str] | None
) -> list[str] | None:
    """The tasks that a run has once a backfill of the chosen tasks reruns it. None means all tasks."""
    if chosen is None:
        return None
    was_given_up = run.run_type == RunType.BACKFILL and all(
        i.try_number == 0 and (i.cut_short or i.state == TaskState.REMOVED) for i in instances
    )
    if was_given_up:  # Nothing in it has run, so it becomes what this backfill would have made.
        return sorted(chosen)
    return None if run.only_tasks is None else sorted(chosen.union(run.only_tasks))


def mark_instances(
    run: RunRow, instances: Sequence[InstanceRow], graph: Graph, selection: Selection, state: TaskState
) -> RunEdit | None:
    """Returns the edit that marks the selected instances, or None if all have that state already.

    Unless they are marked as failed, the downstream tasks that their failure had stopped are cleared.
    """
    current = [instance for instance in instances if instance.state != TaskState.REMOVED]
    picked, fails = selection.pick(graph), state in FAILURES
    # A person may accept the skip of a task that was cut short. Failing that task does not settle it.
    marked = [i for i in current if picked.has(i) and (i.state != state or (i.cut_short and not fails))]
    if not marked:
        return None
    resumed = set[InstanceRow]()
    if not fails:
        below, chosen = replace(selection, downstream=True).pick(graph), picked.tasks or set()
        others = [i for i in current if not picked.has(i)]
        resumed = {
            i
            for i in others
            if below.has(i) and i.task_id not in chosen and (i.state in FAILURES or i.cut_short)
        }
        index = _Index(others, graph)
        resumed |= index.outdated_downstream([*marked, *resumed])
        resumed |= index.setups_and_teardowns_to_redo(resumed)
    settled = resumed if fails else resumed.union(marked)
    left_cut_short = sum(i.cut_short and i not in settled for i in current)
    return RunEdit(
        run=run,
        instances=[InstanceEdit(i.key, i.state, state, cut_short=i.cut_short and fails) for i in marked]
        + [_clear(i, graph) for i in current if i in resumed],
        # Queueing a run that has nothing to run would only fail it again, and lose its end reason.
        state=_reopened(run) if resumed or not left_cut_short else None,
        only_tasks=run.only_tasks,
        left_cut_short=left_cut_short,
    )


def set_states(
    run: RunRow, instances: Sequence[InstanceRow], graph: Graph, selection: Selection, state: TaskState
) -> RunEdit | None:
    """Like `mark_instances`, but as Airflow's `ti.set_state` it changes no other instance, nor the run."""
    chosen = selection.task_ids or ()
    marked = [
        InstanceEdit(i.key, i.state, state)
        for i in instances
        if i.task_id in chosen
        and i.map_index in selection.indexes.get(i.task_id, (i.map_index,))
        and i.state not in (state, TaskState.REMOVED)
    ]
    return RunEdit(run=run, instances=marked, only_tasks=run.only_tasks) if marked else None


def _clear(instance: InstanceRow, graph: Graph) -> InstanceEdit:
    """An instance is `restarting` until the processes of its live attempt are gone."""
    state = TaskState.RESTARTING if instance.attempt else None
    max_tries = instance.try_number + graph.tasks[instance.task_id].retries
    return InstanceEdit(instance.key, instance.state, state, max_tries)


def _reopened(run: RunRow) -> RunState | None:
    return RunState.QUEUED if run.state in ENDED else None


class _Index:
    """A run's instances by task, to find those that have to be cleared along with others."""

    def __init__(self, instances: Iterable[InstanceRow], graph: Graph) -> None:
        self._graph = graph
        self._by_task: dict[str, dict[int, InstanceRow]] = defaultdict(dict)
        for instance in instances:
            self._by_task[instance.task_id][instance.map_index] = instance

    def outdated_downstream(self, changed: Iterable[InstanceRow]) -> set[InstanceRow]:
        """The downstream instances that ran, or were given up, while one of `changed` was cut short."""
        newest = {instance for instance in changed if instance.cut_short}
        cut_at = min(filter(None, (instance.ended_at for instance in newest)), default=None)

        def downstreams(task_id: str) -> Iterable[str]:
            return (name for name, _ in self._graph.downstreams[task_id])

        def is_outdated(instance: InstanceRow) -> bool:
            if instance.is_overruled or instance.state is None:
                return False
            if instance.state in (TaskState.SKIPPED, TaskState.UPSTREAM_FAILED):
                return True
            began_later = cut_at and instance.started_at and instance.started_at > cut_at
            return bool(began_later) and self._graph.tasks[instance.task_id].role != "teardown"

        found = set[InstanceRow]()
        while newest:
            newest = set(filter(is_outdated, self._related(newest, downstreams))) - found
            found |= newest
        return found

    def setups_and_teardowns_to_redo(self, cleared: Collection[InstanceRow]) -> set[InstanceRow]:
        """The teardowns that must run again after `cleared`, and the setups that they had undone."""
        graph = self._graph

        def setups_needed(task_id: str) -> list[str]:
            own = [task_id] if graph.tasks[task_id].role == "setup" else []
            return own + graph.setups_used_by.get(task_id, [])

        found, newest = set[InstanceRow](), set(cleared)
        while newest:
            setups = self._related(newest, setups_needed)
            teardowns = {
                i
                for i in self._related(setups, graph.teardowns_of)
                if i.state not in (None, TaskState.SCHEDULED)
            }
            begun = [i for i in teardowns if i.try_number or i.state == TaskState.SUCCESS]
            undone = setups & self._related(begun, lambda name: graph.upstreams[name, Link.SETUP])
            newest = (teardowns | undone) - found
            found |= newest
        return found

    def _related(
        self, instances: Iterable[InstanceRow], tasks_of: Callable[[str], Iterable[str]]
    ) -> set[InstanceRow]:
        """The instances of the tasks that `tasks_of` gives for these instances.

        Within a mapped group, only the same map index is related.
        """
        indexes: dict[str, set[int]] = defaultdict(set)
        for instance in instances:
            indexes[instance.task_id].add(instance.map_index)
        related = set[InstanceRow]()
        for task_id, own in indexes.items():
            for other in tasks_of(task_id):
                rows = self._by_task[other]
                by_index = -1 not in own and -1 not in rows and self._expand_together(task_id, other)
                related.update([rows[index] for index in own & rows.keys()] if by_index else rows.values())
        return related

    def _expand_together(self, task_id: str, other: str) -> bool:
        first, second = (self._graph.tasks[name].expansion for name in (task_id, other))
        return bool(first and second and (first.scope, first.of_group) == (second.scope, second.of_group))
