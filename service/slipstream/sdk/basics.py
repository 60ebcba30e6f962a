"""Small classes and constants that DAG files and operators import from Airflow."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from itertools import repeat
from typing import Any, Final, NamedTuple, TypeVar

from slipstream.common.task_logger import TaskLogger, task_logger

XCOM_RETURN_KEY = "return_value"

Callback = Callable[[Any], object]
Callbacks = Callback | list[Callback] | None
_F = TypeVar("_F")


class ArgNotSet(Enum):
    """Marks an omitted argument where None has a meaning of its own."""

    NOTSET = "NOTSET"


NOTSET: Final = ArgNotSet.NOTSET
SET_DURING_EXECUTION = "DYNAMIC (set during execution)"  # what a field shows until `execute` fills it


class LoggingMixin:
    _log: TaskLogger | None = None  # a subclass may put its own logger here
    _logger_name: str | None = None

    @classmethod
    def logger(cls) -> TaskLogger:
        return cls._log or task_logger(f"airflow.task.{cls.__name__}")

    @property
    def log(self) -> TaskLogger:
        return self._log or task_logger(f"airflow.task.{self._logger_name or type(self).__name__}")


class Resolvable:
    """A placeholder in a template field. What it resolves to is never rendered as a template."""

    def resolve(self, context: Mapping[str, Any]) -> Any:
        raise NotImplementedError


class AirflowPlugin:
    """Exists so that files which register a timetable can load. Slipstream needs no such registration."""

    name: str | None = None


class BaseOperatorLink:
    """Exists so that operators which declare `operator_extra_links` can load. The links are not shown."""

    operators: Sequence[type] = ()


class AirflowParsingContext(NamedTuple):
    """A parsing context that names no DAG and no task, so a file that reads it creates all of its DAGs."""

    dag_id: str | None = None
    task_id: str | None = None


def apply_defaults(init: _F) -> _F:
    """Every operator's constructor gets its `default_args` with or without this decorator."""
    return init


def assign(task: object, /, **values: Any) -> None:
    """Set attributes that are no template fields, without a call of our `__setattr__` for each.

    Calls are slow under the profiler that a file is parsed with. A subclass's own `__setattr__` is called.
    """
    setter = type(task).__setattr__
    is_ours = setter.__qualname__ == "BaseOperator.__setattr__"
    deque(map(object.__setattr__ if is_ours else setter, repeat(task), values, values.values()), maxlen=0)


def listed(callbacks: Callbacks) -> list[Callback]:
    if not callbacks:
        return []
    return list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
