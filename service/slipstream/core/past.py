"""`depends_on_past` and `wait_for_downstream`: what the run before must have done."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from slipstream.core.dialects import HABITS, Dialect
from slipstream.core.spec import TaskSpec
from slipstream.core.states import TaskState

_GOOD = (TaskState.SUCCESS, TaskState.SKIPPED)


class Past(Struct, frozen=True):
    """One task's view of the run before."""

    run_id: str
    logical_date: datetime
    states: Mapping[str, TaskState | None]  # of the task and its downstream tasks, where they exist
    is_first: bool  # it ignores the past the first time, and no earlier run has it


def ignores_first(task: TaskSpec, dialect: Dialect) -> bool:
    chosen = task.ignore_first_depends_on_past
    return HABITS[dialect].ignores_first_past_by_default if chosen is None else chosen


def obstacle(task: TaskSpec, past: Past | None) -> str | None:
    """What the task waits for, or None if it may go ahead."""
    if past is None or (task.start_date and past.logical_date < task.start_date):
        return None
    if task.task_id not in past.states:
        return None if past.is_first else f"{task.task_id} has not run in {past.run_id}"
    for task_id in (task.task_id, *(task.downstream if task.wait_for_downstream else ())):
        if (state := past.states.get(task_id, TaskState.SUCCESS)) not in _GOOD:
            return f"{task_id} is {state or 'still waiting'} in {past.run_id}"
    return None
