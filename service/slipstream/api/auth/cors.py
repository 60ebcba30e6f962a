"""Lets the pages of the origins in --cors-origins call the API with a token.

Credentials are never allowed, so a browser shows such a page no answer that its user's cookie has earned.
"""

from aiohttp import web
from aiohttp.typedefs import Handler

from slipstream.api.framework.http import CONTEXT, context_of

# In these lists "*" stands for every header but Authorization. Not all clients know that.
_PREFLIGHT_ANSWER = {
    "Access-Control-Allow-Methods": "GET, HEAD, POST, PUT, PATCH, DELETE",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key, If-Match, *",
    "Access-Control-Max-Age": "600",
}
_EXPOSED = "ETag, Idempotent-Replayed, Location, Retry-After, *"


def set_up(app: web.Application) -> None:
    if app[CONTEXT].settings.cors_origins:
        # It comes first, since a page cannot read any later refusal unless its preflight succeeds.
        app.middlewares.insert(0, _answer_preflights)
        app.on_response_prepare.append(_add_headers)


def is_from_listed_origin(request: web.Request) -> bool:
    return request.headers.get("Origin") in context_of(request).settings.cors_origins


@web.middleware
async def _answer_preflights(request: web.Request, handler: Handler) -> web.StreamResponse:
    is_preflight = request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers
    if is_preflight and is_from_listed_origin(request):
        return web.Response(status=204, headers=_PREFLIGHT_ANSWER)
    return await handler(request)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.add("Vary", "Origin")
    if is_from_listed_origin(request):
        response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
        response.headers["Access-Control-Expose-Headers"] = _EXPOSED
