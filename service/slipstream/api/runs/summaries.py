"""The one state that stands for several task instances, such as those of a mapped task or of a group."""

from collections.abc import Iterable

from slipstream.core.states import TaskState

# Trouble, then activity, then waiting. So several read as a success only once all of them are over.
MOST_PRESSING_FIRST: tuple[TaskState | None, ...] = (
    TaskState.FAILED,
    TaskState.UPSTREAM_FAILED,
    TaskState.UP_FOR_RETRY,
    TaskState.RUNNING,
    TaskState.RESTARTING,
    TaskState.DEFERRED,
    TaskState.UP_FOR_RESCHEDULE,
    TaskState.QUEUED,
    TaskState.SCHEDULED,
    None,
    TaskState.SUCCESS,
    TaskState.SKIPPED,
    TaskState.REMOVED,
)


def combined_state(states: Iterable[TaskState | None]) -> TaskState | None:
    """The most pressing of the states. None means not started, and also stands for no instances."""
    return min(states, key=MOST_PRESSING_FIRST.index, default=None)
