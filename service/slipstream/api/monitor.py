"""The probes, and the scheduler's heartbeat timeline."""

import asyncio
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from slipstream.api.auth import public
from slipstream.api.http import Model, context_of, read_query, respond
from slipstream.store import leadership
from slipstream.store.db import OUTAGES

routes = web.RouteTableDef()

SCHEDULER_READY = web.AppKey("scheduler_ready", asyncio.Event)
STALE_AFTER = timedelta(seconds=15)
GAP = timedelta(seconds=3)
PROBE_SECONDS = 3


@routes.get("/")
@public
async def welcome(request: web.Request) -> web.Response:
    links = {"log_in": "/auth/token", "dags": "/api/v2/dags", "health": "/health"}
    return respond({"name": "Slipstream", "version": version("slipstream"), **links})


@routes.get("/health/live")
@public
async def live(request: web.Request) -> web.Response:
    return respond({"status": "alive"})


@routes.get("/health")
@routes.get("/api/v2/monitor/health")
@public
async def health(request: web.Request) -> web.Response:
    beat, reachable, reason = None, True, None
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            beat = await leadership.last_beat(context_of(request).database.work)
    except OUTAGES:
        reachable, reason = False, "the database is not answering"
    if reachable and not (beat and request.app[SCHEDULER_READY].is_set()):
        reason = "the scheduler is starting"
    elif beat and beat[1] > STALE_AFTER:
        reason = f"the scheduler's last heartbeat was {beat[1].total_seconds():.0f} s ago"
    status, at = "unhealthy" if reason else "healthy", beat and beat[0]
    body = {
        "metadatabase": {"status": "healthy" if reachable else "unhealthy"},
        "scheduler": {"status": status, "latest_scheduler_heartbeat": at},
        "dag_processor": {"status": status, "latest_dag_processor_heartbeat": at},
        "triggerer": {"status": None, "latest_triggerer_heartbeat": None},
        "reason": reason,
    }
    return respond(body, 503 if reason else 200)


class Period(Model):
    since: datetime | None = None
    until: datetime | None = None
    limit: Annotated[int, Meta(ge=0, le=10_000)] = 600


@routes.get("/api/v2/monitor/heartbeats")
async def heartbeats(request: web.Request) -> web.Response:
    period, pool = read_query(request, Period), context_of(request).database.api
    until = period.until or datetime.now(UTC) + GAP  # the database's clock may be ahead
    since = period.since or until - timedelta(hours=1)
    beats = await leadership.beats_between(pool, since, until, period.limit)
    gaps = [
        {"start": start, "end": end, "seconds": (end - start).total_seconds()}
        for start, end in await leadership.gaps_between(pool, since, until, GAP)
    ]
    if (last := await leadership.last_beat(pool)) and last[1] > GAP and last[0] <= until:
        gaps.append({"start": last[0], "end": None, "seconds": last[1].total_seconds()})
    return respond(
        {
            "heartbeats": [
                {"at": beat.at, "loop_lag_seconds": beat.lag_seconds, "running_tasks": beat.running}
                for beat in beats
            ],
            "gaps": gaps,
        }
    )
