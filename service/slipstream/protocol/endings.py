"""How a run ended, in the one form in which it is stored, logged and shown."""

from collections.abc import Callable
from typing import Literal, TypedDict

import msgspec

from slipstream.common.words import instance_name
from slipstream.core.states import ENDED, RunState

EndCause = Literal["succeeded", "failed", "cancelled", "timed_out", "marked"]


class FailedTask(TypedDict):
    task_id: str
    map_index: int
    error: str | None


class Ending(TypedDict):
    """`task_id`, `map_index` and `error` are those of the task whose failure made the run fail."""

    cause: EndCause
    task_id: str | None
    map_index: int | None
    error: str | None
    failed_tasks: list[FailedTask]
    failed_task_count: int


def without_failures(cause: EndCause) -> Ending:
    return Ending(cause=cause, task_id=None, map_index=None, error=None, failed_tasks=[], failed_task_count=0)


def default_ending(state: str | None) -> Ending | None:
    """The ending of a run in this state for which none is stored, as none is for an ordinary success."""
    if state not in ENDED:
        return None
    return without_failures("succeeded" if state == RunState.SUCCESS else "failed")


def stored_ending(state: str, text: str | None) -> Ending | None:
    """Reads a run's `state` and `ending` columns."""
    return msgspec.json.decode(text, type=Ending) if text else default_ending(state)


def masked(ending: Ending, mask: Callable[[str], str]) -> Ending:
    """Call this each time that an ending is shown, since a secret may have become known after the run."""
    failed: list[FailedTask] = [
        {**task, "error": task["error"] and mask(task["error"])} for task in ending["failed_tasks"]
    ]
    return {**ending, "error": ending["error"] and mask(ending["error"]), "failed_tasks": failed}


def in_words(ending: Ending) -> str | None:
    """A sentence on the failures of a run that its own tasks ended."""
    if not ending["failed_tasks"] or (ending["cause"] == "failed" and ending["task_id"] is None):
        return "some of its tasks could not run" if ending["cause"] == "failed" else None
    first, others = ending["failed_tasks"][0], ending["failed_task_count"] - 1
    text = instance_name(first["task_id"], first["map_index"])
    text += f" and {others:,} more failed" if others else " failed"
    text += "" if ending["cause"] == "failed" else ", which did not fail the run"
    return f"{text}: {first['error']}" if first["error"] else text
