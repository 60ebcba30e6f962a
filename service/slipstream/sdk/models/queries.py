"""The read-only queries of Airflow's models, answered by the server. Their `session` is ignored."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property, wraps
from typing import Any, cast

from slipstream.core.states import RunType, TaskState
from slipstream.core.waits import StateQuery
from slipstream.protocol.calls import DagDetails, FindDag, FindRuns, FindStates, StateRow
from slipstream.protocol.jobs import RunInfo, TryInfo
from slipstream.sdk.dates import aware, in_utc
from slipstream.sdk.exceptions import DagNotFound, DagRunNotFound
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import DagRun, TaskInstance, active_contexts
from slipstream.sdk.unsupported import UnsupportedError, unsupported

Texts = str | Iterable[str | None] | None
_Dates = datetime | Iterable[datetime] | None
_STORED_RUN_TYPES: dict[str | None, str] = {
    "dataset_triggered": RunType.ASSET_TRIGGERED,
    "operator_triggered": RunType.MANUAL,
}


def as_filter(given: Texts) -> tuple[str, ...] | None:
    """Ids or states as a filter. A None among them is the state of a task that has none."""
    if given is None:
        return None
    return tuple(
        "none" if each is None else str(each) for each in ([given] if isinstance(given, str) else given)
    )


def as_date(given: datetime | None) -> datetime | None:
    return in_utc(aware(given, "a logical date")) if given else None


def _dates(given: _Dates) -> tuple[datetime, ...] | None:
    if given is None:
        return None
    return tuple(filter(None, map(as_date, [given] if isinstance(given, datetime | str) else given)))


# Runs.


def as_run(info: RunInfo) -> DagRun:
    dag = active_contexts[-1].get("dag") if active_contexts else None
    return DagRun(dag if dag and dag.dag_id == info.dag_id else None, info)


def find_runs(
    dag_id: Texts = None,
    run_id: Texts = None,
    execution_date: _Dates = None,
    state: Texts = None,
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
    earliest = as_date(execution_start_date or logical_start_date)
    latest = as_date(execution_end_date or logical_end_date)
    call = FindRuns(
        dag_ids=as_filter(dag_id or None),
        run_ids=as_filter(run_id),
        states=as_filter(state or None),
        run_types=_run_types(run_type, external_trigger, no_backfills),
        earliest=earliest or min(dates or (), default=None),
        latest=latest or max(dates or (), default=None),
    )
    wanted = None if dates is None else set(dates)
    runs = [as_run(info) for info in ask(call).runs if wanted is None or info.logical_date in wanted]
    is_stored_as_manual = _STORED_RUN_TYPES.get(run_type, run_type) == RunType.MANUAL
    return [run for run in runs if run.run_type == run_type] if is_stored_as_manual else runs


def _run_types(only: str | None, manual: bool | None, no_backfills: bool = False) -> tuple[str, ...] | None:
    only = _STORED_RUN_TYPES.get(only, only)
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
    return as_run(found[0]) if found else None


def get_dr_count(
    dag_id: str, logical_dates: _Dates = None, run_ids: Texts = None, states: Texts = None
) -> int:
    return len(state_rows(dag_id, None, logical_dates, run_ids, states))


def get_dagrun_state(dag_id: str, run_id: str) -> str:
    return get_run(dag_id, run_id).state


def get_run(dag_id: str, run_id: str) -> DagRun:
    if run := find_run(dag_id, run_id):
        return run
    raise DagRunNotFound(f"the DAG {dag_id!r} has no run {run_id!r}")


def find_run(dag_id: str, run_id: str | None = None, date: datetime | None = None) -> DagRun | None:
    """Runs of different types may share a date. It then means the caller's own, or else the scheduled one."""
    own = active_contexts[-1]["dag_run"].run_id if active_contexts else None
    found = find_runs(dag_id, run_id, date)
    return max(found, key=lambda run: (run.run_id == own, run.run_type == "scheduled"), default=None)


def previous_run(run: DagRun, run_types: tuple[str, ...]) -> DagRun | None:
    if run.logical_date is None:
        return None
    before = run.logical_date - timedelta.resolution
    found = ask(FindRuns(dag_ids=(run.dag_id,), run_types=run_types, latest=before, newest=1)).runs
    return DagRun(run.dag, found[0]) if found else None


# Task instances.


class PastInstance(TaskInstance):
    """A snapshot of a task instance, as the server had it at the time of the query."""

    is_running_here = False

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

    def is_eligible_to_retry(self) -> bool:
        return self.try_number <= self.max_tries

    xcom_push = unsupported("pushing an XCom for another task instance")


class NamedInstance(PastInstance):
    """What `TaskInstance(task, ...)` makes. As in Airflow, it has no state until it is refreshed."""

    def __init__(
        self,
        task: Any,
        execution_date: datetime | None = None,
        run_id: str | None = None,
        state: str | None = None,
        map_index: int = -1,
        *,
        dag_version_id: object = None,
    ) -> None:
        if run_id is None and execution_date is None:
            raise UnsupportedError("TaskInstance() with neither a run_id nor an execution_date")
        self.task, self.dag_id, self.task_id, self.map_index = task, task.dag_id, task.task_id, map_index
        self.state = TaskState(state) if state else None
        self.try_number, self.max_tries = 0, task.retries
        self.start_date, self.end_date = cast(datetime, None), None
        if run_id is None:
            date = aware(cast(datetime, execution_date), "execution_date", task.dag.timezone)
            if not (run := find_run(task.dag_id, date=date)):
                raise DagRunNotFound(f"the DAG {task.dag_id!r} has no run dated {date.isoformat()}")
            run_id = run.run_id
        self.run_id = run_id
        self.info = TryInfo(
            task_id=self.task_id,
            map_index=map_index,
            try_number=0,
            max_tries=task.retries,
            start_date=self.start_date,
        )

    @cached_property
    def dag_run(self) -> DagRun:  # type: ignore[override]
        return get_run(self.dag_id, self.run_id)

    @property
    def logical_date(self) -> datetime | None:  # type: ignore[override]
        return self.dag_run.logical_date

    execution_date = logical_date


def state_rows(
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


def dag_details(dag_id: str, wanted: str) -> DagDetails:
    """`wanted` names the member that needs them."""
    if (facts := ask(FindDag(dag_id=dag_id)).dag) is None:
        raise DagNotFound(f"there is no DAG {dag_id!r}")
    if facts.details is None:
        raise UnsupportedError(f"{wanted}, until the task supervisor from before the upgrade is replaced,")
    return facts.details


def task_ids_of(dag_id: str, named: Texts = None, group: str | None = None) -> list[str]:
    """The named tasks and those of the group; with neither, all."""
    chosen = list(as_filter(named) or ())
    if chosen and not group:
        return chosen
    facts = ask(FindDag(dag_id=dag_id)).dag
    if facts is None:
        raise DagNotFound(f"there is no DAG {dag_id!r}")
    return chosen + [task for task, groups in facts.task_groups.items() if not group or group in groups]


def instances_of(run: DagRun, state: Texts = None, session: object = None) -> list[PastInstance]:
    task_ids = run.dag.task_ids if run.dag else task_ids_of(run.dag_id)
    rows = state_rows(run.dag_id, task_ids, run_ids=run.run_id, states=state)
    return [PastInstance(run, row) for row in sorted(rows, key=lambda row: (row.task_id, row.map_index))]


def instance_of(
    run: DagRun, task_id: str, session: object = None, *, map_index: int = -1
) -> PastInstance | None:
    rows = state_rows(run.dag_id, task_id, run_ids=run.run_id)
    return next((PastInstance(run, row) for row in rows if row.map_index == map_index), None)


def instances_in(runs: Iterable[DagRun], task_ids: Texts, states: Texts = None) -> list[PastInstance]:
    """The instances of several runs of one DAG, oldest run first."""
    by_id = {run.run_id: run for run in runs}
    rows = state_rows(next(iter(by_id.values())).dag_id, task_ids, None, by_id, states) if by_id else ()
    return [PastInstance(by_id[row.run_id], row) for row in rows]


def instance_for_callback(run: DagRun, kind: str, reason: str) -> PastInstance | None:
    """The `ti` in the context of a DAG's callback."""
    task_ids = run.dag.task_ids
    rows: Sequence[StateRow]
    if not run.dialect_defaults.gives_dag_callback_its_cause:
        places = {task_id: place for place, task_id in enumerate(task_ids)}
        for wanted in (task_ids[-1:], task_ids):  # the last task nearly always has an instance
            rows = [
                row for row in state_rows(run.dag_id, wanted, run_ids=run.run_id) if row.state != "removed"
            ]
            if rows:
                break
        row = max(rows, key=lambda row: (places[row.task_id], row.map_index), default=None)
    elif reason == "timed_out":
        rows = state_rows(run.dag_id, task_ids, run_ids=run.run_id, states=TaskState.SKIPPED)
        row = max(rows, key=lambda row: (row.cut_short, row.try_number > 0, row.start_date), default=None)
    else:
        state = TaskState.SUCCESS if kind == "success" else TaskState.FAILED
        rows = state_rows(run.dag_id, task_ids, run_ids=run.run_id, states=state)
        # With fail_fast, the tasks that were stopped end after the one that caused it.
        row = max(rows, key=lambda row: (not row.cut_short, row.end_date), default=None)
    return PastInstance(run, row) if row else None


def _instance_rows(
    dag_id: str,
    map_index: int | None = None,
    task_ids: Texts = None,
    task_group_id: str | None = None,
    logical_dates: _Dates = None,
    run_ids: Texts = None,
    states: Texts = None,
) -> list[StateRow]:
    rows = state_rows(dag_id, task_ids_of(dag_id, task_ids, task_group_id), logical_dates, run_ids, states)
    return [row for row in rows if map_index in (None, row.map_index)]


@wraps(_instance_rows, assigned=(), updated=())
def get_ti_count(*args: Any, **filters: Any) -> int:
    return len(_instance_rows(*args, **filters))


@wraps(_instance_rows, assigned=(), updated=())
def get_task_states(*args: Any, **filters: Any) -> dict[str, dict[str, str | None]]:
    """By run id, and then by task id, which for a mapped instance ends in `_` and its index."""
    states: dict[str, dict[str, str | None]] = {}
    for row in _instance_rows(*args, **filters):
        name = f"{row.task_id}_{row.map_index}" if row.map_index >= 0 else str(row.task_id)
        states.setdefault(row.run_id, {})[name] = row.state
    return states
