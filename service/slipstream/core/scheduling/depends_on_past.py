"""The rules of `depends_on_past` and `wait_for_downstream`: what the previous run must have done."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from slipstream.core.dag.dialects import DIALECT_DEFAULTS, Dialect
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.reasons import Reason
from slipstream.core.states import TaskState

_GOOD = (TaskState.SUCCESS, TaskState.SKIPPED)


class Past(Struct, frozen=True):
    """What one task needs to know about the previous run."""

    run_id: str
    logical_date: datetime
    states: Mapping[str, TaskState | None]  # of the task and its downstream tasks, where they exist
    is_first: bool  # the task has ignore_first_depends_on_past, and is in no earlier run


class Obstacle(Struct, frozen=True):
    """The task instance in the previous run that has not yet succeeded or been skipped."""

    reason: Reason
    run_id: str
    task_id: str
    state: TaskState | None = None
    exists: bool = True

    def __str__(self) -> str:
        fact = f"is {self.state or 'still waiting'}" if self.exists else "has not run"
        return f"{self.task_id} {fact} in {self.run_id}"


def ignores_first(task: TaskSpec, dialect: Dialect) -> bool:
    chosen = task.ignore_first_depends_on_past
    return DIALECT_DEFAULTS[dialect].ignores_first_past_by_default if chosen is None else chosen


def obstacle(task: TaskSpec, past: Past | None) -> Obstacle | None:
    """What the task waits for, or None if it may go ahead."""
    if past is None or (task.start_date and past.logical_date < task.start_date):
        return None
    if task.task_id not in past.states:
        absent = Obstacle(Reason.DEPENDS_ON_PAST, past.run_id, task.task_id, exists=False)
        return None if past.is_first else absent
    for task_id in (task.task_id, *(task.downstream if task.wait_for_downstream else ())):
        if (state := past.states.get(task_id, TaskState.SUCCESS)) not in _GOOD:
            reason = Reason.DEPENDS_ON_PAST if task_id == task.task_id else Reason.WAIT_FOR_DOWNSTREAM
            return Obstacle(reason, past.run_id, task_id, state)
    return None
