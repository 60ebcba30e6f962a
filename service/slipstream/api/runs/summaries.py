"""The one state that stands for several task instances, such as those of a mapped task or of a group."""

from collections.abc import Iterable

from slipstream.core.states import TaskState

# Failures come first, then active states, then waiting ones. So a set of instances shows as a success only
# once all of them have finished.
STATE_PRECEDENCE: tuple[TaskState | None, ...] = (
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
    """The state with the highest precedence. None means not started, and also stands for no instances."""
    return min(states, key=STATE_PRECEDENCE.index, default=None)
