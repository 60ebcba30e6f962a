"""Decides how a run ended: the cause, the task that made it fail, and which failed tasks to list."""

from collections.abc import Collection, Sequence

from slipstream.common.limits import LISTED_FAILURES
from slipstream.core.dag.graph import Link
from slipstream.core.scheduling.run import Run
from slipstream.core.states import FAILURES, RunState, TaskState
from slipstream.protocol.endings import EndCause, Ending, FailedTask, without_failures


def has_failed_task(run: Run) -> bool:
    return any(i.state is TaskState.FAILED and not i.cut_short for i in run.all_instances())


def ending_of(run: Run, stored: Sequence[FailedTask]) -> Ending | None:
    """How a run that has ended came to its end, or None for a success in which nothing failed.

    `stored` are the failures that the database has for it, earliest first.
    """
    # The scheduler fails a map that is too long itself, perhaps in the very write that ends the run.
    known = {(task["task_id"], task["map_index"]) for task in stored}
    failures = [*stored] + [
        FailedTask(task_id=i.task.task_id, map_index=i.map_index, error=i.error)
        for i in run.all_instances()
        if i.error and (i.task.task_id, i.map_index) not in known
    ]
    if run.end_cause:
        return ending_by(run.end_cause, failures)
    if run.info.state is RunState.SUCCESS:
        return ending_by("succeeded", failures) if failures else None
    return ending_by("failed", failures, _unhandled(run))


def ending_by(cause: EndCause, failures: Sequence[FailedTask], unhandled: Collection[str] = ()) -> Ending:
    """The root is the earliest failure of the `unhandled` tasks, and is listed first."""
    root = next((task for task in failures if task["task_id"] in unhandled), None)
    listed = sorted(failures, key=lambda task: task is not root)[:LISTED_FAILURES]
    ending: Ending = {**without_failures(cause), "failed_tasks": listed, "failed_task_count": len(failures)}
    if root:
        ending.update({"task_id": root["task_id"], "map_index": root["map_index"], "error": root["error"]})
    return ending


def _unhandled(run: Run) -> set[str]:
    """The tasks from which an unbroken line of failures leads to one that fails the run."""
    failing = {i.task.task_id for i in run.all_instances() if i.state in FAILURES or i.cut_short}
    found = {instance.task.task_id for instance in run.failures()}
    queue = list(found)
    for task_id in queue:
        upstream = {name for link in Link for name in run.graph.upstreams.get((task_id, link), ())}
        new = (upstream & failing) - found
        found |= new
        queue += new
    return found
