"""Decides what happens to the tasks of a run that is ended early: by a mark, a timeout or `fail_fast`.

An instance that is failed or skipped only because its run was ended is called *cut short*.
"""

from collections.abc import Sequence

from slipstream.core.dag.graph import Graph
from slipstream.core.scheduling.edits import InstanceEdit, InstanceRow, RunEdit, RunRow
from slipstream.core.scheduling.transitions import Cause
from slipstream.core.states import FINISHED, RunState, TaskState


def mark_run(run: RunRow, instances: Sequence[InstanceRow], graph: Graph, state: RunState) -> RunEdit | None:
    """Returns the edit that marks a run, or None if there is nothing to change.

    A running run takes the new state only after its teardowns have run.
    """
    if run.state == state or (state is RunState.QUEUED and run.state == RunState.RUNNING):
        return None
    work = _without_teardowns(instances, graph)
    must_tear_down = any(instance.state not in FINISHED for instance in set(instances).difference(work))
    if run.state == RunState.RUNNING and must_tear_down:
        return RunEdit(run=run, instances=_ended(work, state), ends_as=state, only_tasks=run.only_tasks)
    return end_at_once(run, instances, state)


def end_at_once(run: RunRow, instances: Sequence[InstanceRow], state: RunState) -> RunEdit:
    return RunEdit(run=run, instances=_ended(instances, state), state=state, only_tasks=run.only_tasks)


def time_out(run: RunRow, instances: Sequence[InstanceRow], *, has_failure_callback: bool) -> RunEdit:
    """As in Airflow, all the tasks that had not finished become skipped."""
    return RunEdit(
        cause=Cause.TIMEOUT,
        run=run,
        instances=_ended(instances, RunState.FAILED, running_become=TaskState.SKIPPED),
        state=RunState.FAILED,
        only_tasks=run.only_tasks,
        failure_callback="timed_out" if has_failure_callback else None,
    )


def fail_fast(run: RunRow, instances: Sequence[InstanceRow], graph: Graph) -> RunEdit:
    """Stops all tasks but the teardowns. The run ends when the teardowns have ended."""
    stopped = _ended(_without_teardowns(instances, graph), RunState.FAILED)
    return RunEdit(cause=Cause.FAIL_FAST, run=run, instances=stopped, only_tasks=run.only_tasks)


def _without_teardowns(instances: Sequence[InstanceRow], graph: Graph) -> list[InstanceRow]:
    teardowns = {name for name, task in graph.tasks.items() if task.role == "teardown"}
    return [instance for instance in instances if instance.task_id not in teardowns]


def _ended(
    instances: Sequence[InstanceRow], state: RunState, *, running_become: TaskState = TaskState.FAILED
) -> list[InstanceEdit]:
    if state is RunState.SUCCESS:
        done = (TaskState.SUCCESS, TaskState.REMOVED)
        return [InstanceEdit(i.key, i.state, TaskState.SUCCESS) for i in instances if i.state not in done]
    if state is RunState.FAILED:
        return [
            InstanceEdit(
                i.key,
                i.state,
                running_become if i.attempt and i.state != TaskState.QUEUED else TaskState.SKIPPED,
                cut_short=True,
            )
            for i in instances
            if i.state not in FINISHED
        ]
    return []
