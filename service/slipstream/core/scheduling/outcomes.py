"""Decides what the end of an attempt means for its task instance: its next state, a retry and a callback."""

import math
import zlib
from datetime import datetime, timedelta
from typing import NamedTuple

from slipstream.core.dag.spec import CallbackKind, TaskSpec
from slipstream.core.scheduling.transitions import Cause, check_task_move
from slipstream.core.states import TaskState
from slipstream.core.waits import ForTrigger
from slipstream.protocol.events import AttemptResult
from slipstream.protocol.jobs import Outcome

LONGEST_BACKOFF = 24 * 60 * 60
_CALLBACKS: dict[TaskState | None, CallbackKind] = {
    TaskState.SUCCESS: "success",
    TaskState.SKIPPED: "skipped",
    TaskState.FAILED: "failure",
    TaskState.UP_FOR_RETRY: "retry",
}


class Attempt(NamedTuple):
    """A live attempt, with the task as it was when the attempt was launched."""

    id: str
    task: TaskSpec
    state: TaskState | None  # of its task instance
    try_number: int
    max_tries: int


def result_of(attempt: Attempt, outcome: Outcome, ended_at: datetime) -> AttemptResult:
    retry_at, is_last_try = None, attempt.try_number > attempt.max_tries
    if wait := outcome.wait:
        is_deferred = wait.deferred or isinstance(wait, ForTrigger)
        state, retry_at = TaskState.DEFERRED if is_deferred else TaskState.UP_FOR_RESCHEDULE, wait.until
    elif outcome.state == "failed" and not (outcome.final or is_last_try):
        state = TaskState.UP_FOR_RETRY
        retry_at = ended_at + timedelta(seconds=retry_delay(attempt.task, attempt.try_number, attempt.id))
    else:
        state = TaskState(outcome.state)
    check_task_move(Cause.OUTCOME, attempt.state, state)
    return AttemptResult(state, retry_at, outcome.skips, _output_length(outcome), wait)


def callback_due(task: TaskSpec, outcome: Outcome, result: AttemptResult) -> CallbackKind | None:
    """The callback that a job of its own must call, because the task's process did not get to it."""
    kind = _CALLBACKS.get(result.state)
    return kind if kind in task.callbacks and not outcome.callbacks_done else None


def lost_outcome(state: TaskState | None, cause: str) -> Outcome:
    """The outcome of an attempt that can no longer report one.

    A lost trigger is no failure of its task, so it is started again.
    """
    if state is TaskState.DEFERRED:
        return Outcome(state="waiting", wait=ForTrigger(about="its trigger"))
    return Outcome(state="failed", error=cause)


def retry_delay(task: TaskSpec, try_number: int, seed: str) -> float:
    """Returns the delay in seconds.

    As in Airflow, an exponential back-off lies between the grown delay and twice that. `seed` picks the point
    in that range.
    """
    if task.retry_backoff <= 0 or task.retry_backoff == 1:
        return task.retry_delay
    try:
        least = max(1, math.ceil(task.retry_delay * task.retry_backoff ** (try_number - 1)))
    except OverflowError:
        least = LONGEST_BACKOFF
    delay = min(least + zlib.crc32(seed.encode()) % least, LONGEST_BACKOFF)
    return delay if task.max_retry_delay is None else min(delay, task.max_retry_delay)


def _output_length(outcome: Outcome) -> int | None:
    """How many instances a task that is mapped over this output gets from it."""
    if outcome.items is not None:
        return len(outcome.items)
    return 1 if "return_value" in outcome.xcoms else None  # one element of a mapped task's output
