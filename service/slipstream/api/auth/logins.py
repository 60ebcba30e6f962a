"""The routes for logging in and out, and for one's own account."""

from datetime import timedelta
from typing import TypedDict

from aiohttp import web

from slipstream.api.auth import cross_site, guard
from slipstream.api.auth.hashing import hash_password
from slipstream.api.auth.login_throttle import BROWSER_COOKIE, LIFETIMES, LOGIN_THROTTLE, LoginResult
from slipstream.api.framework.http import LOGIN, Model, Name, respond
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import InvalidError
from slipstream.core.access import Action, Role, User
from slipstream.core.accounts import TokenKind, check_password
from slipstream.services.context import Context
from slipstream.store.tables import accounts, tokens

routes = Routes()

BROWSER_MARK_LIFETIME = timedelta(days=365)


class Credentials(Model):
    username: Name
    password: Name


class AccessToken(TypedDict):
    access_token: str


class Me(TypedDict):
    username: str
    role: Role


def _me(user: User) -> Me:
    return {"username": user.name, "role": user.role}


async def _authenticate(request: web.Request, credentials: Credentials, kind: TokenKind) -> LoginResult:
    if login_result := await request.app[LOGIN_THROTTLE].log_in(
        request, credentials.username, credentials.password, kind
    ):
        return login_result
    raise web.HTTPUnauthorized(text="wrong username or password")


@routes.post("/auth/token", None, status=201)
async def create_login_token(request: web.Request, body: Credentials) -> AccessToken:
    """Exchange a password for a bearer token that lasts 24 hours."""
    return {"access_token": (await _authenticate(request, body, TokenKind.LOGIN)).token}


@routes.post("/auth/login", None)
async def log_in(request: web.Request, body: Credentials) -> Me | web.Response:
    """Log a browser in, by a cookie."""
    cross_site.refuse_other_sites(request)
    login_result = await _authenticate(request, body, TokenKind.SESSION)
    response = respond(_me(login_result.user))
    cross_site.set_cookie(
        request, response, guard.SESSION_COOKIE, login_result.token, LIFETIMES[TokenKind.SESSION]
    )
    cross_site.set_cookie(request, response, BROWSER_COOKIE, login_result.browser_mark, BROWSER_MARK_LIFETIME)
    return response


@routes.post("/auth/logout", None, status=204)
async def log_out(request: web.Request, context: Context) -> web.Response:
    """End the session of the cookie, or a token that was given for a password."""
    cross_site.refuse_other_sites(request)
    if (login := await guard.identify(request)) and login.kind in LIFETIMES:
        await tokens.end_login(context.database.api, login)
    response = web.Response(status=204)
    cross_site.set_cookie(request, response, guard.SESSION_COOKIE, "", timedelta(0))
    return response


@routes.get("/api/v2/me", Action.USE_OWN_ACCOUNT)
async def get_me(user: User) -> Me:
    """Who is logged in, and with which role."""
    return _me(user)


class PasswordChange(Model):
    current_password: Name
    new_password: Name


@routes.put("/api/v2/me/password", Action.USE_OWN_ACCOUNT)
async def change_my_password(
    request: web.Request, context: Context, user: User, body: PasswordChange
) -> None:
    """Change one's own password, which ends one's other logins."""
    check_password("new_password", body.new_password)
    if not (old := await request.app[LOGIN_THROTTLE].confirm(request, user.name, body.current_password)):
        raise InvalidError("current_password", "it is wrong")
    new = await hash_password(body.new_password)
    async with accounts.changing(context.database.api) as connection:
        await accounts.change_password(connection, user.name, old, new, kept_token=request[LOGIN].token_id)
