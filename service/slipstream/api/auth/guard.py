"""The middleware that authenticates each request and authorizes its route's action."""

import base64

from aiohttp import web
from aiohttp.typedefs import Handler

from slipstream.api.auth import cors, cross_site, run_tokens
from slipstream.api.auth.hashing import digest_of
from slipstream.api.auth.login_throttle import LOGIN_THROTTLE, LoginThrottle
from slipstream.api.auth.revocations import REVOCATIONS, Revocations
from slipstream.api.framework import proxies
from slipstream.api.framework.http import CONTEXT, LOGIN, USER, context_of
from slipstream.api.framework.routing import ALL, Route, route_of
from slipstream.core.access import Action, authorize
from slipstream.store.tables import tokens
from slipstream.store.tables.tokens import Login

SESSION_COOKIE = "slipstream_session"
# A browser can set no header on a websocket but the subprotocols, so it offers this one and then its token.
TOKEN_PROTOCOL = "bearer"
LOGIN_BYTES = 64 << 10
_TAKES_BASIC = "/api/v1/"


def set_up(app: web.Application) -> None:
    app[LOGIN_THROTTLE] = LoginThrottle(app[CONTEXT])
    revocations = app[REVOCATIONS] = Revocations(app[CONTEXT])
    app.cleanup_ctx.append(revocations.following)
    app.on_response_prepare.append(cross_site.add_safe_headers)


async def until_revoked(request: web.Request) -> None:
    """Returns when the request's login has ended, or its role has been lowered."""
    await request.app[REVOCATIONS].wait_for(request[LOGIN])


@web.middleware
async def require_login(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.match_info.http_exception:  # no such route or method
        return await handler(request)
    # CORS does not cover websockets, and a browser sends its cookie with each. With a token it is not used.
    if _is_websocket(request) and not (cors.is_from_listed_origin(request) and _bearer_token(request)):
        cross_site.refuse_other_sites(request)
    route = route_of(request)
    if route and route.path.startswith("/auth/"):
        request = request.clone(client_max_size=LOGIN_BYTES)  # an anonymous request may wait in a queue
        await request.read()
    if action := route.action if route else Action.MANAGE_USERS:  # an undeclared route needs an admin
        if not (login := await _identify_also_run_token(request)):
            raise _not_logged_in(request)
        # This comes before the body is read. A DAG that only the handler can find is checked again there.
        dag_id = request.match_info.get("dag_id", ALL)
        authorize(login.user, action, None if dag_id == ALL else dag_id)
        if (scope := login.user.only_run) and "dag_run_id" in request.match_info:
            scope.check_ids(dag_id, request.match_info["dag_run_id"])
        request[LOGIN], request[USER] = login, login.user
    return await handler(request)


def _is_websocket(request: web.Request) -> bool:
    return "websocket" in request.headers.get("Upgrade", "").lower()


def _bearer_token(request: web.Request) -> str | None:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip()
    protocol, _, token = request.headers.get("Sec-WebSocket-Protocol", "").partition(",")
    return token.strip() if protocol == TOKEN_PROTOCOL and _is_websocket(request) else None


async def _identify_also_run_token(request: web.Request) -> Login | None:
    if (token := _bearer_token(request)) and token.startswith(run_tokens.MARK):
        return await run_tokens.login_of(context_of(request), token)
    return await identify(request)


async def identify(request: web.Request) -> Login | None:
    """A run token is no login here, since routes that need none call this without asking `authorize`."""
    if (token := _bearer_token(request)) is not None:
        return await _login_of(request, token)
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    # Elsewhere a Basic header is left alone: it may be meant for a proxy.
    if scheme.lower() == "basic" and _takes_basic(route_of(request)):
        cross_site.refuse_other_sites(request)  # browsers remember such a password, and send it from any page
        typed = _read_basic(credentials.strip())
        return await request.app[LOGIN_THROTTLE].basic_login(request, *typed) if typed else None
    if not (token := request.cookies.get(SESSION_COOKIE)):
        return None
    if request.method not in ("GET", "HEAD"):
        cross_site.require_same_origin(request)
    return await _login_of(request, token)


async def _login_of(request: web.Request, token: str) -> Login | None:
    return await tokens.use_token(context_of(request).database.api, digest_of(token))


def _takes_basic(route: Route | None) -> bool:
    return route is not None and route.path.startswith(_TAKES_BASIC)


def _read_basic(credentials: str) -> tuple[str, str] | None:
    try:
        raw = base64.b64decode(credentials, validate=True)
    except ValueError:
        return None
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        text = raw.decode("latin-1")  # as the requests library sends it
    name, colon, password = text.partition(":")
    return (name, password) if colon and "\0" not in text else None


def _not_logged_in(request: web.Request) -> web.HTTPUnauthorized:
    where = proxies.link(request, "/auth/token")
    advice, challenge = (
        f"log in with POST {where}, and send its token as 'Authorization: Bearer ...'",
        "Bearer",
    )
    if _takes_basic(route_of(request)):
        advice = f"send a right username and password by Basic login, or {advice}"
        if "Sec-Fetch-Mode" not in request.headers:  # a browser would ask for the password, and keep it
            challenge = 'Basic realm="Slipstream", charset="UTF-8"'
    return web.HTTPUnauthorized(text=advice, headers={"WWW-Authenticate": challenge})
