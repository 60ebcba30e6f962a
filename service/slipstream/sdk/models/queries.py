"""The read-only queries of Airflow's models, answered by the server. Their `session` is ignored."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, Self, cast

from slipstream.core.dag.dialects import Dialect
from slipstream.core.states import RunType, TaskState
from slipstream.core.waits import StateQuery
from slipstream.protocol.jobs import FindDag, FindRuns, FindStates, RunInfo, StateRow, TryInfo
from slipstream.sdk.dates import aware, in_utc
from slipstream.sdk.exceptions import DagNotFound, DagRunNotFound
from slipstream.sdk.models.orm import Table
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import DagRun, TaskInstance, active_contexts
from slipstream.sdk.unsupported import refusal, unsupported

Texts = str | Iterable[str | None] | None
_Dates = datetime | Iterable[datetime] | None
_PAGE = 100


def as_filter(given: Texts) -> tuple[str, ...] | None:
    """Ids or states as a filter. A None among them is the state of a task that has none."""
    if given is None:
        return None
    return tuple(
        "none" if each is None else str(each) for each in ([given] if isinstance(given, str) else given)
    )


def _date(given: datetime | None) -> datetime | None:
    return in_utc(aware(given, "a logical date")) if given else None


def _dates(given: _Dates) -> tuple[datetime, ...] | None:
    if given is None:
        return None
    return tuple(filter(None, map(_date, [given] if isinstance(given, datetime | str) else given)))


# Runs.


def _run(info: RunInfo) -> DagRun:
    dag = active_contexts[-1].get("dag") if active_contexts else None
    return DagRun(dag if dag and dag.dag_id == info.dag_id else None, info)


def find_runs(
    dag_id: Texts = None,
    run_id: Texts = None,
    execution_date: _Dates = None,
    state: str | None = None,
    external_trigger: bool | None = None,
    no_backfills: bool = False,
    run_type: str | None = None,
    session: object = None,
    execution_start_date: datetime | None = None,
    execution_end_date: datetime | None = None,
    *,
    logical_date: _Dates = None,
    logical_start_date: datetime | None = None,
    logical_end_date: datetime | None = None,
) -> list[DagRun]:
    """`DagRun.find`: oldest first."""
    dates = _dates(execution_date if logical_date is None else logical_date)
    earliest = _date(execution_start_date or logical_start_date)
    latest = _date(execution_end_date or logical_end_date)
    call = FindRuns(
        dag_ids=as_filter(dag_id or None),
        run_ids=as_filter(run_id),
        states=as_filter(state or None),
        run_types=_run_types(run_type, external_trigger, no_backfills),
        earliest=earliest or min(dates or (), default=None),
        latest=latest or max(dates or (), default=None),
    )
    wanted = None if dates is None else set(dates)
    return [_run(info) for info in ask(call).runs if wanted is None or info.logical_date in wanted]


def _run_types(only: str | None, manual: bool | None, no_backfills: bool = False) -> tuple[str, ...] | None:
    only = RunType.ASSET_TRIGGERED if only == "dataset_triggered" else only
    kinds = [
        kind
        for kind in RunType
        if only in (None, kind)
        and manual in (None, kind == RunType.MANUAL)
        and not (no_backfills and kind == RunType.BACKFILL)
    ]
    return None if len(kinds) == len(RunType) else as_filter(kinds)


def get_last_dagrun(
    dag_id: str, session: object = None, include_externally_triggered: bool = False
) -> DagRun | None:
    kinds = _run_types(None, None if include_externally_triggered else False)
    found = ask(FindRuns(dag_ids=(dag_id,), run_types=kinds, newest=1)).runs
    return _run(found[0]) if found else None


def get_dr_count(
    dag_id: str, logical_dates: _Dates = None, run_ids: Texts = None, states: Texts = None
) -> int:
    return len(_rows(dag_id, None, logical_dates, run_ids, states))


def get_dagrun_state(dag_id: str, run_id: str) -> str:
    for run in find_runs(dag_id, run_id):
        return run.state
    raise DagRunNotFound(f"the DAG {dag_id!r} has no run {run_id!r}")


# Task instances.


class PastInstance(TaskInstance):
    """A snapshot of a task instance, as the server had it at the time of the query."""

    def __init__(self, run: DagRun, row: StateRow) -> None:
        task_id = cast(str, row.task_id)
        info = TryInfo(
            task_id=task_id,
            map_index=row.map_index,
            try_number=row.try_number,
            max_tries=row.max_tries,
            start_date=cast(datetime, row.start_date),
        )
        super().__init__(cast(Any, run.dag and run.dag.task_dict.get(task_id)), run, info)
        self.state = TaskState(row.state) if row.state else None
        self.end_date = row.end_date

    @property
    def duration(self) -> float | None:
        return super().duration if self.start_date else None

    xcom_push = unsupported("pushing an XCom for another task instance")


def _rows(
    dag_id: str, task_ids: Texts, dates: _Dates = None, run_ids: Texts = None, states: Texts = None
) -> tuple[StateRow, ...]:
    query = StateQuery(
        dag_id=dag_id,
        run_ids=as_filter(run_ids or None),
        logical_dates=_dates(dates or None),
        task_ids=as_filter(task_ids),
        states=as_filter(states or None),
    )
    return ask(FindStates(query=query)).states


def _task_ids(dag_id: str, named: Texts = None, group: str | None = None) -> list[str]:
    """The named tasks and those of the group; with neither, all."""
    chosen = list(as_filter(named) or ())
    if chosen and not group:
        return chosen
    facts = ask(FindDag(dag_id=dag_id)).dag
    if facts is None:
        raise DagNotFound(f"there is no DAG {dag_id!r}")
    return chosen + [task for task, groups in facts.task_groups.items() if not group or group in groups]


def instances_of(run: DagRun, state: Texts = None, session: object = None) -> list[PastInstance]:
    task_ids = run.dag.task_ids if run.dag else _task_ids(run.dag_id)
    rows = _rows(run.dag_id, task_ids, run_ids=run.run_id, states=state)
    return [PastInstance(run, row) for row in sorted(rows, key=lambda row: (row.task_id, row.map_index))]


def instance_of(
    run: DagRun, task_id: str, session: object = None, *, map_index: int = -1
) -> PastInstance | None:
    rows = _rows(run.dag_id, task_id, run_ids=run.run_id)
    return next((PastInstance(run, row) for row in rows if row.map_index == map_index), None)


def _previous_instance(
    ti: TaskInstance,
    state: str | None = None,
    logical_date: datetime | None = None,
    map_index: int = -1,
    *,
    session: object = None,
) -> PastInstance | None:
    """`state` is the run's in Airflow 2, and the task instance's in Airflow 3."""
    if ti.dag_run.info.dialect != Dialect.AIRFLOW3:
        run = ti.get_previous_dagrun(state)
        return instance_of(run, ti.task_id, map_index=map_index) if run else None
    before = _date(logical_date) or ti.logical_date
    while before:
        call = FindRuns(dag_ids=(ti.dag_id,), latest=before - timedelta.resolution, newest=_PAGE)
        runs = {info.run_id: info for info in ask(call).runs}
        if not runs:
            break
        rows = _rows(ti.dag_id, ti.task_id, run_ids=runs, states=state)
        found = {row.run_id: row for row in rows if row.map_index == map_index}
        for run_id in reversed(runs):
            if run_id in found:
                return PastInstance(DagRun(ti.dag_run.dag, runs[run_id]), found[run_id])
        before = next(iter(runs.values())).logical_date
    return None


def _instance_rows(
    dag_id: str,
    map_index: int | None = None,
    task_ids: Texts = None,
    task_group_id: str | None = None,
    logical_dates: _Dates = None,
    run_ids: Texts = None,
    states: Texts = None,
) -> list[StateRow]:
    rows = _rows(dag_id, _task_ids(dag_id, task_ids, task_group_id), logical_dates, run_ids, states)
    return [row for row in rows if map_index in (None, row.map_index)]


def get_ti_count(*args: Any, **filters: Any) -> int:
    return len(_instance_rows(*args, **filters))


def get_task_states(*args: Any, **filters: Any) -> dict[str, dict[str, str | None]]:
    """By run id, and then by task id, which for a mapped instance ends in `_` and its index."""
    states: dict[str, dict[str, str | None]] = {}
    for row in _instance_rows(*args, **filters):
        name = f"{row.task_id}_{row.map_index}" if row.map_index >= 0 else str(row.task_id)
        states.setdefault(row.run_id, {})[name] = row.state
    return states


def _static(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _holder, *args, **kwargs: function(*args, **kwargs)


METHODS: dict[str, Callable[..., Any]] = {
    "dag_run.get_task_instances": instances_of,
    "dag_run.get_task_instance": instance_of,
    "ti.get_previous_ti": _previous_instance,
    "ti.get_ti_count": _static(get_ti_count),
    "ti.get_dr_count": _static(get_dr_count),
    "ti.get_dagrun_state": _static(get_dagrun_state),
}


# DAGs.


class DagModel(metaclass=Table):
    def __init__(self, dag_id: str, is_paused: bool) -> None:
        self.dag_id = dag_id
        self.is_paused = is_paused

    @classmethod
    def get_dagmodel(cls, dag_id: str, session: object = None) -> Self | None:
        facts = ask(FindDag(dag_id=dag_id)).dag
        return cls(dag_id, facts.is_paused) if facts else None

    get_current = get_dagmodel

    def get_is_paused(self, *, session: object = None) -> bool:
        return self.is_paused

    def get_last_dagrun(
        self, session: object = None, include_externally_triggered: bool = False
    ) -> DagRun | None:
        return get_last_dagrun(self.dag_id, session, include_externally_triggered)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(refusal(f"DagModel.{name}"))
