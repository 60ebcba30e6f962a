"""The web application: its routes, and how errors become responses."""

import asyncpg
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from slipstream.api import (
    approvals,
    assets,
    audit,
    auth,
    backfills,
    calendar,
    connections,
    dags,
    definitions,
    events,
    grid,
    instances,
    logins,
    logs,
    markdown,
    marking,
    metrics,
    monitor,
    openapi,
    overview,
    pools,
    prefix,
    progress,
    reading,
    reruns,
    retention,
    runs,
    sockets,
    tokens,
    users,
    v1,
    variables,
    waiting,
    why,
    workers,
    xcoms,
)
from slipstream.api.http import CONTEXT, respond
from slipstream.api.routing import Routes
from slipstream.core.errors import ConflictError, InvalidError, NotFoundError
from slipstream.core.limits import REQUEST_BYTES
from slipstream.core.words import storable
from slipstream.scheduler.context import Context
from slipstream.scheduler.service import Scheduler
from slipstream.store.db import is_outage

log = structlog.get_logger()

_MODULES = (
    logins,
    users,
    tokens,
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
)
ROUTES = [route for module in _MODULES for route in module.routes]


def make_app(context: Context, scheduler: Scheduler, pages: Routes) -> web.Application:
    app = web.Application(middlewares=[_explain_errors, auth.require_login], client_max_size=REQUEST_BYTES)
    app[CONTEXT] = context
    app[monitor.SCHEDULER_READY] = scheduler.ready
    app[workers.RECEPTION] = scheduler.reception
    auth.set_up(app)
    app.add_routes([*ROUTES, *pages])
    for module in (sockets, waiting, events, logs, metrics, retention):
        module.set_up(app)
    prefix.mount(app)
    return app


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
        where = [place] if field == "body" else [place, field]
        return respond({"detail": [{"type": "value_error", "loc": where, "msg": storable(str(error))}]}, 422)
    except NotFoundError as error:
        return respond({"detail": str(error)}, 404)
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
            return respond({"detail": "the database is not answering; try again"}, 503)
        log.exception("a request failed", method=request.method, path=request.path)
        return respond({"detail": "an internal error; the server's log has the cause"}, 500)
