"""Detects when a task changes a list, dict or set that later tasks in the same process would also get."""

from operator import is_
from typing import Any

from slipstream.sdk.params import ParamsDict

_BUILT_IN = (dict, list, set, tuple)

_watched: dict[int, tuple[object, list[Any]]] = {}  # by id: a container, and what was in it


def watch(values: list[Any]) -> None:
    while values:
        # `isinstance` is slow for ParamsDict, which has an abstract base.
        is_walked = isinstance(value := values.pop(), _BUILT_IN) or type(value) is ParamsDict
        if is_walked and id(value) not in _watched:
            _watched[id(value)] = value, (members := _members(value))
            values += members


def end_watch() -> bool:
    """Stop watching, and return True if no container has changed."""
    pairs = [(before, _members(container)) for container, before in _watched.values()]
    _watched.clear()
    return all(len(before) == len(now) and all(map(is_, before, now)) for before, now in pairs)


def _members(container: Any) -> list[Any]:
    return [*container] if isinstance(container, (list, set, tuple)) else [*container, *container.values()]
