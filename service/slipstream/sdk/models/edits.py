"""Clearing and marking from a task or a callback. The server does these as it does them for a person."""

from collections.abc import Iterable
from functools import partial

from slipstream.core.states import ENDED, RunState, TaskState
from slipstream.protocol.calls import Call, EditInstances, MarkRun
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.instances import DagRun, TaskInstance, active_contexts, after_callbacks
from slipstream.sdk.unsupported import UnsupportedError

_MARKS = (TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED)


def own_instance(what: str) -> TaskInstance | None:
    """A DAG file is executed again and again, so its top level may change nothing."""
    if not active_contexts:
        error = UnsupportedError(f"{what} outside a task or a callback")
        error.add_note('it belongs in one of those, in a test, or under `if __name__ == "__main__":`')
        raise error
    ti: TaskInstance | None = active_contexts[-1].get("ti")
    return ti if ti and ti.is_running_here else None


def _send(call: Call, stops: TaskInstance | None) -> None:
    """The server stops a try that is cleared or marked, so a try's callbacks all get to finish first."""
    if stops and stops.end_date and stops.state != TaskState.RUNNING:
        after_callbacks.append(partial(ask, call))
    else:
        ask(call)


def edit_instances(
    what: str, instances: Iterable[TaskInstance], state: str | None, *, resumes_downstream: bool = False
) -> None:
    """Mark the instances, or with no state clear them. `what` is the name that the caller used."""
    if state is not None and state not in _MARKS:
        raise UnsupportedError(
            f"{what} with the state {str(state)!r}, rather than None, {', '.join(_MARKS)},"
        )
    own, new_state = own_instance(what), TaskState(state) if state else None
    by_dag: dict[str, dict[str, list[tuple[str, int]]]] = {}
    for ti in instances:
        by_dag.setdefault(ti.dag_id, {}).setdefault(ti.run_id, []).append((ti.task_id, ti.map_index))
    for dag_id, runs in by_dag.items():
        call = EditInstances(
            dag_id=dag_id,
            runs={run_id: tuple(chosen) for run_id, chosen in runs.items()},
            state=new_state,
            resumes_downstream=resumes_downstream,
        )
        has_own = own and own.dag_id == dag_id and (own.task_id, own.map_index) in runs.get(own.run_id, ())
        _send(call, own if has_own else None)


def check_requeues(what: str, dag_run_state: object) -> None:
    """Older code asks for `running`, which a queued run becomes as soon as its DAG's limits allow."""
    if dag_run_state not in (RunState.QUEUED, RunState.RUNNING):
        raise UnsupportedError(f"{what} with dag_run_state={dag_run_state}")


def clear_task_instances(
    tis: Iterable[TaskInstance],
    session: object = None,
    activate_dag_runs: bool | None = None,
    dag: object = None,
    dag_run_state: object = RunState.QUEUED,
) -> None:
    check_requeues("clear_task_instances()", dag_run_state if activate_dag_runs is not False else False)
    instances = list(tis)
    edit_instances("clear_task_instances()", instances, None)
    for ti in instances:
        if not ti.is_running_here:
            ti.state = None


def mark_run(run: DagRun, state: str) -> None:
    what = "dag_run.set_state()"
    if state not in ENDED:
        raise UnsupportedError(f"{what} with the state {str(state)!r}, rather than {' or '.join(ENDED)},")
    own = own_instance(what)
    has_own = own and (own.dag_id, own.run_id) == (run.dag_id, run.run_id)
    _send(MarkRun(dag_id=run.dag_id, run_id=run.run_id, state=RunState(state)), own if has_own else None)
