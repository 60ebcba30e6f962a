"""Helpers for changing a set of named entries, such as variables or pools, in one step."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from slipstream.protocol.events import Change, EventType, about

T = TypeVar("T")
# An edit is given those of the named entries that exist, and changes that dict in place. If it raises,
# nothing is changed.
Edit = Callable[[dict[str, T]], None]
EXPORTED = "exported"  # the event log's verb for reading real values, which changes nothing


def written(before: Mapping[str, T], after: Mapping[str, T]) -> dict[str, T]:
    return {key: entry for key, entry in after.items() if entry != before.get(key)}


def changes(kind: EventType, actor: str, before: Mapping[str, T], after: Mapping[str, T]) -> list[Change]:
    verbs = {key: "changed" if key in before else "created" for key in written(before, after)}
    verbs |= {key: "deleted" for key in before if key not in after}
    return [about(kind, actor, verb, key) for key, verb in verbs.items()]
