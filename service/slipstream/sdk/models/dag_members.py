"""The members of a DAG that most files and tasks never use: see `members`."""

import os
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slipstream.core.states import FAILURES, RunState, TaskState
from slipstream.protocol.calls import FindDag, FindRuns
from slipstream.sdk.dates import aware, to_pendulum
from slipstream.sdk.models import edits, marking, queries
from slipstream.sdk.models.dag_model import DagModel
from slipstream.sdk.models.members import Members
from slipstream.sdk.models.queries import PastInstance, Texts, find_runs
from slipstream.sdk.runtime import channel
from slipstream.sdk.runtime.instances import DagRun, active_contexts
from slipstream.sdk.runtime.offline_channel import Offline
from slipstream.sdk.timetables import DagRunInfo, DataInterval, TimeRestriction
from slipstream.sdk.unsupported import UnsupportedError

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG

MEMBERS = Members()
_RECENT = timedelta(days=30)  # how far `get_task_instances` looks back by default
_Tasks = Collection[str | tuple[str, int]]  # task ids, some with a map index


# What the server knows of it.


def default_catchup(dag: "DAG") -> bool:
    """What the dialect and the server's settings give a DAG that leaves `catchup` out. It needs a run."""
    facts = channel.current().call(FindDag(dag_id=dag.dag_id)).dag
    by_dialect: bool = active_contexts[-1]["dag_run"].dialect_defaults.catchup_by_default
    return facts.details.catchup if facts and facts.details else by_dialect


@MEMBERS.method
def get_is_paused(dag: "DAG", session: object = None) -> bool | None:
    return model.is_paused if (model := DagModel.get_dagmodel(dag.dag_id)) else None


@MEMBERS.method
def get_is_active(dag: "DAG", session: object = None) -> bool | None:
    return model.is_active if (model := DagModel.get_dagmodel(dag.dag_id)) else None


@MEMBERS.attribute
def relative_fileloc(dag: "DAG") -> Path | str:
    """A path in Airflow 2, and text in Airflow 3."""
    path, folder = Path(dag.fileloc), os.environ.get("AIRFLOW__CORE__DAGS_FOLDER")
    path = path.relative_to(folder) if folder and path.is_relative_to(folder) else path
    dialect = active_contexts[-1]["dag_run"].info.dialect if active_contexts else dag._sdk_dialect
    return str(path) if dialect == "airflow3" else path


MEMBERS.update(
    is_paused=property(get_is_paused),
    filepath=property(lambda dag: str(relative_fileloc(dag))),
    full_filepath=property(lambda dag: dag.fileloc),
    safe_dag_id=property(lambda dag: dag.dag_id.replace(".", "__dot__")),
)


# What its file says.

MEMBERS.update(
    concurrency=property(lambda dag: dag.max_active_tasks),
    has_on_success_callback=property(lambda dag: bool(dag.on_success_callback)),
    has_on_failure_callback=property(lambda dag: bool(dag.on_failure_callback)),
    teardowns=property(lambda dag: [task for task in dag.tasks if task.is_teardown]),
    # What the DAG has if it was given none of these arguments.
    owner_links=property(lambda _: {}),
    access_control=property(lambda _: None),
    allowed_run_types=property(lambda _: None),
    parent_dag=property(lambda _: None),
    subdags=property(lambda _: []),
)


@MEMBERS.attribute
def tasks_upstream_of_teardowns(dag: "DAG") -> list[Any]:
    before = (task for teardown in dag.tasks if teardown.is_teardown for task in teardown.upstream_list)
    return [task for task in before if not task.is_teardown]


@MEMBERS.attribute
def edge_info(dag: "DAG") -> dict[str, dict[str, dict[str, str]]]:
    edges = dag._sdk_edge_labels.items()
    return {up: {down: {"label": label} for down, label in labels.items()} for up, labels in edges}


@MEMBERS.method
def get_edge_info(dag: "DAG", upstream_task_id: str, downstream_task_id: str) -> dict[str, str]:
    label = dag._sdk_edge_labels.get(upstream_task_id, {}).get(downstream_task_id)
    return {"label": label} if label else {}


@MEMBERS.method
def set_edge_info(dag: "DAG", upstream_task_id: str, downstream_task_id: str, info: dict[str, str]) -> None:
    if label := info.get("label"):
        dag._sdk_edge_labels.setdefault(upstream_task_id, {})[downstream_task_id] = label


@MEMBERS.method
def resolve_template_files(dag: "DAG") -> None:
    for task in dag.tasks:
        task.resolve_template_files()


# Its runs.


@MEMBERS.method
def get_last_dagrun(
    dag: "DAG", session: object = None, include_externally_triggered: bool = False
) -> DagRun | None:
    return queries.get_last_dagrun(dag.dag_id, session, include_externally_triggered)


@MEMBERS.method
def has_dag_runs(dag: "DAG", session: object = None, include_externally_triggered: bool = True) -> bool:
    return get_last_dagrun(dag, session, include_externally_triggered) is not None


@MEMBERS.method
def get_latest_execution_date(dag: "DAG", session: object = None) -> datetime | None:
    return run.logical_date if (run := get_last_dagrun(dag, session, True)) else None


MEMBERS["latest_execution_date"] = property(get_latest_execution_date)


@MEMBERS.method
def get_dagrun(
    dag: "DAG", execution_date: datetime | None = None, run_id: str | None = None, session: object = None
) -> DagRun | None:
    if not (execution_date or run_id):
        raise TypeError("dag.get_dagrun() needs an execution_date or a run_id")
    return queries.find_run(dag.dag_id, run_id, execution_date)


@MEMBERS.method
def get_dagruns_between(
    dag: "DAG", start_date: datetime | None, end_date: datetime | None, session: object = None
) -> list[DagRun]:
    return find_runs(dag.dag_id, execution_start_date=start_date, execution_end_date=end_date)


@MEMBERS.method
def get_active_runs(dag: "DAG") -> list[datetime | None]:
    return [run.logical_date for run in find_runs(dag.dag_id, state=RunState.RUNNING)]


@MEMBERS.method
def get_num_active_runs(
    dag: "DAG", external_trigger: bool | None = None, only_running: bool = True, session: object = None
) -> int:
    states = [RunState.RUNNING] if only_running else [RunState.RUNNING, RunState.QUEUED]
    return len(find_runs(dag.dag_id, state=states, external_trigger=external_trigger))


# Their task instances.


@MEMBERS.method
def get_task_instances(
    dag: "DAG",
    start_date: datetime | None = None,
    end_date: datetime | None = None,
    state: Texts = None,
    session: object = None,
) -> list[PastInstance]:
    since = start_date or (datetime.now(UTC) - _RECENT).replace(hour=0, minute=0, second=0, microsecond=0)
    return queries.instances_in(get_dagruns_between(dag, since, end_date), dag.task_ids, state)


@MEMBERS.method
def get_task_instances_before(
    dag: "DAG", base_date: datetime, num: int, *, session: object = None
) -> list[PastInstance]:
    call = FindRuns(dag_ids=(dag.dag_id,), latest=queries.as_date(base_date), newest=max(num, 1))
    return queries.instances_in(map(queries.as_run, channel.ask(call).runs), dag.task_ids)


@MEMBERS.static
def get_num_task_instances(
    dag_id: str, run_id: str | None = None, task_ids: Texts = None, states: Texts = None, session: Any = None
) -> int:
    return queries.get_ti_count(dag_id, task_ids=task_ids, run_ids=run_id, states=states)


@MEMBERS.method
def get_concurrency_reached(dag: "DAG", session: object = None) -> bool:
    return get_num_task_instances(dag.dag_id, states=TaskState.RUNNING) >= dag.max_active_tasks


MEMBERS["concurrency_reached"] = property(get_concurrency_reached)


@MEMBERS.method
def clear(
    dag: "DAG",
    task_ids: _Tasks | None = None,
    start_date: datetime | None = None,
    end_date: datetime | None = None,
    only_failed: bool = False,
    only_running: bool = False,
    confirm_prompt: bool = False,
    include_subdags: bool = True,
    include_parentdag: bool = True,
    dag_run_state: object = RunState.QUEUED,
    dry_run: bool = False,
    session: object = None,
    *,
    exclude_task_ids: _Tasks | None = None,
    run_id: str | None = None,
    get_tis: bool = False,
    dag_bag: object = None,
    recursion_depth: int = 0,  # these two only ever applied to SubDAGs
    max_recursion_depth: int | None = None,
) -> int | list[PastInstance]:
    """How many task instances were cleared, or in a dry run those that would be."""
    if type(channel.current()) is Offline:  # each test has a new database
        return [] if dry_run or get_tis else 0
    edits.own_instance("dag.clear()")
    if confirm_prompt:
        raise UnsupportedError("dag.clear(confirm_prompt=True)")
    edits.check_requeues("dag.clear()", dag_run_state)
    states = [*(FAILURES if only_failed else ()), *([TaskState.RUNNING] if only_running else ())]
    runs = find_runs(dag.dag_id, run_id, execution_start_date=start_date, execution_end_date=end_date)
    instances = [
        ti
        for ti in queries.instances_in(runs, dag.task_ids, states)
        if (task_ids is None or _is_among(ti, task_ids)) and not _is_among(ti, exclude_task_ids or ())
    ]
    if dry_run or get_tis:
        return instances
    edits.edit_instances("dag.clear()", instances, None)
    return len(instances)


def _is_among(ti: PastInstance, tasks: _Tasks) -> bool:
    if isinstance(tasks, str):
        return ti.task_id == tasks
    return ti.task_id in tasks or (ti.task_id, ti.map_index) in tasks


@MEMBERS.method
def set_task_instance_state(
    dag: "DAG",
    *,
    task_id: str,
    state: str,
    map_indexes: Collection[int] | None = None,
    execution_date: datetime | None = None,
    run_id: str | None = None,
    upstream: bool = False,
    downstream: bool = False,
    future: bool = False,
    past: bool = False,
    commit: bool = True,
    session: object = None,
) -> list[PastInstance]:
    """Returns the instances that change. The tasks that their failure had stopped are cleared."""
    task = dag.get_task(task_id)
    changed = marking.set_state(
        tasks=[task] if map_indexes is None else [(task, index) for index in map_indexes],
        run_id=run_id,
        execution_date=execution_date,
        upstream=upstream,
        downstream=downstream,
        future=future,
        past=past,
        state=state,
    )
    if commit:
        edits.edit_instances("dag.set_task_instance_state()", changed, state, resumes_downstream=True)
    return changed


# Its schedule.


def _restriction(dag: "DAG") -> TimeRestriction:
    starts, ends = [task._sdk_start_utc for task in dag.tasks], [task._sdk_end_utc for task in dag.tasks]
    earliest = min(filter(None, [dag._sdk_start_utc, *starts]), default=None)
    latest = max(filter(None, [dag._sdk_end_utc, *ends]), default=None) if all(ends) else dag._sdk_end_utc
    return TimeRestriction(to_pendulum(earliest), to_pendulum(latest), bool(dag.catchup))


@MEMBERS.method
def next_dagrun_info(
    dag: "DAG", last_automated_dagrun: DataInterval | datetime | None, *, restricted: bool = True
) -> DagRunInfo | None:
    last = last_automated_dagrun
    return dag.timetable.next_dagrun_info(
        last_automated_data_interval=infer_automated_data_interval(dag, last)
        if isinstance(last, datetime)
        else last,
        restriction=_restriction(dag) if restricted else TimeRestriction(None, None, True),
    )


@MEMBERS.method
def infer_automated_data_interval(dag: "DAG", logical_date: datetime) -> DataInterval:
    start = to_pendulum(aware(logical_date, "logical_date"))
    return DataInterval(start, dag.following_schedule(start) or start)


@MEMBERS.method
def get_run_data_interval(dag: "DAG", run: DagRun) -> DataInterval | None:
    if run.dag_id != dag.dag_id:
        raise ValueError(f"the run belongs to the DAG {run.dag_id!r}, not to {dag.dag_id!r}")
    if run.data_interval_start and run.data_interval_end:
        return DataInterval(to_pendulum(run.data_interval_start), to_pendulum(run.data_interval_end))
    return infer_automated_data_interval(dag, run.logical_date) if run.logical_date else None


@MEMBERS.method
def iter_dagrun_infos_between(
    dag: "DAG", earliest: datetime | None, latest: datetime, *, align: bool = True
) -> Iterator[DagRunInfo]:
    """Without `align`, an interval also leads from `earliest` up to the first of the schedule's own."""
    if (
        first := to_pendulum(aware(earliest, "earliest")) if earliest else _restriction(dag).earliest
    ) is None:
        raise ValueError(f"`earliest` is None, and the DAG {dag.dag_id!r} has no start_date")
    restriction = TimeRestriction(first, last := to_pendulum(aware(latest, "latest")), True)
    info = dag.timetable.next_dagrun_info(last_automated_data_interval=None, restriction=restriction)
    if not align and (info is None or info.logical_date != first):
        yield DagRunInfo.interval(first, info.logical_date if info else last)
    while info:
        yield info
        interval = info.data_interval
        info = dag.timetable.next_dagrun_info(last_automated_data_interval=interval, restriction=restriction)


@MEMBERS.method
def get_run_dates(dag: "DAG", start_date: datetime, end_date: datetime | None = None) -> list[datetime]:
    infos = iter_dagrun_infos_between(dag, start_date, end_date or datetime.now(UTC))
    return [info.logical_date for info in infos]
