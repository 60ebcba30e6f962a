"""The members of `ti` that most tasks never use: see `members`."""

import os
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any

from slipstream.common.host import this_host
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.spec import TaskSpec
from slipstream.core.settings import TEST_MODE_VARIABLE
from slipstream.core.states import RunState, TaskState
from slipstream.protocol.calls import DescribeInstance, FindRuns, InstanceDetails
from slipstream.sdk.dates import to_pendulum
from slipstream.sdk.exceptions import TaskNotFound
from slipstream.sdk.models import edits, queries, run_members
from slipstream.sdk.models.dag_model import DagModel
from slipstream.sdk.models.members import Members
from slipstream.sdk.models.queries import PastInstance, as_date, instance_of, state_rows
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.instances import DagRun, TaskInstance, page_url

MEMBERS = Members()
_PAGE = 100

MEMBERS.static(queries.get_ti_count)
MEMBERS.static(queries.get_dr_count)
MEMBERS.static(queries.get_dagrun_state)
MEMBERS.static(queries.get_task_states)


def _details(ti: TaskInstance) -> InstanceDetails:
    call = DescribeInstance(
        dag_id=ti.dag_id,
        run_id=ti.run_id,
        task_id=ti.task_id,
        map_index=ti.map_index,
        try_number=ti.try_number,
    )
    details = ask(call).instance_details
    assert details
    return details


def _spec(ti: TaskInstance) -> TaskSpec:
    if task := _details(ti).task:
        return task
    raise TaskNotFound(f"the DAG {ti.dag_id!r} no longer has the task {ti.task_id!r}")


# What its task says. An instance of another DAG has no `task`, so there the server is asked.


def _of_task(name: str, stored_as: str) -> property:
    return property(lambda ti: getattr(ti.task, name) if ti.task else getattr(_spec(ti), stored_as))


def _of_details(name: str) -> property:
    return property(lambda ti: getattr(_details(ti), name))


MEMBERS.update(
    {name: _of_task(name, name) for name in ("pool", "pool_slots", "queue", "executor")},
    operator_name=_of_task("operator_name", "operator"),
    executor_config=property(lambda ti: _task(ti).executor_config),
    run_as_user=property(lambda ti: _task(ti).run_as_user),
    custom_operator_name=property(lambda ti: _task(ti).custom_operator_name),
    is_mapped=property(lambda ti: ti.map_index >= 0),
    priority_weight=_of_details("priority_weight"),
    note=_of_details("note"),
    rendered_map_index=_of_details("map_label"),
    queued_dttm=_of_details("queued_at"),
    job_id=_of_details("last_attempt"),
)


def _task(ti: TaskInstance) -> Any:
    if ti.task is None:
        raise TaskNotFound(f"the task {ti.task_id!r} of the DAG {ti.dag_id!r} is not loaded in this process")
    return ti.task


@MEMBERS.attribute
def operator(ti: TaskInstance) -> str:
    return ti.task.task_type if ti.task else _spec(ti).class_path.rpartition(".")[2]


@MEMBERS.attribute
def task_display_name(ti: TaskInstance) -> str:
    return ti.task.task_display_name if ti.task else _spec(ti).display_name or ti.task_id


@MEMBERS.attribute
def dag_model(ti: TaskInstance) -> DagModel | None:
    return DagModel.get_dagmodel(ti.dag_id)


@MEMBERS.attribute
def context(ti: TaskInstance) -> Context:
    """An instance that was found or made by hand gets its context only when that is asked for."""
    _task(ti)
    return Context.of(ti.dag_run, ti)


@MEMBERS.attribute
def stats_tags(ti: TaskInstance) -> dict[str, str]:
    return {"dag_id": ti.dag_id, "task_id": ti.task_id}


# The try.


@MEMBERS.attribute
def id(ti: TaskInstance) -> Any:
    from uuid import UUID

    return (first := _details(ti).first_attempt) and UUID(first)


@MEMBERS.attribute
def hostname(ti: TaskInstance) -> str:
    return this_host().hostname if ti.is_running_here else _details(ti).hostname or ""


@MEMBERS.attribute
def pid(ti: TaskInstance) -> int | None:
    return os.getpid() if ti.is_running_here else _details(ti).pid


@MEMBERS.attribute
def unixname(ti: TaskInstance) -> str:
    return (None if ti.is_running_here else _details(ti).unixname) or this_host().unixname


@MEMBERS.attribute
def test_mode(ti: TaskInstance) -> bool:
    return os.environ.get(TEST_MODE_VARIABLE) == "True"


@MEMBERS.attribute
def mark_success_url(ti: TaskInstance) -> str:
    """The instance's page, which has the button."""
    return page_url(ti)


@MEMBERS.attribute
def prev_attempted_tries(ti: TaskInstance) -> int:
    return ti.try_number


@MEMBERS.attribute
def next_try_number(ti: TaskInstance) -> int:
    return ti.try_number + 1


@MEMBERS.attribute
def is_premature(ti: TaskInstance) -> bool:
    return ti.state == TaskState.UP_FOR_RETRY and not ready_for_retry(ti)


@MEMBERS.method
def next_retry_datetime(ti: TaskInstance) -> datetime:
    seconds = _details(ti).retry_delay if ti.task is None or ti.task.retry_exponential_backoff else None
    delay: timedelta = _task(ti).retry_delay if seconds is None else timedelta(seconds=seconds)
    return (ti.end_date or datetime.now(UTC)) + delay


@MEMBERS.method
def ready_for_retry(ti: TaskInstance) -> bool:
    return ti.state == TaskState.UP_FOR_RETRY and next_retry_datetime(ti) < datetime.now(UTC)


# Its stored state. The server learns how a try ended only after its callbacks, so a try answers for itself.


@MEMBERS.static
def get_task_instance(
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: int,
    lock_for_update: bool = False,
    session: object = None,
) -> PastInstance | None:
    return run_members.fetch_task_instance(dag_id, run_id, task_id, map_index=map_index)


def _stored(ti: TaskInstance) -> TaskInstance | None:
    return ti if ti.is_running_here else get_task_instance(ti.dag_id, ti.run_id, ti.task_id, ti.map_index)


@MEMBERS.method
def current_state(ti: TaskInstance, session: object = None) -> TaskState | None:
    return stored.state if (stored := _stored(ti)) else None


@MEMBERS.method
def refresh_from_db(ti: TaskInstance, session: object = None, lock_for_update: bool = False) -> None:
    if stored := _stored(ti):
        for name in ("state", "try_number", "max_tries", "start_date", "end_date"):
            setattr(ti, name, getattr(stored, name))
    else:
        ti.state = None


@MEMBERS.method
def set_state(ti: TaskInstance, state: str | None, session: object = None) -> bool:
    """Whether that changed it."""
    if state == ti.state and state == current_state(ti):
        return False
    edits.edit_instances("ti.set_state()", [ti], state)
    ti.state = TaskState(state) if state else None
    return True


@MEMBERS.method
def error(ti: TaskInstance, session: object = None) -> None:
    set_state(ti, TaskState.FAILED)


@MEMBERS.method
def are_dependents_done(ti: TaskInstance, session: object = None) -> bool:
    rows = state_rows(ti.dag_id, _task(ti).downstream_task_ids, run_ids=ti.run_id)
    return all(row.state in (TaskState.SUCCESS, TaskState.SKIPPED) for row in rows)


@MEMBERS.method
@wraps(TaskInstance.xcom_pull, assigned=(), updated=())
async def axcom_pull(ti: TaskInstance, *args: Any, **kwargs: Any) -> Any:
    import asyncio

    return await asyncio.to_thread(ti.xcom_pull, *args, **kwargs)


@MEMBERS.method
async def axcom_push(ti: TaskInstance, key: str, value: Any) -> None:
    import asyncio

    await asyncio.to_thread(ti.xcom_push, key, value)


# Earlier runs.


@MEMBERS.method
def get_previous_dagrun(ti: TaskInstance, state: str | None = None, session: object = None) -> DagRun | None:
    """In Airflow 2, a DAG that catches up on a schedule passes over manual runs, unless a state is given."""
    run = ti.dag_run
    is_on_schedule = run.info.dialect == Dialect.AIRFLOW2 and run.dag and run.dag.timetable.can_be_scheduled
    if state is None and is_on_schedule and run.dag.catchup:
        return run_members.get_previous_scheduled_dagrun(run)
    return run.get_previous_dagrun(state)


@MEMBERS.method
def get_previous_ti(
    ti: TaskInstance,
    state: str | None = None,
    logical_date: datetime | None = None,
    map_index: int = -1,
    *,
    session: object = None,
) -> PastInstance | None:
    """`state` is the run's in Airflow 2, and the task instance's in Airflow 3."""
    if ti.dag_run.info.dialect != Dialect.AIRFLOW3:
        run = get_previous_dagrun(ti, state)
        return instance_of(run, ti.task_id, map_index=map_index) if run else None
    before = as_date(logical_date) or ti.logical_date
    while before:
        call = FindRuns(dag_ids=(ti.dag_id,), latest=before - timedelta.resolution, newest=_PAGE)
        runs = {info.run_id: info for info in ask(call).runs}
        if not runs:
            break
        rows = state_rows(ti.dag_id, ti.task_id, run_ids=runs, states=state)
        found = {row.run_id: row for row in rows if row.map_index == map_index}
        for run_id in reversed(runs):
            if run_id in found:
                return PastInstance(DagRun(ti.dag_run.dag, runs[run_id]), found[run_id])
        before = next(iter(runs.values())).logical_date
    return None


@MEMBERS.method
def get_previous_execution_date(ti: TaskInstance, state: str | None = None, session: object = None) -> Any:
    return (previous := get_previous_ti(ti, state)) and to_pendulum(previous.logical_date)


@MEMBERS.method
def get_previous_start_date(ti: TaskInstance, state: str | None = None, session: object = None) -> Any:
    return (previous := get_previous_ti(ti, state)) and to_pendulum(previous.start_date)


MEMBERS.update(
    previous_ti=property(get_previous_ti),
    previous_ti_success=property(lambda ti: get_previous_ti(ti, RunState.SUCCESS)),
    previous_start_date_success=property(lambda ti: get_previous_start_date(ti, RunState.SUCCESS)),
)
