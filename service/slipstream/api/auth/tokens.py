"""The routes of API tokens: one's own, and for an admin everybody's.

No token can be used to get a stronger one.
"""

from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict

import asyncpg
from aiohttp import web
from msgspec import Meta

from slipstream.api.auth.hashing import digest_of, new_token
from slipstream.api.framework.http import LOGIN, WITHOUT_NUL, Int64, Model, Name, read_date
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import ForbiddenError, InvalidError
from slipstream.core.access import LOWEST_ROLE, Action, Role, User, may
from slipstream.core.accounts import TokenKind
from slipstream.services.context import Context
from slipstream.store.tables import accounts, tokens
from slipstream.store.tables.tokens import Login

routes = Routes()

NAMED_TOKEN_MARK = "slip_"  # for secret scanners, and so that no token is taken for a command's flag
_CENTURY = timedelta(days=36_525)


class Token(TypedDict):
    id: int
    kind: TokenKind
    name: str | None
    username: str | None
    role: Role
    created_at: datetime
    last_used_at: datetime | None
    expires_at: datetime | None


class Tokens(Counted):
    tokens: list[Token]


class CreatedToken(Token):
    token: str


def _shown(row: asyncpg.Record) -> Token:
    return {
        "id": row["id"],
        "kind": row["kind"],
        "name": row["name"],
        "username": row["account"],
        "role": row["role"],
        "created_at": row["created_at"],
        "last_used_at": row["last_used_at"],
        "expires_at": row["expires_at"],
    }


def _owner(user: User, username: str | None) -> str:
    if username not in (None, user.name) and not may(user, Action.MANAGE_USERS, None):
        raise ForbiddenError(f"other users' tokens need the role {LOWEST_ROLE[Action.MANAGE_USERS]}")
    return user.name if username is None else username


@routes.get("/api/v2/tokens", Action.USE_OWN_ACCOUNT)
async def list_tokens(user: User, page: Annotated[Page, tokens.TOKENS]) -> Tokens:
    """List one's own tokens, logins and sessions. An admin sees everybody's."""
    if not may(user, Action.MANAGE_USERS, None):
        page.filters["username"] = _owner(user, page.filters.get("username"))
        page.filters["role_lte"] = _lower(user.role, page.filters.get("role_lte", user.role))
    found, total = await page.show(_shown)
    return {"tokens": found, "total_entries": total}


def _lower(one: Role, other: Role) -> Role:
    return other if one.covers(other) else one


class TokenBody(Model):
    name: Annotated[str, Meta(min_length=1, max_length=200, pattern=WITHOUT_NUL)]
    role: Role | None = None
    expires_at: Name | None = None
    username: Name | None = None


@routes.post("/api/v2/tokens", Action.USE_OWN_ACCOUNT, status=201)
async def create_token(request: web.Request, context: Context, user: User, body: TokenBody) -> CreatedToken:
    """Make a token. This answer is the only one that holds it."""
    pool, maker = context.database.api, request[LOGIN]
    owner = await accounts.get_account(pool, _owner(user, body.username))
    highest = _lower(user.role, Role(owner["role"]))
    if body.role and not highest.covers(body.role):
        raise InvalidError("role", f"it cannot be above {highest}")
    token = NAMED_TOKEN_MARK + new_token()
    expires_at = _expiry(body.expires_at, maker)
    new = tokens.NewToken(digest_of(token), owner["name"], body.name, body.role or highest, expires_at)
    return {**_shown(await tokens.add_named_token(pool, maker, new)), "token": token}


def _expiry(asked: str | None, maker: Login) -> datetime | None:
    latest = maker.expires_at if maker.kind is TokenKind.API else None
    if asked is None:
        return latest
    expires_at = read_date("expires_at", asked, "UTC", end=True)
    if expires_at <= (now := datetime.now(UTC)):
        raise InvalidError("expires_at", "it is in the past")
    if expires_at > now + _CENTURY:
        raise InvalidError("expires_at", "it is over 100 years away; leave it out for a token with no end")
    if latest and expires_at > latest:
        raise InvalidError("expires_at", f"the token that asks ends before that, at {latest.isoformat()}")
    return expires_at


@routes.delete("/api/v2/tokens/{token_id}", Action.USE_OWN_ACCOUNT)
async def revoke_token(context: Context, user: User, token_id: Int64) -> None:
    """End a token, a login or a session at once."""
    await tokens.revoke(context.database.api, user, token_id)
