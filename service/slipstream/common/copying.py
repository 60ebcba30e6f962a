"""Copies of what a DAG file hands over, and of DAGs and tasks themselves."""

import copy
from collections.abc import Collection, Iterable
from datetime import date, datetime, timedelta
from typing import Any, TypeVar

_T = TypeVar("_T")

IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, date, datetime, timedelta})
# As a key of a deep copy's memo it forbids copying a DAG or a task. No object has this id.
_NO_TASKS = -1


def snapshot(value: Any, memo: dict[int, Any] | None = None) -> Any:
    """A deep copy of `default_args` or a param, which later changes to the original do not reach.

    DAGs, tasks and their outputs stay themselves, as does any object that holds one. So do a bare `object()`,
    which has only its identity, and whatever cannot be copied, such as a client that holds a lock.
    """
    kind, memo = type(value), {} if memo is None else memo
    if kind in IMMUTABLE or kind is object or issubclass(kind, date) or hasattr(kind, "roots"):
        return value
    if id(value) in memo:
        return memo[id(value)]
    if kind is dict or kind is list:
        memo[id(value)] = clone = value.copy()
        if not IMMUTABLE.issuperset(map(type, value.values() if kind is dict else value)):
            for key, item in value.items() if kind is dict else enumerate(value):
                clone[key] = snapshot(item, memo)
        return clone
    if kind is tuple:
        return tuple(snapshot(item, memo) for item in value)
    try:
        memo[id(value)] = copy.deepcopy(value, {_NO_TASKS: True})
    except Exception:
        return value
    return memo[id(value)]


def deep_copy(original: _T, state: dict[str, Any], memo: dict[int, Any], shallow: Collection[str]) -> _T:
    """Implements `__deepcopy__` for an object whose `shallow` attributes are copied only one level deep."""
    if _NO_TASKS in memo:
        raise copy.Error(f"{original!r} is not to be copied")
    clone = memo[id(original)] = object.__new__(type(original))
    for name, value in state.items():
        vars(clone)[name] = copy.copy(value) if name in shallow else copy.deepcopy(value, memo)
    return clone


class ById(dict[int, object]):
    """Objects by their `id()`. A deep copy or an unpickled one has the ids of the new objects."""

    def __init__(self, members: Iterable[object] = ()) -> None:
        super().__init__((id(member), member) for member in members)

    def __reduce__(self) -> tuple[Any, ...]:
        return ById, (list(self.values()),)
