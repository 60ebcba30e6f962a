"""The rows of the event log. Every change of state is recorded as one."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from slipstream.core.states import TaskState
from slipstream.core.waits import Wait
from slipstream.protocol.endings import Ending, default_ending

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
    "webhook",
]

# The actor of changes that no person asked for. No user may have this name.
SCHEDULER = "scheduler"


class Detail(Struct, frozen=True, omit_defaults=True):
    """An event's `detail` column, which is JSON. `decode_event` turns it into an event of the right class."""

    revision: int | None = None  # an action has changed the run
    claimed: str | None = None  # a worker has claimed this attempt
    attempt: str | None = None  # this attempt has ended, and the next four fields belong to its result
    retry_at: datetime | None = None
    skips: tuple[str, ...] = ()
    length: int | None = None
    wait: Wait | None = None
    callback: bool = False
    subject: str | None = None
    ending: Ending | None = None


_DETAIL, _NO_DETAIL = msgspec.json.Decoder(Detail), Detail()


def decode_detail(text: str | None) -> Detail:
    return _DETAIL.decode(text) if text else _NO_DETAIL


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
    subject: str | None  # the name of what was changed, if that is no DAG, run or task
    queued_callback: bool
    ending: Ending | None  # set if a run has ended. Its errors are not masked yet


class RunEdited(Event, frozen=True):
    """An action has cleared, marked, ended or deleted something in the run."""

    run: int
    revision: int


class AttemptClaimed(Event, frozen=True):
    run: int
    attempt: str


class AttemptResult(NamedTuple):
    """What the end of an attempt makes of its task instance."""

    state: TaskState | None
    retry_at: datetime | None = None  # when its retry is due, or its wait ends
    skips: Sequence[str] = ()
    length: int | None = None
    wait: Wait | None = None


class AttemptEnded(Event, frozen=True):
    run: int
    attempt: str
    result: AttemptResult


def decode_event(fields: dict[str, Any]) -> Event:
    """`fields` are a row of the log: its id and time, and the fields of a `Change`."""
    detail = decode_detail(fields.pop("detail"))
    fields |= {"subject": detail.subject, "queued_callback": detail.callback}
    fields["ending"] = (detail.ending or default_ending(fields["state"])) if fields["type"] == "run" else None
    if detail.attempt:
        state = TaskState(fields["state"]) if fields["state"] else None
        result = AttemptResult(state, detail.retry_at, detail.skips, detail.length, detail.wait)
        return AttemptEnded(**fields, attempt=detail.attempt, result=result)
    if detail.claimed:
        return AttemptClaimed(**fields, attempt=detail.claimed)
    return RunEdited(**fields, revision=detail.revision) if detail.revision else Event(**fields)
