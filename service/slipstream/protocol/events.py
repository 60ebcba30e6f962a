"""The rows of the event log. Every change of state is recorded as one."""

from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from slipstream.core.waits import Wait

PUBLIC_TYPES = ("run", "task", "dag", "alert")
SETTING_TYPES = ("variable", "connection")
EventType = Literal[
    "run",
    "task",
    "dag",
    "alert",
    "attempt",
    "edit",
    "backfill",
    "callback",
    "pool",
    "asset",
    "answer",
    "variable",
    "connection",
    "setting",  # a variable or a connection, in rows from before the log told them apart
    "secret",  # the list of secrets that stay masked in stored history has changed
    "user",
    "token",
    "note",
    "xcom",
    "import_error",
    "parse",
    "history",
    "worker",
]

# The actor of changes that no person asked for. No user may have this name.
SCHEDULER = "scheduler"


class Detail(Struct, frozen=True, omit_defaults=True):
    """What the state machine needs to know, beyond the public fields."""

    revision: int | None = None  # an action has changed the run
    attempt: str | None = None  # this attempt has ended
    retry_at: datetime | None = None
    skips: tuple[str, ...] = ()
    length: int | None = None
    wait: Wait | None = None
    callback: bool = False  # a callback is now pending
    subject: str | None = None  # the name of what was changed, if that is no DAG, run or task


class Change(NamedTuple):
    """An event that has no id yet, in the shape of the database's type of this name."""

    type: EventType
    actor: str
    dag_id: str
    state: str | None
    run: int | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    try_number: int | None = None
    detail: str | None = None


def about(kind: EventType, actor: str, verb: str, subject: str, dag_id: str = "") -> Change:
    """A change to a named thing, such as a pool."""
    return Change(kind, actor, dag_id, verb, detail=msgspec.json.encode(Detail(subject=subject)).decode())


class Event(Struct, frozen=True):
    id: int
    at: datetime
    type: EventType
    actor: str
    dag_id: str
    state: str | None
    run: int | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    try_number: int | None
    detail: str | None

    @property
    def subject(self) -> str | None:
        return self.detail and msgspec.json.decode(self.detail, type=Detail).subject
