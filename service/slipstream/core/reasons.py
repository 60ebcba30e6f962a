"""The reasons why a run or a task does not start, or ended as it did.

The functions that make the decisions return these, and `why` puts them into words.
"""

from enum import StrEnum


class Reason(StrEnum):
    # A DAG makes no run.
    REMOVED = "removed"
    IMPORT_ERROR = "import_error"
    DIALECT_UNSETTLED = "dialect_unsettled"
    PAUSED = "paused"
    SCHEDULES_OFF = "schedules_off"
    TIMETABLE_ERROR = "timetable_error"
    NO_SCHEDULE = "no_schedule"
    SCHEDULE_ENDED = "schedule_ended"
    NOT_DUE = "not_due"
    NO_TICK = "no_tick"
    DROPPED_TICK = "dropped_tick"
    PRUNED = "pruned"
    ASSETS = "assets"
    # A run stays queued.
    FUTURE_RUN = "future_run"
    MAX_ACTIVE_RUNS = "max_active_runs"
    MAX_ACTIVE_RUNS_PER_KEY = "max_active_runs_per_key"
    RUN_RATE_LIMIT = "run_rate_limit"
    TURN = "turn"  # runs of a higher priority, or of other concurrency keys, go first
    BACKFILL_PAUSED = "backfill_paused"
    BACKFILL_FULL = "backfill_full"
    # A task may not start.
    RUN_NOT_RUNNING = "run_not_running"
    UPSTREAM = "upstream"
    DEPENDS_ON_PAST = "depends_on_past"
    WAIT_FOR_DOWNSTREAM = "wait_for_downstream"
    RETRY_DELAY = "retry_delay"
    SENSOR = "sensor"
    DEFERRED = "deferred"
    EXTERNAL = "external"
    APPROVAL = "approval"
    # A limit leaves no room for a task.
    MAX_ACTIVE_TASKS = "max_active_tasks"
    MAX_ACTIVE_TIS_PER_DAG = "max_active_tis_per_dag"
    MAX_ACTIVE_TIS_PER_DAGRUN = "max_active_tis_per_dagrun"
    POOL_MISSING = "pool_missing"
    POOL_TOO_SMALL = "pool_too_small"
    POOL_FULL = "pool_full"
    POOL_RESERVED = "pool_reserved"
    PARALLELISM = "parallelism"
    UNSERVED = "unserved"  # no worker serves its queue, or its executor is out of order
    TRIGGER_LIMIT = "trigger_limit"
    # The scheduler starts nothing at all.
    SCHEDULER_DOWN = "scheduler_down"
    SCHEDULER_STOPPING = "scheduler_stopping"
    SUPERVISOR_SILENT = "supervisor_silent"
    # Nothing blocks the run or task.
    READY = "ready"
    QUEUED = "queued"
    RUNNING = "running"
    # The run or task has ended.
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UPSTREAM_FAILED = "upstream_failed"
    SKIPPED = "skipped"
    BRANCH = "branch"
    EMPTY_MAP = "empty_map"
    OVERRULED = "overruled"
    # One of its callbacks has failed, or is not done.
    CALLBACK = "callback"
    # These describe the chain of causes itself.
    HAS_RUN = "has_run"
    MISSING = "missing"
    CYCLE = "cycle"
    OMITTED = "omitted"
