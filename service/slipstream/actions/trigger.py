"""Creates a manual run of a DAG."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from slipstream.actions.params import check_values
from slipstream.common.errors import InvalidError, NotFoundError, RunExistsError
from slipstream.core.access import Action, User, authorize
from slipstream.core.dag.dag import Dag, check_run_id
from slipstream.core.dag.dialects import DIALECT_DEFAULTS
from slipstream.core.idempotency import RequestIdentity
from slipstream.core.states import RunType
from slipstream.core.timetables.schedules import Interval, Manual, Never
from slipstream.services import timetables
from slipstream.services.context import Context
from slipstream.store.engine import edits, runs
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import dags


class ManualRunRequest(Struct, kw_only=True):
    run_id: str | None = None
    logical_date: datetime | None = None
    # Asks for no logical date. If the dialect does not allow that, the run is dated now.
    undated: bool = False
    interval: Interval | None = None
    run_after: datetime | None = None
    conf: str = "{}"
    note: str | None = None
    job: str | None = None  # the attempt that asks for it
    concurrency_key: str | None = None
    priority: int = 0
    identity: RequestIdentity | None = None  # if it has an Idempotency-Key


class Triggered(NamedTuple):
    key: int
    version: int
    is_replay: bool  # an earlier request with the same Idempotency-Key made the run


async def runnable_dag(context: Context, dag_id: str) -> Dag:
    """Returns a DAG that can be triggered.

    After packages were upgraded, this waits for the file's next parse, which may find different tasks.
    """
    dag = await dags.get_dag(context.database.api, dag_id)
    if context.folder and context.folder.awaits_new_packages(dag.file):
        with suppress(TimeoutError):
            await asyncio.wait_for(context.folder.catch_up(dag.file), context.settings.parse_seconds)
        dag = await dags.get_dag(context.database.api, dag_id)
    if dag.is_stale:
        raise NotFoundError(f"the DAG {dag_id!r} is no longer defined in {dag.file}")
    return dag


async def triggered_before(
    context: Context, user: User, dag_id: str, identity: RequestIdentity | None
) -> Triggered | None:
    """The run that an earlier request with this Idempotency-Key made. The DAG need not be runnable now."""
    authorize(user, Action.TRIGGER, dag_id)
    if not identity or not (
        run := await runs.run_of_request(context.database.api, dag_id, identity.key_hash)
    ):
        return None
    if run["request_digest"] != identity.digest:
        raise InvalidError(
            "Idempotency-Key",
            f"this key was used with another body, for the run {run['run_id']!r};"
            " send that body again, or use a new key",
        )
    return Triggered(run["id"], run["version"], is_replay=True)


async def trigger(context: Context, user: User, dag: Dag, request: ManualRunRequest) -> Triggered:
    """Queue a run, also of a paused DAG."""
    authorize(user, Action.TRIGGER, dag.dag_id)
    if request.run_id is not None:
        check_run_id(request.run_id)
    if request.interval and request.interval.start > request.interval.end:
        raise InvalidError("data_interval_end", "it is before data_interval_start")
    check_values("conf", dag.spec.params, request.conf)
    dag_id, pool, now = dag.dag_id, context.database.api, context.now()
    while True:
        run = await _new_run(context, dag, request, user.name, now)
        async with pool.acquire() as connection, connection.transaction():
            changes = await runs.create_runs(connection, [run])
            await log_changes(connection, changes)
        if changes and changes[0].run:
            return Triggered(changes[0].run, dag.version, is_replay=False)
        # An insert that conflicts waits for the other one's commit, so that run is visible by now.
        if earlier := await triggered_before(context, user, dag_id, request.identity):
            return earlier
        if other := await edits.find_conflicting_run(pool, dag_id, run.run_id, run.logical_date):
            if other["run_id"] == run.run_id and (request.run_id or request.run_after):
                raise RunExistsError(f"{dag_id} already has a run {run.run_id!r}", dag_id, run.run_id)
            if run.logical_date and (chosen := request.logical_date or request.run_after):
                problem = f"{dag_id} already has a manual run dated {chosen.isoformat()}"
                raise RunExistsError(problem, dag_id, other["run_id"])
        now += timedelta(microseconds=1)  # another trigger came in the same microsecond


async def _new_run(
    context: Context, dag: Dag, request: ManualRunRequest, actor: str, now: datetime
) -> runs.NewRun:
    run_after = request.run_after or now
    logical_date, interval = request.logical_date, request.interval
    if logical_date is None and not (request.undated and DIALECT_DEFAULTS[dag.dialect].undated_runs):
        logical_date = run_after
    if logical_date and not interval:
        interval = await _manual_interval(context, dag, logical_date)
    graph = (await context.versions.get(context.database.api, dag.version)).graph
    run = runs.new_run(
        dag,
        graph,
        RunType.MANUAL,
        logical_date=logical_date,
        interval=interval,
        run_after=run_after,
        created_by=actor,
        now=now,
    )
    if graph.tasks and not run.tasks:
        raise InvalidError("logical_date", "it lies outside the start and end dates of every task")
    run.run_id, run.conf, run.note, run.made_by_job = (
        request.run_id or run.run_id,
        request.conf,
        request.note,
        request.job,
    )
    run.concurrency_key, run.priority = request.concurrency_key, request.priority
    run.idempotency_key, run.request_digest = request.identity or (None, None)
    return run


async def _manual_interval(context: Context, dag: Dag, at: datetime) -> Interval:
    if isinstance(dag.schedule, Never):
        return Interval(at, at)
    (tick,) = (await timetables.ask(context, dag, Manual(at))).ticks
    return Interval(tick.start, tick.end)
