"""What the client returns. Fields that a newer server adds are ignored."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]


class FailedTask(Struct, frozen=True, kw_only=True):
    task_id: str
    map_index: int
    error: str | None


class Ending(Struct, frozen=True, kw_only=True):
    """How a run ended. `task_id`, `map_index` and `error` are those of the task that made it fail."""

    cause: Literal["succeeded", "failed", "cancelled", "timed_out", "marked"]
    task_id: str | None
    map_index: int | None
    error: str | None
    failed_tasks: list[FailedTask]  # the first few
    failed_task_count: int


class Run(Struct, frozen=True, kw_only=True):
    """The fields that a run token may not read keep their defaults."""

    dag_id: str
    run_id: str = field(name="dag_run_id")
    state: Literal["queued", "running", "success", "failed"]
    conf: Json = {}
    logical_date: datetime | None = None
    start_date: datetime | None
    end_date: datetime | None
    reason: str | None = None
    ending: Ending | None
    concurrency_key: str | None = None
    priority: int = 0
    results: Json = {}  # by task, the return values that `wait` was asked for


class Event(Struct, frozen=True, kw_only=True):
    id: int
    at: datetime
    type: str
    state: str | None
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    try_number: int | None
    subject: str | None = None
    ending: Ending | None = None
