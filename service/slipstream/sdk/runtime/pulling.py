"""Implements `xcom_pull`, whose results have a different form in Airflow 2 and in Airflow 3."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from slipstream.protocol.calls import PullXComs, XComValue
from slipstream.sdk.basics import NOTSET, XCOM_RETURN_KEY, ArgNotSet
from slipstream.sdk.runtime.channel import ask

if TYPE_CHECKING:
    from slipstream.sdk.runtime.instances import TaskInstance


def xcom_pull(
    ti: "TaskInstance",
    task_ids: str | Iterable[str] | None = None,
    dag_id: str | None = None,
    key: str | None = XCOM_RETURN_KEY,
    include_prior_dates: bool = False,
    session: object = None,
    *,
    map_indexes: int | Iterable[int] | ArgNotSet | None = NOTSET,
    default: Any = None,
    run_id: str | None = None,
) -> Any:
    """One task's value, or a list: by task in the order asked for, and then by map index."""
    searches_run = ti.dag_run.dialect_defaults.xcom_pull_searches_run
    if not searches_run:
        task_ids = ti.task_id if task_ids is None else task_ids
        map_indexes = -1 if map_indexes is None else map_indexes
    names = None if task_ids is None else _task_ids(task_ids)
    indexes = None
    if map_indexes is not None and map_indexes is not NOTSET:
        indexes = tuple(map_indexes) if isinstance(map_indexes, Iterable) else (int(map_indexes),)
    pull = PullXComs(
        dag_id=dag_id or ti.dag_id,
        run_id=run_id or ti.run_id,
        task_ids=names,
        key=key or None,
        map_indexes=indexes,
        include_prior_dates=bool(include_prior_dates),
    )
    found = fetch(pull)
    single = (task_ids is None or isinstance(task_ids, str)) and not isinstance(map_indexes, Iterable)
    if single and not found:
        return default
    if single and (indexes or found[0].map_index < 0 or (len(found) == 1 and not searches_run)):
        return ti.read_xcom(found[0].value)
    texts = _in_order(found, names, indexes)
    return [default if text is None else ti.read_xcom(text) for text in texts if text or not searches_run]


def pull_instances(ti: "TaskInstance", task_id: str, key: str) -> list[Any]:
    """The values of those instances of a mapped task that have one."""
    found = fetch(PullXComs(dag_id=ti.dag_id, run_id=ti.run_id, task_ids=(task_id,), key=key))
    return [ti.read_xcom(xcom.value) for xcom in sorted(found, key=lambda xcom: xcom.map_index)]


def fetch(pull: PullXComs) -> Sequence[XComValue]:
    """All matching XComs, newest first. Values that did not fit in one reply are fetched by further calls."""
    found = ask(pull).xcoms
    missing: dict[tuple[str, str], list[int]] = defaultdict(list)
    for xcom in found:
        if not xcom.value:
            missing[xcom.task_id, xcom.key].append(xcom.map_index)
    if not missing:
        return found
    later: dict[tuple[str, str, int], XComValue] = {}
    for (task_id, key), indexes in missing.items():
        while indexes:
            more = ask(replace(pull, task_ids=(task_id,), key=key, map_indexes=tuple(indexes))).xcoms
            later |= {(task_id, key, xcom.map_index): xcom for xcom in reversed(more) if xcom.value}
            indexes = [xcom.map_index for xcom in more if not xcom.value]
    whole = (xcom if xcom.value else later.get((xcom.task_id, xcom.key, xcom.map_index)) for xcom in found)
    return [xcom for xcom in whole if xcom]  # one may have been deleted meanwhile


def _in_order(
    found: Sequence[XComValue], names: Sequence[str] | None, indexes: Sequence[int] | None
) -> list[str | None]:
    """None stands for a task, or an index, that was asked for and has no value."""
    newest: dict[str, dict[int, str]] = defaultdict(dict)
    for xcom in found:
        newest[xcom.task_id].setdefault(xcom.map_index, xcom.value)
    return [
        newest[name].get(index)
        for name in (sorted(newest) if names is None else names)
        for index in ((sorted(newest[name]) or [-1]) if indexes is None else indexes)
    ]


def _task_ids(given: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"task_ids must be a task id or a list of them, not {given!r:.100}")
    return names
