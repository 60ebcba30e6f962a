"""The functions of `airflow.api.common.mark_tasks`. Without `commit` each only says what would change."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from slipstream.core.states import FINISHED, RunState, TaskState
from slipstream.sdk.exceptions import DagRunNotFound
from slipstream.sdk.models import edits, queries
from slipstream.sdk.models.queries import PastInstance
from slipstream.sdk.runtime.instances import DagRun


def _named_run(dag: Any, run_id: str | None, date: datetime | None) -> DagRun:
    if (run_id is None) == (date is None):
        raise ValueError("name the run by either its run_id or its execution_date")
    if run := queries.find_run(dag.dag_id, run_id, date):
        return run
    raise DagRunNotFound(f"the DAG {dag.dag_id!r} has no run {run_id or date}")


def set_state(
    *,
    tasks: Collection[Any],
    run_id: str | None = None,
    execution_date: datetime | None = None,
    upstream: bool = False,
    downstream: bool = False,
    future: bool = False,
    past: bool = False,
    state: str = TaskState.SUCCESS,
    commit: bool = False,
    session: object = None,
) -> list[PastInstance]:
    """Each of `tasks` is a task, or a task with one of its map indexes."""
    if not tasks:
        return []
    named = [each if isinstance(each, tuple) else (each, None) for each in tasks]
    if len({task.dag_id for task, _ in named}) > 1:
        raise ValueError("the tasks to mark must belong to one DAG")
    chosen = {(task.task_id, index) for task, index in named}
    for is_upstream in [True] * upstream + [False] * downstream:
        chosen |= {(name, None) for task, _ in named for name in task.get_flat_relative_ids(is_upstream)}
    runs = [run := _named_run(dag := named[0][0].dag, run_id, execution_date)]
    if past or future:
        date = run.logical_date or run.run_after
        runs = dag.get_dagruns_between(None if past else date, None if future else date)
    changed = [
        ti
        for ti in queries.instances_in(runs, {task_id for task_id, _ in chosen})
        if ti.state != state and chosen & {(ti.task_id, None), (ti.task_id, ti.map_index)}
    ]
    if commit:
        edits.edit_instances("set_state()", changed, state)
    return changed


def _mark_run(run: DagRun, state: RunState, commit: bool) -> list[PastInstance]:
    instances = queries.instances_of(run)
    if commit:
        edits.mark_run(run, state)
    settled = (TaskState.SUCCESS,) if state == RunState.SUCCESS else FINISHED
    return [ti for ti in instances if ti.state not in settled]


def set_dag_run_state_to_success(
    *,
    dag: Any,
    execution_date: datetime | None = None,
    run_id: str | None = None,
    commit: bool = False,
    session: object = None,
) -> list[PastInstance]:
    return _mark_run(_named_run(dag, run_id, execution_date), RunState.SUCCESS, commit)


def set_dag_run_state_to_failed(
    *,
    dag: Any,
    execution_date: datetime | None = None,
    run_id: str | None = None,
    commit: bool = False,
    session: object = None,
) -> list[PastInstance]:
    return _mark_run(_named_run(dag, run_id, execution_date), RunState.FAILED, commit)
