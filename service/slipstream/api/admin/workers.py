"""The route that workers call, and the route that lists workers."""

import hmac
from collections import Counter
from datetime import datetime
from typing import TypedDict

import msgspec
from aiohttp import web
from msgspec import msgpack
from msgspec.structs import replace

from slipstream.api.framework.routing import Routes
from slipstream.common.errors import InvalidError
from slipstream.core.access import Action
from slipstream.core.slot_groups import ExecutorName
from slipstream.protocol import remote
from slipstream.scheduler.remote.attempt_tokens import attempt_of
from slipstream.scheduler.remote.worker_api import WorkerApi
from slipstream.services.context import Context
from slipstream.store.engine import workers
from slipstream.store.reads import why

routes = Routes()
WORKER_API = web.AppKey("worker_api", WorkerApi)
_REQUEST = msgpack.Decoder(remote.FromWorker)


@routes.post(remote.PATH, None)
async def serve_worker(request: web.Request, context: Context) -> web.Response:
    """For `slipstream worker` alone. It takes the worker token, and no login."""
    worker_api, only_attempt = request.app[WORKER_API], _authenticate(request, context)
    try:
        # The body has no size limit here, since the task has already kept to the limits on its XComs.
        asked = _REQUEST.decode(await request.clone(client_max_size=0).read())
    except msgspec.DecodeError as error:
        raise InvalidError("body", f"{error}; is the worker of this server's version?") from None
    answer: object = worker_api.worker_config
    if isinstance(asked, remote.Greet):
        if only_attempt and not await worker_api.is_live(only_attempt):
            answer = None
    elif only_attempt:
        if isinstance(asked, remote.OfAttempt) and asked.attempt != only_attempt:
            raise web.HTTPForbidden(text="this token is for another attempt")
        if isinstance(asked, remote.Renew):
            asked = replace(asked, queues=())
        answer = await worker_api.answer(
            "kubernetes", replace(asked, worker=f"{only_attempt} {asked.worker}")
        )
    else:
        answer = await worker_api.answer("celery", asked)
    return web.Response(body=msgpack.encode(answer), content_type=remote.MEDIA_TYPE)


def _authenticate(request: web.Request, context: Context) -> str | None:
    """Checks the token. Returns the attempt that it is limited to, or None for the shared worker token."""
    given = request.headers.get("Authorization", "").removeprefix("Bearer ")
    token = context.settings.remote.worker_token
    if token and hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace")):
        return None
    if attempt := attempt_of(context, given):
        return attempt
    raise web.HTTPUnauthorized(
        text=f"SLIPSTREAM_WORKER_TOKEN {'differs from' if token else 'is not set on'} the server"
    )


class WorkerResponse(TypedDict):
    name: str
    queues: list[str]
    slots: int
    running_tasks: int
    is_draining: bool
    joined_at: datetime
    last_seen_at: datetime


class ExecutorResponse(TypedDict):
    name: ExecutorName
    queued_tasks: int
    running_tasks: int
    trouble: str | None


class Fleet(TypedDict):
    executors: list[ExecutorResponse]
    workers: list[WorkerResponse]
    total_entries: int


@routes.get("/api/v2/workers", Action.READ_SERVER)
async def list_workers(context: Context) -> Fleet:
    """The executors that run tasks on other hosts, each with what is wrong with it, and Celery's workers."""
    db = context.database.api
    leader_status, live = await why.read_leader_status(db), await workers.remote_attempts(db)
    by_worker = Counter(one.worker for one in live)
    by_executor = Counter((one.executor, bool(one.worker)) for one in live)
    executors: list[ExecutorResponse] = [
        {
            "name": name,
            "queued_tasks": by_executor[name, False],
            "running_tasks": by_executor[name, True],
            "trouble": leader_status.troubles.get(name) if leader_status else None,
        }
        for name in (leader_status or context.settings).executors
        if name != "local"
    ]
    shown: list[WorkerResponse] = [
        {
            "name": worker.name,
            "queues": worker.queues,
            "slots": worker.slots,
            "running_tasks": by_worker[worker.id],
            "is_draining": worker.is_draining,
            "joined_at": worker.joined_at,
            "last_seen_at": worker.seen_at,
        }
        for worker in await workers.all_workers(db)
        if worker.executor == "celery"
    ]
    return {"executors": executors, "workers": shown, "total_entries": len(shown)}
