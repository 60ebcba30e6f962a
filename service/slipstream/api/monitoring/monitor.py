"""The probes, and the scheduler's heartbeat timeline."""

import asyncio
import contextlib
import shutil
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Annotated, Literal, NamedTuple, TypedDict

from aiohttp import web
from msgspec import Meta

from slipstream.api.admin.retention import SIZES
from slipstream.api.framework.http import CONTEXT, respond
from slipstream.api.framework.paging import Limit
from slipstream.api.framework.proxies import link
from slipstream.api.framework.routing import Routes
from slipstream.api.framework.shutdown import SHUTDOWN, STOPPING
from slipstream.core.access import Action
from slipstream.services.context import Context
from slipstream.store.engine import leadership
from slipstream.store.maintenance.sizes import Sizes
from slipstream.store.postgres.db import OUTAGES
from slipstream.store.reads import why

routes = Routes()

SCHEDULER_READY = web.AppKey("scheduler_ready", asyncio.Event)
STALE_AFTER = timedelta(seconds=15)
GAP = timedelta(seconds=3)
PROBE_SECONDS = 3
FULL_BELOW_BYTES = 1 << 20
_EARLIEST = datetime.min.replace(tzinfo=UTC) + timedelta(days=1)
_Seconds = Annotated[int, Meta(ge=1, le=86_400)]

Status = Literal["healthy", "unhealthy"]
Condition = Literal["healthy", "starting", "stopping", "silent", "no_database", "no_supervisor", "disk_full"]


class Welcome(TypedDict):
    name: str
    version: str
    log_in: str
    dags: str
    health: str


def welcome(request: web.Request) -> Welcome:
    """What this is, and where to begin."""
    return {
        "name": "Slipstream",
        "version": version("slipstream"),
        "log_in": link(request, "/auth/token"),
        "dags": link(request, "/api/v2/dags"),
        "health": link(request, "/health"),
    }


class Alive(TypedDict):
    status: Literal["alive"]


@routes.get("/health/live", None)
async def live() -> Alive:
    """200 for as long as the process serves, also while it is stopping."""
    return {"status": "alive"}


class DatabaseHealth(TypedDict):
    status: Status


class SchedulerHealth(TypedDict):
    status: Status
    latest_scheduler_heartbeat: datetime | None


class ProcessorHealth(TypedDict):
    status: Status
    latest_dag_processor_heartbeat: datetime | None


class TriggererHealth(TypedDict):
    status: None
    latest_triggerer_heartbeat: None


class Health(TypedDict):
    metadatabase: DatabaseHealth
    scheduler: SchedulerHealth
    dag_processor: ProcessorHealth
    triggerer: TriggererHealth
    executors: dict[str, Status]
    workers: int
    reason: str | None
    stored_bytes: Sizes | None


class HealthCheck(NamedTuple):
    condition: Condition
    beat: leadership.Beat | None = None
    silence: timedelta = timedelta(0)
    leader_status: why.LeaderStatus | None = None


async def probe(app: web.Application) -> HealthCheck:
    checking = asyncio.create_task(_check_health(app))
    # The check is not cancelled on a timeout, since cancelling waits for a connection that may be dead.
    await asyncio.wait([checking], timeout=PROBE_SECONDS)
    check = checking.result() if checking.done() else HealthCheck("no_database")
    if app[SHUTDOWN].is_stopping:
        return check._replace(condition="stopping")
    with contextlib.suppress(OSError):
        if shutil.disk_usage(app[CONTEXT].settings.home).free < FULL_BELOW_BYTES:
            return check._replace(condition="disk_full")
    return check


async def _check_health(app: web.Application) -> HealthCheck:
    database = app[CONTEXT].database
    if not await database.takes_connections():
        return HealthCheck("no_database")
    try:
        async with database.work.acquire(timeout=PROBE_SECONDS) as connection:
            newest, leader_status = (
                await leadership.last_heartbeat(connection),
                await why.read_leader_status(connection),
            )
    except OUTAGES:
        return HealthCheck("no_database")
    if not newest:
        return HealthCheck("starting")
    if not app[SCHEDULER_READY].is_set():
        return HealthCheck("starting", *newest)
    if newest.age > STALE_AFTER:
        return HealthCheck("silent", *newest)
    return HealthCheck(
        "no_supervisor" if leader_status and leader_status.supervisor_is_lost else "healthy",
        *newest,
        leader_status,
    )


@routes.get("/health", None)
@routes.get("/api/v2/monitor/health", None)
async def health(request: web.Request) -> Health | web.Response:
    """503, with the same body and a `reason`, whenever tasks cannot be run as they should."""
    condition, beat, silence, leader_status = await probe(request.app)
    reason = {
        "healthy": None,
        "starting": "the scheduler is starting",
        "stopping": STOPPING,
        "silent": f"the scheduler's last heartbeat was {silence.total_seconds():.0f} s ago",
        "no_database": "the database is not answering",
        "no_supervisor": "the task supervisor is not answering, so no task can start; see the server's log",
        "disk_full": "the disk that holds the home is full",
    }[condition]
    status: Status = "unhealthy" if reason else "healthy"
    at = beat.at if beat else None
    body: Health = {
        "metadatabase": {"status": "healthy" if beat or condition == "starting" else "unhealthy"},
        "scheduler": {"status": status, "latest_scheduler_heartbeat": at},
        "dag_processor": {"status": status, "latest_dag_processor_heartbeat": at},
        "triggerer": {"status": None, "latest_triggerer_heartbeat": None},
        # An unhealthy executor does not cause a 503, which could cut the workers off and end their tasks.
        "executors": {
            name: "unhealthy" if name in leader_status.troubles else "healthy"
            for name in leader_status.executors
        }
        if leader_status
        else {},
        "workers": leader_status.workers if leader_status else 0,
        "reason": reason,
        "stored_bytes": request.app[SIZES].get(),
    }
    return respond(body, 503) if reason else body


class Heartbeat(TypedDict):
    at: datetime
    loop_lag_seconds: float
    running_tasks: int


def show_beat(beat: leadership.Beat) -> Heartbeat:
    return {"at": beat.at, "loop_lag_seconds": beat.lag_seconds, "running_tasks": beat.running}


class Gap(TypedDict):
    start: datetime
    end: datetime | None
    seconds: float


class HeartbeatTimeline(TypedDict):
    heartbeats: list[Heartbeat]
    gaps: list[Gap]


@routes.get("/api/v2/monitor/heartbeats", Action.READ_SERVER)
async def heartbeats(
    context: Context,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Limit = 600,
    last_seconds: _Seconds = 3600,
    step_seconds: _Seconds | None = None,
) -> HeartbeatTimeline:
    """The newest beats of a period, and all of its gaps. `step_seconds` gives the peaks of each step."""
    pool = context.database.api
    until = until or datetime.now(UTC) + GAP  # the database's clock may be ahead
    since = since or max(until, _EARLIEST) - timedelta(seconds=last_seconds)
    if step_seconds:
        beats = await leadership.peaks_between(pool, since, until, limit, timedelta(seconds=step_seconds))
    else:
        beats = await leadership.heartbeats_between(pool, since, until, limit)
    gaps: list[Gap] = [
        {"start": start, "end": end, "seconds": (end - start).total_seconds()}
        for start, end in await leadership.gaps_between(pool, since, until, GAP)
    ]
    if (last := await leadership.last_heartbeat(pool)) and last.age > GAP and last.beat.at <= until:
        gaps.append({"start": last.beat.at, "end": None, "seconds": last.age.total_seconds()})
    return {"heartbeats": [*map(show_beat, beats)], "gaps": gaps}
