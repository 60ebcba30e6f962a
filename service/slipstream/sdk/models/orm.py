"""Airflow's database session and tables. They can be imported and named, but not queried."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import Any, NoReturn, Self

from slipstream.sdk.models import members
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.unsupported import UnsupportedError

NEW_SESSION: Any = None


def _refuse(what: str) -> NoReturn:
    error = UnsupportedError(f"querying Airflow's database ({what})")
    error.add_note("use DagRun.find, dag_run.get_task_instances, XCom.get_one or the REST API")
    raise error


def _raise_if_special(name: str) -> None:
    """Raise AttributeError for the names that Python, templates and XComs look for on any object."""
    if name.startswith("_") or name in ("template_fields", "serialize"):
        raise AttributeError(name)


class Column:
    """A table's column or method. DAG files name these at their top level, so only using one fails."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *_args: object, **_kwargs: object) -> NoReturn:
        _refuse(self._name)

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __call__
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        _raise_if_special(name)
        _refuse(self._name)

    def __repr__(self) -> str:
        return self._name


class Table(type):
    def __getattr__(cls, name: str) -> Any:
        _raise_if_special(name)
        return members.on_class(cls.__name__, name) or Column(f"{cls.__name__}.{name}")


class _Absent(metaclass=Table):
    def __init__(self, *_args: object, **_kwargs: object) -> None:
        _refuse(type(self).__name__)


_ABSENT = (
    "AssetEventModel AssetModel BaseJob DagPickle DagTag DagWarning DatasetEvent DatasetModel Job Log"
    " ParseImportError Pool RenderedTaskInstanceFields SerializedDagModel TaskFail TaskReschedule Trigger"
)


def __getattr__(name: str) -> type:
    if name not in _ABSENT.split():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = table = Table(name, (_Absent,), {"__module__": __name__})
    return table


class SlaMiss(metaclass=Table):
    """What `sla_miss_callback` is told about a late task."""

    def __init__(self, dag_id: str, task_id: str, execution_date: datetime) -> None:
        self.dag_id = dag_id
        self.task_id = task_id
        self.execution_date = execution_date
        self.timestamp = datetime.now(UTC)
        self.description = None
        self.email_sent = self.notification_sent = False

    def __repr__(self) -> str:
        return str((self.dag_id, self.task_id, self.execution_date.isoformat()))


class Session:
    """A session that can only be opened, passed to the read-only queries and closed."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        """Does nothing, since the session has never read or changed anything."""

    commit = rollback = flush = expunge_all = close

    def __getattr__(self, name: str) -> NoReturn:
        _raise_if_special(name)
        _refuse(f"session.{name}")


def provide_session(function: Callable[..., Any]) -> Callable[..., Any]:
    callee = signature_info(function)
    if "session" not in callee.keywords:
        raise ValueError(f"{function.__qualname__} is under @provide_session, but has no argument `session`")

    @wraps(function)
    def with_session(*args: Any, **kwargs: Any) -> Any:
        if "session" not in callee.positional[: len(args)]:
            kwargs.setdefault("session", Session())
        return function(*args, **kwargs)

    return with_session
