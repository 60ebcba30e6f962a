"""The probes, and the scheduler's heartbeat timeline."""

import asyncio
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Literal, TypedDict

from aiohttp import web

from slipstream.api.http import respond
from slipstream.api.paging import Limit
from slipstream.api.proxies import link
from slipstream.api.routing import Routes
from slipstream.core.roles import Role
from slipstream.scheduler.context import Context
from slipstream.store import leadership
from slipstream.store.db import OUTAGES

routes = Routes()

SCHEDULER_READY = web.AppKey("scheduler_ready", asyncio.Event)
STALE_AFTER = timedelta(seconds=15)
GAP = timedelta(seconds=3)
PROBE_SECONDS = 3
_EARLIEST = datetime.min.replace(tzinfo=UTC) + timedelta(days=1)

Status = Literal["healthy", "unhealthy"]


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
    """200 for as long as the process serves."""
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
    reason: str | None


@routes.get("/health", None)
@routes.get("/api/v2/monitor/health", None)
async def health(request: web.Request, context: Context) -> Health | web.Response:
    """503, with the same body, while starting, when the database is gone, or when the scheduler is silent."""
    beat, reachable, reason = None, True, None
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            beat = await leadership.last_beat(context.database.work)
    except OUTAGES:
        reachable, reason = False, "the database is not answering"
    if reachable and not (beat and request.app[SCHEDULER_READY].is_set()):
        reason = "the scheduler is starting"
    elif beat and beat[1] > STALE_AFTER:
        reason = f"the scheduler's last heartbeat was {beat[1].total_seconds():.0f} s ago"
    status: Status = "unhealthy" if reason else "healthy"
    at = beat[0] if beat else None
    body: Health = {
        "metadatabase": {"status": "healthy" if reachable else "unhealthy"},
        "scheduler": {"status": status, "latest_scheduler_heartbeat": at},
        "dag_processor": {"status": status, "latest_dag_processor_heartbeat": at},
        "triggerer": {"status": None, "latest_triggerer_heartbeat": None},
        "reason": reason,
    }
    return respond(body, 503) if reason else body


class Heartbeat(TypedDict):
    at: datetime
    loop_lag_seconds: float
    running_tasks: int


class Gap(TypedDict):
    start: datetime
    end: datetime | None
    seconds: float


class Timeline(TypedDict):
    heartbeats: list[Heartbeat]
    gaps: list[Gap]


@routes.get("/api/v2/monitor/heartbeats", Role.VIEWER)
async def heartbeats(
    context: Context, since: datetime | None = None, until: datetime | None = None, limit: Limit = 600
) -> Timeline:
    """The newest beats of a period, by default the last hour, and all of its gaps."""
    pool = context.database.api
    until = until or datetime.now(UTC) + GAP  # the database's clock may be ahead
    since = since or max(until, _EARLIEST) - timedelta(hours=1)
    beats = await leadership.beats_between(pool, since, until, limit)
    gaps: list[Gap] = [
        {"start": start, "end": end, "seconds": (end - start).total_seconds()}
        for start, end in await leadership.gaps_between(pool, since, until, GAP)
    ]
    if (last := await leadership.last_beat(pool)) and last[1] > GAP and last[0] <= until:
        gaps.append({"start": last[0], "end": None, "seconds": last[1].total_seconds()})
    return {
        "heartbeats": [
            {"at": beat.at, "loop_lag_seconds": beat.lag_seconds, "running_tasks": beat.running}
            for beat in beats
        ],
        "gaps": gaps,
    }
