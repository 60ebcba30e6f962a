"""Sends the alerts for late tasks and runs. The email modules are imported only when needed."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from slipstream.core.dag.spec import Deadline
from slipstream.protocol.jobs import CallbackJob, Outcome
from slipstream.sdk.alerts.calling import Prepared, call_in_turn, prepared
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.basics import listed
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.instances import DagRun, active_contexts
from slipstream.sdk.runtime.reporting import say

if TYPE_CHECKING:
    from slipstream.sdk.alerts.deadlines import DeadlineAlert


def _deadline_alerts(dag: DAG) -> list["DeadlineAlert"]:
    if not dag.deadline:
        return []
    from slipstream.sdk.alerts.deadlines import DeadlineAlert

    alerts = list(dag.deadline) if isinstance(dag.deadline, list | tuple) else [dag.deadline]
    if not all(isinstance(alert, DeadlineAlert) for alert in alerts):
        raise TypeError(f"deadline must be a DeadlineAlert or a list of them, not {dag.deadline!r:.100}")
    return alerts


def deadlines_of(dag: DAG) -> tuple[Deadline, ...]:
    return tuple(alert.deadline for alert in _deadline_alerts(dag))


def raise_alert(dag: DAG, job: CallbackJob) -> Outcome:
    """Act on a missed SLA or deadline. An action that fails is logged, and does not stop the others."""
    run = DagRun(dag, job.run)
    actions = _on_sla_miss(dag, run, job.reason) if job.kind == "sla" else _on_deadline(dag, run, job)
    active_contexts.append(Context.of(run, None))  # so that they may clear and mark, as other callbacks may
    problems = call_in_turn(job.kind, actions, Exception)
    active_contexts.pop()
    return Outcome(state="failed", error=problems[0]) if problems else Outcome(state="success")


def _on_sla_miss(dag: DAG, run: DagRun, task_id: str) -> list[Prepared]:
    from slipstream.sdk.alerts.alert_mail import mail_sla_miss
    from slipstream.sdk.models.orm import SlaMiss
    from slipstream.sdk.models.queries import instances_of

    date = run.logical_date or run.run_after
    blocking = [ti for ti in instances_of(run) if ti.state != "success"]
    late_text = f"{task_id} on {date.isoformat()}"
    blocking_text = "\n".join(f"{ti.task_id} on {date.isoformat()}" for ti in blocking)
    say(f"The task {task_id} has missed its SLA in the run {run.run_id}")
    arguments = dag, late_text, blocking_text, [SlaMiss(dag.dag_id, task_id, date)], blocking
    callbacks: list[Callable[..., object]] = listed(dag.sla_miss_callback)
    actions = [prepared(callback, *arguments) for callback in callbacks]
    if recipients := dag.get_task(task_id).email:
        actions.append(prepared(mail_sla_miss, recipients, dag.dag_id, late_text, blocking_text))
    return actions


def _on_deadline(dag: DAG, run: DagRun, job: CallbackJob) -> list[Prepared]:
    alert = _deadline_alerts(dag)[int(job.reason)]
    say(f"The run {run.run_id} has missed its deadline {alert.name or ''}".rstrip())
    dates = "logical_date", "data_interval_start", "data_interval_end", "run_after", "start_date", "end_date"
    facts = {name: (date := getattr(run, name)) and date.isoformat().replace("+00:00", "Z") for name in dates}
    facts |= {
        "dag_id": run.dag_id,
        "dag_display_name": dag.dag_display_name,
        "dag_run_id": run.run_id,
        "run_type": str(run.run_type),
        "state": str(run.state),
        "conf": run.conf,
    }
    deadline = {"id": job.id, "deadline_time": job.due_at}
    call = partial(alert.callback.run, {"dag_run": facts, "deadline": deadline})
    return [Prepared(alert.callback.callback_callable, call)]
