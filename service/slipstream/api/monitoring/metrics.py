"""The route that Prometheus scrapes.

Metrics are read from the database at each scrape, so they add no work to scheduling.
"""

from aiohttp import web

from slipstream.api.framework import sockets
from slipstream.api.framework.http import CONTEXT
from slipstream.api.framework.routing import Routes
from slipstream.api.monitoring.run_counters import Totals
from slipstream.core.access import Action
from slipstream.services.context import Context

routes = Routes()

TOTALS = web.AppKey("totals", Totals)


def set_up(app: web.Application) -> None:
    app[TOTALS] = Totals(app[CONTEXT].feed.position)


@routes.get("/metrics", Action.READ_SERVER, media=["text/plain"])
async def scrape(request: web.Request, context: Context) -> web.Response:
    """Metrics in Prometheus's text format."""
    from slipstream.api.monitoring import exposition  # only servers that are scraped load it

    totals = request.app[TOTALS]
    async with totals.lock:
        await totals.catch_up(context.database.api)
        return await exposition.respond(context, totals, request.app[sockets.CLIENTS])
