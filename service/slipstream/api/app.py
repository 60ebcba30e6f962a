"""The web application: its routes, and how errors become responses."""

import asyncpg
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from slipstream.api import v1
from slipstream.api.admin import connections, pools, retention, variables, workers
from slipstream.api.assets import assets
from slipstream.api.auth import cors, guard, logins, run_tokens, tokens, users
from slipstream.api.dags import backfills, calendar, dags, definitions, markdown, reading
from slipstream.api.framework import openapi, sockets
from slipstream.api.framework.http import CONTEXT, respond
from slipstream.api.framework.idempotency import KEY_HEADER
from slipstream.api.framework.paths import RUN
from slipstream.api.framework.proxies import link, prefix_of, url_of
from slipstream.api.framework.routing import Routes, route_behind, route_of
from slipstream.api.framework.shutdown import DONE_SO_FAR, SHUTDOWN, Shutdown
from slipstream.api.logs import logs
from slipstream.api.monitoring import audit, events, metrics, monitor, overview
from slipstream.api.runs import (
    approvals,
    callbacks,
    grid,
    instances,
    marking,
    progress,
    reruns,
    runs,
    waiting,
    why,
    xcoms,
)
from slipstream.api.webhooks import deliveries, webhooks
from slipstream.common.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    RunExistsError,
)
from slipstream.common.limits import REQUEST_BYTES
from slipstream.common.words import storable
from slipstream.scheduler.service import Scheduler
from slipstream.services.context import Context
from slipstream.store.postgres.db import is_outage

log = structlog.get_logger()

_MODULES = (
    logins,
    users,
    tokens,
    run_tokens,
    monitor,
    metrics,
    events,
    dags,
    definitions,
    grid,
    calendar,
    runs,
    reading,
    reruns,
    marking,
    instances,
    callbacks,
    xcoms,
    logs,
    markdown,
    backfills,
    assets,
    pools,
    approvals,
    variables,
    connections,
    why,
    audit,
    v1,
    openapi,
    overview,
    progress,
    retention,
    workers,
    webhooks,
    deliveries,
)
ROUTES = [route for module in _MODULES for route in module.routes]


def make_app(context: Context, scheduler: Scheduler, pages: Routes) -> web.Application:
    shutdown = Shutdown()
    app = web.Application(
        middlewares=[shutdown.middleware, _explain_errors, guard.require_login], client_max_size=REQUEST_BYTES
    )
    app[CONTEXT], app[SHUTDOWN] = context, shutdown
    app[monitor.SCHEDULER_READY] = scheduler.ready
    app[workers.WORKER_API] = scheduler.worker_api
    cors.set_up(app)
    guard.set_up(app)
    app.add_routes([*ROUTES, *pages])
    for module in (sockets, waiting, events, logs, metrics, retention):
        module.set_up(app)
    _serve_under_prefix(app)
    return app


def _serve_under_prefix(app: web.Application) -> None:
    """Adds each route again under the base URL's path, so that a proxy may strip it or keep it."""
    if prefix := prefix_of(app[CONTEXT].settings):
        for registered in list(app.router.routes()):
            if route := route_behind(registered.handler):
                app.router.add_route(registered.method, prefix + route.path, registered.handler)
        app.middlewares.append(_add_slash)


@web.middleware
async def _add_slash(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.match_info.http_exception and request.path == link(request, ""):
        root = request.rel_url.with_path(link(request, "/"), keep_query=True)
        return web.Response(status=308, headers={"Location": str(root)})
    return await handler(request)


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Errors have the shape of Airflow's: {"detail": ...}."""
    try:
        for name, value in (*request.match_info.items(), *request.query.items()):
            if storable(value) != value:
                raise InvalidError(name, "it holds NUL or is not UTF-8")
        return await handler(request)
    except InvalidError as error:
        field = storable(error.field)
        place = "path" if field in request.match_info else "query" if field in request.query else "body"
        where = [place] if field == "body" else ["header" if field == KEY_HEADER else place, field]
        return respond({"detail": [{"type": "value_error", "loc": where, "msg": storable(str(error))}]}, 422)
    except ForbiddenError as error:
        return respond({"detail": str(error)}, 403)
    except NotFoundError as error:
        return respond({"detail": str(error)}, 404)
    except RunExistsError as error:
        path = v1.RUN if route_of(request) in v1.routes else RUN
        url = str(url_of(request, path, dag_id=error.dag_id, dag_run_id=error.run_id))
        response = respond(
            {"detail": str(error), "dag_id": error.dag_id, "dag_run_id": error.run_id, "url": url}, 409
        )
        response.headers["Location"] = url
        return response
    except ConflictError as error:
        return respond({"detail": storable(str(error))}, 409)
    except web.HTTPError as error:
        response = respond({"detail": error.text}, error.status)
        response.headers.update(
            {k: v for k, v in error.headers.items() if k in ("Allow", "Retry-After", "WWW-Authenticate")}
        )
        return response
    except asyncpg.ForeignKeyViolationError:
        return respond({"detail": "what the request names has just been deleted"}, 409)
    except asyncpg.QueryCanceledError:
        return respond({"detail": "the query took too long; narrow it"}, 503)
    except Exception as error:
        if is_outage(error):
            advice = request.get(DONE_SO_FAR, "try again")
            return respond({"detail": f"the database is not answering; {advice}"}, 503)
        log.exception("a request failed", method=request.method, path=request.path)
        return respond({"detail": "an internal error; the server's log has the cause"}, 500)
