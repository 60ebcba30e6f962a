"""Serving under the path of the base URL."""

from aiohttp import web
from aiohttp.typedefs import Handler

from slipstream.api.framework.http import CONTEXT
from slipstream.api.framework.proxies import link, prefix_of
from slipstream.api.framework.routing import route_behind


def mount(app: web.Application) -> None:
    """Adds each route again with the prefix, so that a proxy may strip it or keep it."""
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
