"""The task context. Each value is computed when it is first read."""

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from datetime import datetime, timedelta
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from slipstream.core.settings import TEST_MODE_VARIABLE
from slipstream.sdk.assets import events
from slipstream.sdk.dates import to_pendulum
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.runtime import waiting
from slipstream.sdk.runtime.instances import DagRun, TaskInstance, active_contexts
from slipstream.sdk.unsupported import refusal

# A factory computes one value of the context. It gets the run and the task instance, which is None in a
# callback of a DAG without tasks.
_Factory = Callable[[Any, Any], Any]


if TYPE_CHECKING:
    _OverridableDict = dict[str, Any]
else:

    class _OverridableDict(MutableMapping, dict):
        """A dict whose methods, such as `get` and `items`, go through those that a subclass overrides."""

        __getitem__, __setitem__ = dict.__getitem__, dict.__setitem__


class _NotComputed:
    """Stands in the dict itself for the values that it lacks.

    Encoders such as orjson and msgspec read a dict's storage directly. They fail on this, rather than write
    a part of the context as if it were the whole.
    """

    def __repr__(self) -> str:
        return "<a context computes its values when they are read, so give this library dict(context)>"

    def __str__(self) -> str:
        raise TypeError(repr(self)[1:-1])


_REST = "<the other values>"  # its key, which Python code does not see


class Context(_OverridableDict):
    """A task's context.

    It is a dict, as in Airflow 3, but the dict itself holds only the values that have been computed or set.
    Airflow 2's older keys can always be read, but iteration lists them only in the airflow2 dialect.
    """

    _listed: Mapping[str, None] = {}  # the keys that have a factory, in order
    _unlisted: Mapping[str, None] = {}
    _sources: tuple[Any, Any] = None, None

    @classmethod
    def of(cls, run: DagRun, ti: TaskInstance | None) -> "Context":
        context = cls({_REST: _NotComputed()})
        context._sources = run, ti
        context._listed, context._unlisted = _NAMES[
            ti is not None, run.logical_date is not None, run.dialect_defaults.lists_old_context_names
        ]
        if ti is not None:
            ti.context = context
        return context

    def listed(self) -> Mapping[str, Any]:
        """A view of this context without the unlisted names."""
        return _Listed(self)

    def forget(self, key: str) -> None:
        """Have a value computed again when it is next read."""
        dict.pop(self, key, None)

    def copy(self) -> "Context":
        clone = Context(dict.items(self))
        vars(clone).update(vars(self))
        return clone

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy is as lazy as the original. A module, such as `macros`, is left out."""
        kept = [(key, value) for key, value in dict.items(self) if not isinstance(value, ModuleType)]
        return Context, (), vars(self), None, iter(kept)

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(refusal(f"the context's {key}") if key in _REFUSED else key)
        value = _FACTORIES[key](*self._sources) if key not in _OF_PARTITIONS else None
        if key in self._listed:
            self[key] = value
        return value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.forget(key)
        self._listed = {name: None for name in self._listed if name != key}
        self._unlisted = {name: None for name in self._unlisted if name != key}

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, key) or key in self._listed or key in self._unlisted

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys())

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __len__(self) -> int:
        return len(self._keys())

    def _keys(self) -> dict[str, None]:
        keys = {**self._listed, **dict.fromkeys(dict.keys(self))}
        keys.pop(_REST, None)
        return keys

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __or__(self, other: Any) -> Any:
        merged = self.copy()
        merged.update(other)
        return merged

    def __repr__(self) -> str:
        return repr(dict(self))


class _Listed(Mapping[str, Any]):
    def __init__(self, context: Context) -> None:
        self._context = context

    def __contains__(self, key: object) -> bool:
        return key in self._context._listed or dict.__contains__(self._context, key)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self._context[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._context)

    def __len__(self) -> int:
        return len(self._context)

    def copy(self) -> Context:
        """Jinja copies a template's names when it reports an error."""
        return self._context.copy()


class NoContextError(AirflowException, RuntimeError):
    """Airflow 2 raises the first of these, and Airflow 3 the second."""


def get_current_context() -> Context:
    if not active_contexts:
        raise NoContextError("get_current_context() works only while a task runs")
    return active_contexts[-1]


DATE_FORMATS: dict[str, Callable[[Any], str]] = {
    "ds": lambda moment: moment.strftime("%Y-%m-%d"),
    "ds_nodash": lambda moment: moment.strftime("%Y%m%d"),
    "ts": lambda moment: moment.isoformat(),
    "ts_nodash": lambda moment: moment.strftime("%Y%m%dT%H%M%S"),
    "ts_nodash_with_tz": lambda moment: moment.isoformat().replace("-", "").replace(":", ""),
}

_Date = Callable[[DagRun], datetime | None]


def _as_pendulum(date: _Date) -> _Factory:
    return lambda run, _: to_pendulum(date(run))


def _as_text(date: _Date, form: str) -> _Factory:
    return lambda run, _: (moment := date(run)) and DATE_FORMATS[form](moment)


def _own(attribute: str) -> _Date:
    return lambda run: getattr(run, attribute)


def _last_success(attribute: str) -> _Date:
    return lambda run: getattr(run.previous_success, attribute, None)


def _shifted(days: int) -> _Date:
    return lambda run: run.logical_date and run.logical_date + timedelta(days)


def _neighbour(side: int) -> _Date:
    return lambda run: run.logical_date if run.external_trigger else _neighbours(run)[side]


@lru_cache(maxsize=1)
def _neighbours(run: DagRun) -> tuple[datetime | None, datetime | None]:
    from slipstream.sdk.runtime.run_dates import neighbours_of

    return neighbours_of(run)


def params_of(run: DagRun, ti: TaskInstance | None) -> ParamsDict:
    params = ParamsDict(run.dag.params)
    if ti is not None:
        params.merge(ti.task._sdk_declared_params)
    params.merge(run.conf)
    return params


def _key_text(run: DagRun, ti: TaskInstance) -> str:
    ending = DATE_FORMATS["ds_nodash"](run.logical_date) if run.logical_date else run.run_id
    return f"{ti.dag_id}__{ti.task_id}__{ending}"


def _module(name: str) -> Any:
    return import_module(f"slipstream.sdk.{name}")


_OF_RUN: dict[str, _Factory] = {
    "dag": lambda run, _: run.dag,
    "dag_run": lambda run, _: run,
    "run_id": lambda run, _: run.run_id,
    "params": lambda run, ti: params_of(run, ti).dump(),
    "macros": lambda *_: _module("macros"),
    "test_mode": lambda *_: os.environ.get(TEST_MODE_VARIABLE) == "True",
    "triggering_asset_events": lambda run, _: events.TriggeringAssetEventsAccessor(run),
    "prev_start_date_success": _as_pendulum(_last_success("start_date")),
    "prev_end_date_success": _as_pendulum(_last_success("end_date")),
    "inlet_events": lambda run, ti: events.InletEventsAccessors(run, ti.task.inlets if ti else ()),
    "outlet_events": lambda _, ti: events.outlet_events(ti),
    "var": lambda *_: _module("variables").var_accessor(),
    "conn": lambda *_: _module("connections").conn_accessor(),
}
_OF_TASK: dict[str, _Factory] = {
    "ti": lambda _, ti: ti,
    "task_instance": lambda _, ti: ti,
    "task": lambda _, ti: ti.task,
    "task_instance_key_str": _key_text,
    "inlets": lambda _, ti: ti.task.inlets,
    "outlets": lambda _, ti: ti.task.outlets,
    "map_index_template": lambda _, ti: ti.task.map_index_template,
    "expanded_ti_count": lambda _, ti: ti.info.count,
    "task_reschedule_count": lambda _, ti: waiting.reschedule_count(ti),
}
_OF_DATED_RUN: dict[str, _Factory] = {
    **{
        name: _as_pendulum(_own(name))
        for name in ("logical_date", "data_interval_start", "data_interval_end")
    },
    **{form: _as_text(_own("logical_date"), form) for form in DATE_FORMATS},
    "prev_data_interval_start_success": _as_pendulum(_last_success("data_interval_start")),
    "prev_data_interval_end_success": _as_pendulum(_last_success("data_interval_end")),
}
_NEAR_DAYS = {
    "yesterday": _shifted(-1),
    "tomorrow": _shifted(1),
    "prev": _neighbour(0),
    "next": _neighbour(1),
}
_OLD_NAMES: dict[str, _Factory] = {
    "conf": lambda *_: _module("configuration").conf,
    "triggering_dataset_events": lambda run, _: events.TriggeringDatasetEvents(run),
    "execution_date": _as_pendulum(_own("logical_date")),
    "prev_execution_date": _as_pendulum(_neighbour(0)),
    "next_execution_date": _as_pendulum(_neighbour(1)),
    "prev_execution_date_success": _as_pendulum(_last_success("logical_date")),
    **{
        f"{day}_{form}": _as_text(date, form)
        for day, date in _NEAR_DAYS.items()
        for form in ("ds", "ds_nodash")
    },
}
_OF_PARTITIONS = (
    "partition_key",
    "partition_date",
)  # always None, since a DAG that has partitions is refused
_REFUSED = ("task_state_store", "asset_state_store", "loop")


def _names(has_task: bool, dated: bool, lists_old: bool) -> tuple[dict[str, None], dict[str, None]]:
    names = dict.fromkeys(_OF_RUN | (_OF_TASK if has_task else {}) | (_OF_DATED_RUN if dated else {}))
    old = dict.fromkeys(_OLD_NAMES if dated else {})
    return (names | old, {}) if lists_old else (names, old | dict.fromkeys(_OF_PARTITIONS))


_EITHER = (False, True)
_NAMES = {(a, b, c): _names(a, b, c) for a in _EITHER for b in _EITHER for c in _EITHER}
_FACTORIES = _OF_RUN | _OF_TASK | _OF_DATED_RUN | _OLD_NAMES

KEYS = frozenset({*_FACTORIES, "templates_dict"})
DATED_KEYS = frozenset({*_OF_DATED_RUN, *_OLD_NAMES})
PENDULUM_KEYS = frozenset(key for key in KEYS if "_date" in key or "data_interval" in key)
TIMETABLE_KEYS = frozenset(key for key in _OLD_NAMES if key.startswith(("prev_", "next_"))) - {
    "prev_execution_date_success"
}
