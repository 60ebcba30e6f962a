"""States and rules, under the names that DAG files know."""

from enum import StrEnum

from slipstream.core.states import FAILURES, FINISHED, RunState, TaskState, TriggerRule, WeightRule

__all__ = ["DagRunState", "DagRunType", "State", "TaskInstanceState", "TriggerRule", "WeightRule"]

DagRunState = RunState
TaskInstanceState = TaskState


class DagRunType(StrEnum):
    SCHEDULED = "scheduled"
    MANUAL = "manual"
    BACKFILL_JOB = "backfill"
    DATASET_TRIGGERED = "dataset_triggered"
    ASSET_TRIGGERED = "asset_triggered"


class State:
    """The states of tasks and of runs together."""

    NONE = None
    SCHEDULED = TaskState.SCHEDULED
    QUEUED = TaskState.QUEUED
    RUNNING = TaskState.RUNNING
    RESTARTING = TaskState.RESTARTING
    UP_FOR_RETRY = TaskState.UP_FOR_RETRY
    UP_FOR_RESCHEDULE = TaskState.UP_FOR_RESCHEDULE
    DEFERRED = TaskState.DEFERRED
    SUCCESS = TaskState.SUCCESS
    FAILED = TaskState.FAILED
    SKIPPED = TaskState.SKIPPED
    UPSTREAM_FAILED = TaskState.UPSTREAM_FAILED
    REMOVED = TaskState.REMOVED

    task_states = (None, *TaskState)
    dag_states = tuple(RunState)
    finished = FINISHED
    unfinished = frozenset(task_states) - FINISHED
    failed_states = FAILURES
    success_states = frozenset({SUCCESS, SKIPPED})
