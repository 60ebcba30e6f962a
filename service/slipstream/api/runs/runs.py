"""Runs: triggering them, waiting for them, reading and deleting them."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import Annotated, NotRequired

import asyncpg
from aiohttp import web
from msgspec import UNSET, Meta, UnsetType
from yarl import URL

from slipstream.actions import deleting
from slipstream.actions.rerun import find_run, no_such_task
from slipstream.actions.trigger import ManualRunRequest, runnable_dag, trigger, triggered_before
from slipstream.api.auth import guard
from slipstream.api.framework import http, sockets
from slipstream.api.framework.etags import UNCONDITIONAL, ETag
from slipstream.api.framework.http import NULL, JsonValue, Model, Name, Note, RawObject
from slipstream.api.framework.idempotency import Idempotency
from slipstream.api.framework.paging import Page, Paginated
from slipstream.api.framework.paths import DAG, RUN, RunPath, check_exists
from slipstream.api.framework.proxies import url_of
from slipstream.api.framework.routing import Routes
from slipstream.api.framework.shutdown import DONE_SO_FAR, SHUTDOWN, Interruption, interruption
from slipstream.api.runs import batch_filters
from slipstream.api.runs.schemas import RunEnd, RunResponse, show_end, show_run
from slipstream.api.runs.waiting import RUN_WATCH
from slipstream.api.runs.xcoms import returned_by
from slipstream.common import limits
from slipstream.common.errors import InvalidError, NotFoundError
from slipstream.core.access import Action, User
from slipstream.core.idempotency import RequestIdentity, identify
from slipstream.core.states import ENDED, RunState
from slipstream.core.timetables.schedules import Interval
from slipstream.services.context import Context
from slipstream.store.reads import listings

routes = Routes()
Seconds = Annotated[float, Meta(gt=0, le=24 * 3600)]
POLL_SECONDS = 10  # how soon a client that has left is noticed
CONFS_AT_ONCE = 1000
QUICKEST_REPORTS, SLOWEST_REPORTS = 0.1, 60
_BY_A_PERSON = ("cancelled", "marked")  # the reason then has a user's name, which is not for a run token


ConcurrencyKey = Annotated[
    str, Meta(min_length=1, max_length=limits.CONCURRENCY_KEY_LENGTH, pattern=http.WITHOUT_NUL)
]


class TriggerBody(Model):
    dag_run_id: Name | None = None
    logical_date: Name | UnsetType | None = UNSET
    data_interval_start: Name | None = None
    data_interval_end: Name | None = None
    run_after: Name | None = None
    conf: RawObject = NULL
    note: Note | None = None
    partition_key: None = None
    concurrency_key: ConcurrencyKey | None = None
    priority: http.Int32 | None = None


def _identity(key: str, body: TriggerBody, conf: str) -> RequestIdentity:
    """A field that has its default counts as left out, so a new field changes no stored digest."""
    fields = {name: getattr(body, name) for name in TriggerBody.__struct_fields__}
    fields |= {"conf": json.loads(conf), "undated": body.logical_date is None}
    return identify(key, {name: value for name, value in fields.items() if value})


def _as_run_request(
    body: TriggerBody, conf: str, identity: RequestIdentity | None, zone: str
) -> ManualRunRequest:
    def date(field: str) -> datetime | None:
        text = getattr(body, field)
        return http.read_date(field, text, zone) if isinstance(text, str) else None

    start, end = date("data_interval_start"), date("data_interval_end")
    if (start is None) != (end is None):
        raise InvalidError(
            "data_interval_start" if end else "data_interval_end", "give both ends of the interval"
        )
    return ManualRunRequest(
        run_id=body.dag_run_id,
        logical_date=date("logical_date"),
        undated=body.logical_date is None,
        interval=Interval(start, end) if start and end else None,
        run_after=date("run_after"),
        conf=conf,
        note=body.note,
        concurrency_key=body.concurrency_key,
        priority=body.priority or 0,
        identity=identity,
    )


class TriggeredRun(RunResponse):
    results: dict[str, JsonValue] | None
    interrupted: Interruption | None


@routes.post(DAG + "/dagRuns", Action.TRIGGER)
async def trigger_run(
    request: web.Request,
    context: Context,
    user: User,
    idempotency: Idempotency,
    dag_id: str,
    body: TriggerBody,
    wait: Seconds | None = None,
    result: list[Name] | None = None,
) -> TriggeredRun:
    """Start a run. With `wait`, answer when it has ended or after that many seconds, whichever is first."""
    if result and wait is None:
        raise InvalidError("result", "it needs wait")
    conf, identity = await http.read_conf("conf", body.conf) or "{}", None
    if given := idempotency.key:
        identity = await http.in_thread_if_large(len(conf), lambda: _identity(given, body, conf))
    if triggered := await triggered_before(context, user, dag_id, identity):
        await _check_tasks(context, dag_id, triggered.version, result or ())
    else:
        dag = await runnable_dag(context, dag_id)
        await _check_tasks(context, dag_id, dag.version, result or ())
        triggered = await trigger(
            context, user, dag, _as_run_request(body, conf, identity, dag.spec.timezone)
        )
    key, idempotency.is_replay = triggered.key, triggered.is_replay
    request[DONE_SO_FAR] = "the run was made"
    row = await _run_row(context, key)
    if wait:
        request[DONE_SO_FAR] = f"{_named(row)} was made; to wait for it, GET {_wait_url(request, row)}"
        with contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(wait),
                contextlib.aclosing(_follow(request, key, POLL_SECONDS)) as rows,
            ):
                async for newer in rows:
                    row = newer
        if not await guard.identify(request):
            raise web.HTTPUnauthorized(
                text=f"the run {row['run_id']} was made, but this login has ended since"
            )
    results = await returned_by(context, row, result) if result and row["state"] in ENDED else None
    interrupted = _interruption(request, row) if wait else None
    return {**await _shown(context, row), "results": results, "interrupted": interrupted}


def _named(row: asyncpg.Record) -> str:
    return f"the run {row['run_id']} of {row['dag_id']}"


def _wait_url(request: web.Request, row: asyncpg.Record) -> URL:
    url = url_of(request, RUN + "/wait", dag_run_id=row["run_id"])
    return url.with_query(request.query).without_query_params("wait")


def _interruption(request: web.Request, row: asyncpg.Record) -> Interruption | None:
    is_cut_short = request.app[SHUTDOWN].closing.is_set() and row["state"] not in ENDED
    return interruption(_named(row), _wait_url(request, row)) if is_cut_short else None


async def _shown(context: Context, row: asyncpg.Record) -> RunResponse:
    return await http.in_thread_if_large(len(row["conf"]), lambda: show_run(context, row))


async def _check_tasks(context: Context, dag_id: str, version: int, task_ids: Sequence[str]) -> None:
    tasks = (await context.versions.get(context.database.api, version)).graph.tasks
    if unknown := [task_id for task_id in task_ids if task_id not in tasks]:
        raise no_such_task(dag_id, unknown[0], tasks)


async def _run_row(context: Context, key: int) -> asyncpg.Record:
    for row in await listings.RUNS.rows(context.database.api, {"id": key}):
        return row
    raise NotFoundError("the run has been deleted")


async def _follow(request: web.Request, key: int, seconds: float) -> AsyncGenerator[asyncpg.Record]:
    """Yields the run at each change of its state, and at least every `seconds`.

    It stops when the run has ended, or the server closes.
    """
    with request.app[RUN_WATCH].on(key) as changed:
        while request.transport:
            changed.clear()
            is_last = request.app[SHUTDOWN].closing.is_set()
            yield (row := await _run_row(http.context_of(request), key))
            if row["state"] in ENDED or is_last:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), seconds)


class RunReport(RunEnd):
    """`state` is null if the run has been deleted."""

    state: RunState | None
    results: NotRequired[dict[str, JsonValue]]
    interrupted: NotRequired[Interruption]


@routes.get(RUN + "/wait", Action.FOLLOW_RUN, media=[http.LAST_LINE, http.LINES])
async def wait_for_run(
    request: web.Request,
    context: Context,
    user: User,
    path: RunPath,
    interval: Seconds = POLL_SECONDS,
    result: list[Name] | None = None,
) -> Annotated[web.StreamResponse, sockets.Sends(RunReport)]:
    """A line with the run's `state` at each change and interval. The last has `ending` and `results`."""
    run = await find_run(context.database.api, path.dag_id, path.dag_run_id)
    if scope := user.only_run:
        scope.check_key(run.key)
        scope.check_results(result or ())
    await _check_tasks(context, run.dag_id, run.version, result or ())

    async def lines() -> AsyncGenerator[bytes]:
        seconds = min(max(interval, QUICKEST_REPORTS), SLOWEST_REPORTS)
        try:
            async with contextlib.aclosing(_follow(request, run.key, seconds)) as rows:
                async for row in rows:
                    end = show_end(context, row)
                    line = RunReport(state=row["state"], reason=end["reason"], ending=end["ending"])
                    if scope and end["ending"] and (cause := end["ending"]["cause"]) in _BY_A_PERSON:
                        line["reason"] = f"the run was {cause}"
                    if result and row["state"] in ENDED:
                        line["results"] = await returned_by(context, row, result)
                    if interrupted := _interruption(request, row):
                        line["interrupted"] = interrupted
                    yield sockets.line(http.dump(line))
        except NotFoundError as deleted:
            yield sockets.line(http.dump(RunReport(state=None, reason=str(deleted), ending=None)))

    return await sockets.serve_lines(request, lines(), None)


async def _masked_matches(context: Context, page: Page) -> list[int]:
    """The runs whose conf contains the search text only inside a masked secret.

    Listing them would let a user guess the secret letter by letter.
    """
    text, mask = page.filters["conf_contains"], context.secrets.mask_json
    filters = {name: value for name, value in page.filters.items() if name in listings.CONFS.filters}
    found, place = list[int](), tuple[object, ...]()
    while rows := await listings.CONFS.rows_after(
        page.db, filters, (), CONFS_AT_ONCE, place, backwards=False
    ):
        found += await asyncio.to_thread(list, (row["id"] for row in rows if text not in mask(row["conf"])))
        place = listings.CONFS.place_of(rows[-1], ())
    return found


class RunList(Paginated):
    dag_runs: list[RunResponse]


@routes.get(DAG + "/dagRuns", Action.READ_DAGS)
async def list_runs(context: Context, dag_id: str, page: Annotated[Page, listings.RUNS]) -> RunList:
    if page.filters.get("conf_contains"):
        page.filters["excluded_ids"] = [
            *page.filters.get("excluded_ids", ()),
            *await _masked_matches(context, page),
        ]
    rows, frame = await page.read_paginated()
    if not rows:
        await check_exists(context, dag_id)
    # In a thread, since masking a page of large confs takes seconds.
    return {"dag_runs": await asyncio.to_thread(list, (show_run(context, row) for row in rows)), **frame}


@routes.post(DAG + "/dagRuns/list", Action.READ_DAGS)
async def list_runs_by_body(context: Context, dag_id: str, body: batch_filters.RunsBody) -> RunList:
    """The same list, with the filters in the body."""
    return await list_runs(context, dag_id, body.page(context, listings.RUNS, dag_id=dag_id))


@routes.get(RUN, Action.FOLLOW_RUN)
async def get_run(
    context: Context, path: RunPath, etag: ETag = UNCONDITIONAL, user: User | None = None
) -> RunResponse:
    """The ETag stands for its note alone."""
    for row in await listings.RUNS.rows(context.database.api, path.filters):
        if user and (scope := user.only_run):
            return scope.visible(row["id"], await _shown(context, row))
        etag.announce(row["note"])
        return await _shown(context, row)
    await check_exists(context, path.dag_id)
    raise NotFoundError(f"{path.dag_id} has no run {path.dag_run_id!r}")


@routes.delete(RUN, Action.DELETE_RUN)
async def delete_run(context: Context, user: User, path: RunPath) -> None:
    """Delete a run that is not running, with its logs. The schedule does not make it again."""
    await deleting.delete_run(context, user, path.dag_id, path.dag_run_id)
