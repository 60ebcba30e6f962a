"""What a task can wait for without using a slot.

When the wait is over, the same try continues in a new process. The server only wakes the task, which then
checks the condition itself, so waking a task too early does no harm.
"""

from datetime import datetime

from msgspec import Struct


class StateQuery(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Runs of a DAG, or with `task_ids` their task instances. None matches anything.

    Where runs share a logical date, that date means the scheduled one, else a backfill's, else another.
    """

    dag_id: str
    run_ids: tuple[str, ...] | None = None
    logical_dates: tuple[datetime, ...] | None = None
    task_ids: tuple[str, ...] | None = None
    states: tuple[str, ...] | None = None  # "none" stands for no state


class _Wait(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    until: datetime | None = None  # wake it then, whatever else has happened
    deferred: bool = False  # it shows as deferred, and otherwise as up_for_reschedule
    about: str = ""  # completes "it waits for ..."


class ForTime(_Wait, frozen=True, kw_only=True):
    pass


class ForFile(_Wait, frozen=True, kw_only=True):
    """Until the pattern matches a file, or a folder with a file somewhere in it."""

    pattern: str
    recursive: bool = False
    every: float = 5


class ForStates(_Wait, frozen=True, kw_only=True):
    """Until the query matches another number of rows than it did."""

    query: StateQuery
    seen: int


class ForAnswer(_Wait, frozen=True, kw_only=True):
    """Until a person answers the question that the task has asked."""


class ForTrigger(_Wait, frozen=True, kw_only=True):
    """A job with `TryInfo.watching` runs the user's trigger. It takes no slot, and ends in another wait."""


Wait = ForTime | ForFile | ForStates | ForAnswer | ForTrigger
