"""States and rules, under the names that DAG files know."""

from datetime import datetime
from enum import StrEnum

from slipstream.core.states import ENDED, FAILURES, FINISHED, RunState, TaskState, TriggerRule, WeightRule

__all__ = ["DagRunState", "DagRunType", "State", "TaskInstanceState", "TriggerRule", "WeightRule"]

DagRunState = RunState
TaskInstanceState = TaskState


class DagRunType(StrEnum):
    SCHEDULED = "scheduled"
    MANUAL = "manual"
    BACKFILL_JOB = "backfill"
    DATASET_TRIGGERED = "dataset_triggered"
    ASSET_TRIGGERED = "asset_triggered"
    OPERATOR_TRIGGERED = "operator_triggered"
    ASSET_MATERIALIZATION = "asset_materialization"

    def generate_run_id(self, logical_date: datetime | None = None, *, suffix: str | None = None) -> str:
        """Airflow 2 passes the date, and Airflow 3 the suffix."""
        return f"{self}__{logical_date.isoformat() if logical_date else suffix}"

    @staticmethod
    def from_run_id(run_id: str) -> "DagRunType":
        named = (kind for kind in DagRunType if run_id.startswith(f"{kind}__"))
        return next(named, DagRunType.MANUAL)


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
    finished_dr_states = frozenset(ENDED)
    unfinished_dr_states = frozenset(RunState) - finished_dr_states
    finished = FINISHED
    unfinished = frozenset(task_states) - FINISHED
    failed_states = FAILURES
    success_states = frozenset({SUCCESS, SKIPPED})
