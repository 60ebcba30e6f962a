"""Computes the times at which a new run misses its deadlines and its tasks miss their SLAs."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct

from slipstream.core.dag.spec import AlertKind, DagSpec, TaskSpec
from slipstream.core.states import RunType


class DueCheck(Struct, frozen=True):
    kind: AlertKind
    subject: str
    due_at: datetime


def due_checks(
    spec: DagSpec,
    tasks: Iterable[TaskSpec],
    run_type: RunType,
    *,
    logical_date: datetime | None,
    run_after: datetime,
    now: datetime,
) -> list[DueCheck]:
    """Returns the SLA and deadline checks to store for a new run.

    As in Airflow, an SLA applies to scheduled runs only, and counts from when the run is due. A backfill's
    run is created long after its date, so it never counts as late.
    """
    checks = [
        DueCheck("sla", task.task_id, run_after + timedelta(seconds=task.sla))
        for task in (tasks if run_type is RunType.SCHEDULED else ())
        if task.sla is not None
    ]
    for number, deadline in enumerate(spec.deadlines if run_type is not RunType.BACKFILL else ()):
        reference = {"queued_at": now, "logical_date": logical_date, "fixed": deadline.fixed}[
            deadline.reference
        ]
        if reference:
            checks.append(DueCheck("deadline", str(number), reference + timedelta(seconds=deadline.seconds)))
    return checks
