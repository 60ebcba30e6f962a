"""Running one try of a task, or a set of callbacks, in the process that the runner has made for it.

Every task imports this module, so the code for triggers is imported only when a task has one.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from slipstream.common import values
from slipstream.common.limits import MAP_LENGTH
from slipstream.core.dag.mapping import IN_BATCHES
from slipstream.core.dag.spec import CallbackKind
from slipstream.core.states import TaskState
from slipstream.protocol.jobs import CallbackJob, Outcome, TaskJob, TryInfo
from slipstream.sdk.alerts import dispatch
from slipstream.sdk.alerts.callbacks import call_each, callbacks_of
from slipstream.sdk.assets import events as asset_events
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.basics import XCOM_RETURN_KEY
from slipstream.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTerminated,
    TaskDeferred,
    TaskNotFound,
    UnmappableXComLengthPushed,
    UnmappableXComTypePushed,
)
from slipstream.sdk.parsing.usage import params_to_check
from slipstream.sdk.runtime import channel, interruptions, shared_mutations, waiting
from slipstream.sdk.runtime.context import Context, params_of
from slipstream.sdk.runtime.instances import DagRun, TaskInstance, active_contexts, encode_xcom
from slipstream.sdk.runtime.interruptions import stoppable, time_limited
from slipstream.sdk.runtime.reporting import report, say
from slipstream.sdk.runtime.signatures import signature_info
from slipstream.sdk.templating import rendered

_STATES: dict[CallbackKind, TaskState] = {
    "success": TaskState.SUCCESS,
    "failure": TaskState.FAILED,
    "retry": TaskState.UP_FOR_RETRY,
    "skipped": TaskState.SKIPPED,
}
# These attributes hold everything that a task is mapped over. An instance watches only its own element for
# changes, so they are left out.
_OF_ALL_INSTANCES = ("templated_arguments", "_as_constructed")


def execute(
    dag: DAG, job: TaskJob, on_error: Callable[[BaseException], None] | None = None
) -> tuple[Outcome, Callable[[], None] | None]:
    """Run a try. Returns how it ended, and the callbacks to call once that has been reported."""
    try:
        ti = _instance(DagRun(dag, job.run), job.task)
    except TaskNotFound as error:
        return Outcome(state="failed", error=report(error)), None
    if job.task.shares_process:
        shared_mutations.watch(
            [value for name, value in vars(ti.task).items() if name not in _OF_ALL_INSTANCES]
        )
        shared_mutations.watch([dag.params])
    active_contexts[:] = [ti.context]
    fields: dict[str, Any] = {}
    kind: CallbackKind | None
    try:
        with stoppable(ti):
            outcome = _watch(ti) if ti.info.watching else _attempt(ti, fields)
        kind = "success" if outcome.state == "success" else None
    except AirflowSkipException as skip:
        say(f"Skipped: {skip}")
        kind, outcome = "skipped", Outcome(state="skipped")
    except BaseException as error:
        if on_error:
            on_error(error)
        final = _is_final(error, ti)
        ti.try_number, ti.max_tries = ti.info.try_number, ti.info.max_tries  # as the server has them
        kind = "retry" if not final and ti.is_eligible_to_retry() else "failure"
        outcome = Outcome(state="failed", error=report(error), final=final)
        ti.context["exception"] = error
    if kind != "success" and not ti.info.watching:
        with suppress(Exception):  # the task may have ended before it set what the label shows
            outcome = replace(outcome, map_label=rendered.map_label(ti))
    if ti.task.overwrite_rtif_after_execution and not ti.info.watching:
        fields = rendered.capture(ti.task)
    if fields:
        outcome = replace(outcome, rendered=rendered.shown(fields))
    active_contexts.clear()
    if kind is None or not callbacks_of(ti.task, kind):
        return outcome, None
    ti.state, ti.end_date = _STATES[kind], datetime.now(UTC)
    vars(ti)["rendered_map_index"] = outcome.map_label  # the server does not have it yet

    def call_back() -> None:
        call_each(ti.task, kind, ti.context)

    return outcome, call_back


def _is_final(error: BaseException, ti: TaskInstance) -> bool:
    """Whether a failure is not to be retried, although the task may have tries left."""
    dialect_defaults = ti.dag_run.dialect_defaults
    raised_termination = isinstance(error, AirflowTaskTerminated) and not interruptions.was_interrupted
    gave_up_retries = not ti.task.retries and bool(ti.dag_run.dag.get_task(ti.info.task_id).retries)
    return (
        isinstance(error, AirflowFailException | AirflowSensorTimeout)
        or (raised_termination and dialect_defaults.termination_is_final)
        or (gave_up_retries and dialect_defaults.task_can_cancel_retries)
    )


def run_callbacks(dag: DAG, job: CallbackJob) -> Outcome:
    """Call a run's callbacks, or those of a task whose own process could not."""
    if job.kind == "sla" or job.kind == "deadline":
        return dispatch.raise_alert(dag, job)
    run = DagRun(dag, job.run)
    holder: DAG | BaseOperator = dag
    if job.task:
        try:
            ti = _instance(run, job.task)
        except TaskNotFound as error:
            return Outcome(state="failed", error=report(error))
        ti.state, ti.end_date = _STATES[job.kind], datetime.now(UTC)
        ti.is_running_here = False
        holder, context = ti.task, ti.context
        if job.kind in ("failure", "retry"):
            context["exception"] = AirflowException(job.reason)
    else:
        from slipstream.sdk.models.queries import instance_for_callback

        context = Context.of(run, instance_for_callback(run, job.kind, job.reason) if dag.task_dict else None)
    context["reason"] = job.reason
    problems = call_each(holder, job.kind, context)
    return Outcome(state="failed", error=problems[0]) if problems else Outcome(state="success")


def _instance(run: DagRun, info: TryInfo) -> TaskInstance:
    ti = TaskInstance(run.dag.get_task(info.task_id).prepare_for_execution(), run, info)
    Context.of(run, ti)
    return ti


def _attempt(ti: TaskInstance, fields: dict[str, Any]) -> Outcome:
    """Render and run the task. The rendered fields go into `fields`, so the caller has them if it raises."""
    if ti.info.execution_timeout:  # this deadline covers rendering and `pre_execute`
        channel.current().set_deadline(ti.info.execution_timeout)
    for name, value in ti.variables().items():
        os.environ[name] = value
    task = ti.render_templates()
    fields.update(rendered.capture(task))
    if own_params := params_to_check(task):
        params_of(ti.dag_run, ti).validate(own_params)
    try:
        xcoms, items = _run(ti)
    except (TaskDeferred, AirflowRescheduleException, waiting.Suspended) as request:
        return _suspend(request, ti)
    return Outcome(
        state="success",
        xcoms=xcoms,
        items=items,
        skips=tuple(sorted(ti.skips)),
        assets=asset_events.updates(ti) if task.outlets else (),
        map_label=rendered.map_label(ti),
    )


def _run(ti: TaskInstance) -> tuple[dict[str, str], tuple[str, ...] | None]:
    task, context, dialect_defaults = ti.task, ti.context, ti.dag_run.dialect_defaults
    if task.start_from_trigger and task.start_trigger_args and not ti.info.resumed:
        from slipstream.sdk.triggers import deferral

        raise deferral.at_start(ti)
    pre_hook = post_hook = None
    if dialect_defaults.runs_hooks_beside_overrides:
        pre_hook, post_hook = task._pre_execute_hook, task._post_execute_hook
        task._pre_execute_hook = task._post_execute_hook = None
    if pre_hook:
        asset_events.run_yielding(pre_hook(context), context)
    _call_method(task.pre_execute, context)
    if task.on_execute_callback:
        call_each(task, "execute", context, tolerated=Exception)  # a SIGTERM must still get through

    result = _call_execute(ti)

    if ti.skips and ti.map_index < 0 and not dialect_defaults.stores_skipping_choice:
        return {}, () if task._sdk_is_mapped_over else None
    outputs = _outputs(task, result)
    items = _items(task, result) if task._sdk_is_mapped_over and ti.map_index < 0 else None
    if dialect_defaults.pushes_before_post_execute and (
        task._post_execute_hook or _is_overridden(task.post_execute)
    ):
        for key, value in outputs.items():
            ti.xcom_push(key, value)
        outputs = {}
    if post_hook:
        asset_events.run_yielding(post_hook(context, result), context)
    _call_method(task.post_execute, context, result=result)
    return {str(key): encode_xcom(key, value) for key, value in outputs.items()}, items


def _is_overridden(method: object) -> bool:
    return getattr(method, "__func__", None) not in (BaseOperator.pre_execute, BaseOperator.post_execute)


def _call_method(method: Callable[..., object], context: Context, **offered: Any) -> None:
    """Airflow 2 passes the context and the result by name, Airflow 3 the context alone by position."""
    if not _is_overridden(method):
        method(context, **offered)
        return
    callee = signature_info(method)
    if not callee.takes_any_keyword:
        offered = {name: value for name, value in offered.items() if name in callee.keywords}
    result = method(context, **offered) if callee.positional else method(context=context, **offered)
    asset_events.run_yielding(result, context)


def _call_execute(ti: TaskInstance) -> Any:
    task = ti.task
    call = partial(_resume, ti) if ti.info.resumed else partial(task.execute, context=ti.context)
    try:
        if not task.execution_timeout:
            return call()
        with time_limited(task, task.execution_timeout.total_seconds()):
            return call()
    except SystemExit as exit_request:
        if exit_request.code in (None, 0) and ti.dag_run.dialect_defaults.exit_zero_succeeds:
            return None
        raise


def _suspend(
    request: TaskDeferred | AirflowRescheduleException | waiting.Suspended, ti: TaskInstance
) -> Outcome:
    """The outcome of a try that waits. Raises if the state to resume from cannot be stored."""
    if isinstance(request, AirflowRescheduleException):
        request = waiting.rescheduled(request.reschedule_date, ti)
    elif isinstance(request, TaskDeferred):
        from slipstream.sdk.triggers import deferral

        request = deferral.begin(request, ti)
    return waiting.waiting_outcome(request.wait, request.progress, ti)


def _watch(ti: TaskInstance) -> Outcome:
    """Run the trigger that the task has deferred to."""
    from slipstream.sdk.triggers import watching

    return watching.watch(ti)


def _resume(ti: TaskInstance) -> Any:
    """Called instead of `execute` in a try that has waited."""
    progress = waiting.progress_of(ti)
    waiting.restore_time_limit(ti, progress)
    if progress.method is None:
        return ti.task.execute(context=ti.context)
    from slipstream.sdk.triggers import deferral

    return deferral.resume_deferred(ti, progress)


def _outputs(task: BaseOperator, result: Any) -> dict[str, Any]:
    if result is None or not task.do_xcom_push:
        return {}
    if not task.multiple_outputs:
        return {XCOM_RETURN_KEY: result}
    if not isinstance(result, Mapping):
        raise TypeError(f"with multiple_outputs a task must return a dict, not a {type(result).__name__}")
    return {**result, XCOM_RETURN_KEY: result}


def _items(task: BaseOperator, result: Any) -> tuple[str, ...]:
    """Encode each element of the result separately, so that each mapped instance fetches only its own."""
    wanted = "other tasks are mapped over this one's output, so it must"
    if not task.do_xcom_push:
        raise UnmappableXComTypePushed(f"{wanted} not have do_xcom_push=False")
    if not isinstance(result, list | tuple | Mapping):
        given = "None" if result is None else f"a {type(result).__name__}"
        raise UnmappableXComTypePushed(f"{wanted} return a list or a dict, not {given}")
    if len(result) > MAP_LENGTH:
        raise UnmappableXComLengthPushed(
            f"{wanted} return at most {MAP_LENGTH:,} elements, not {len(result):,}; {IN_BATCHES}"
        )
    if isinstance(result, Mapping):  # with the keys as they are stored
        result = values.decode(encode_xcom(XCOM_RETURN_KEY, result)).items()
    return tuple(encode_xcom(XCOM_RETURN_KEY, element) for element in result)
