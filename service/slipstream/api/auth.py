"""Logging in, and the check that guards every route that is not marked public."""

import asyncio
import hashlib
import hmac
import secrets
from datetime import timedelta

from aiohttp import web
from aiohttp.typedefs import Handler

from slipstream.api.http import USER, Model, Name, context_of, read_body, respond
from slipstream.api.routing import route_of
from slipstream.core.roles import Role, User
from slipstream.store import accounts
from slipstream.store.db import Db

routes = web.RouteTableDef()

TOKEN_LIFETIME = timedelta(hours=24)
_SCRYPT = "scrypt$16384$8$1"
_NO_ACCOUNT = f"{_SCRYPT}$00$00"  # checked all the same, so that timing reveals no user names
_public: set[Handler] = set()


def public(handler: Handler) -> Handler:
    _public.add(handler)
    return handler


def _derive(password: str, recipe: str) -> str:
    _, n, r, p, salt = recipe.split("$")
    key = hashlib.scrypt(
        password.encode(errors="surrogateescape"), salt=bytes.fromhex(salt), n=int(n), r=int(r), p=int(p)
    )
    return f"{recipe}${key.hex()}"


async def password_matches(db: Db, name: str, password: str) -> bool:
    stored = await accounts.password_hash(db, name) or _NO_ACCOUNT
    return hmac.compare_digest(stored, await asyncio.to_thread(_derive, password, stored.rpartition("$")[0]))


async def set_password(db: Db, name: str, password: str) -> None:
    hashed = await asyncio.to_thread(_derive, password, f"{_SCRYPT}${secrets.token_hex(16)}")
    await accounts.set_password_hash(db, name, hashed)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()


async def issue_token(db: Db, name: str, lifetime: timedelta) -> str:
    token = secrets.token_urlsafe(32)
    await accounts.add_token(db, _digest(token), name, lifetime)
    return token


async def token_owner(db: Db, token: str) -> str | None:
    return await accounts.token_owner(db, _digest(token))


@web.middleware
async def require_login(request: web.Request, handler: Handler) -> web.StreamResponse:
    route = route_of(request)
    if request.match_info.handler not in _public and (route is None or route.role):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        user = scheme.lower() == "bearer" and await token_owner(
            context_of(request).database.api, token.strip()
        )
        if not user:
            raise web.HTTPUnauthorized(
                text="log in with POST /auth/token, and send its token as 'Authorization: Bearer ...'",
                headers={"WWW-Authenticate": "Bearer"},
            )
        request[USER] = User(user, Role.ADMIN)
    return await handler(request)


class Login(Model):
    username: Name
    password: Name


# Hashing is slow by design, so a flood of logins must not take every core from the tasks.
LOGIN_TURN = web.AppKey("login_turn", asyncio.Lock)


@routes.post("/auth/token")
@public
async def log_in(request: web.Request) -> web.Response:
    login, pool = await read_body(request, Login), context_of(request).database.api
    async with request.app[LOGIN_TURN]:
        if not await password_matches(pool, login.username, login.password):
            raise web.HTTPUnauthorized(text="wrong username or password")
    return respond({"access_token": await issue_token(pool, login.username, TOKEN_LIFETIME)}, 201)
