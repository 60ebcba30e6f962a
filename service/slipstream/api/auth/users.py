"""The routes of user accounts."""

from datetime import datetime
from typing import Annotated, TypedDict

import asyncpg

from slipstream.api.auth.hashing import hash_password
from slipstream.api.framework.etags import ETag
from slipstream.api.framework.http import Model, Name
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.core.access import Action, Role, User
from slipstream.core.accounts import check_name, check_password
from slipstream.services.context import Context
from slipstream.store.postgres.db import Db
from slipstream.store.tables import accounts

routes = Routes()
USER = "/api/v2/users/{username}"


class Account(TypedDict):
    username: str
    role: Role
    first_name: str | None
    last_name: str | None
    email: str | None
    created_at: datetime
    last_login_at: datetime | None


class Accounts(Counted):
    users: list[Account]


def _shown(row: asyncpg.Record) -> Account:
    return {
        "username": row["name"],
        "role": row["role"],
        "first_name": row["first_name"],
        "last_name": row["last_name"],
        "email": row["email"],
        "created_at": row["created_at"],
        "last_login_at": row["last_login_at"],
    }


async def _read(db: Db, username: str) -> tuple[Account, object]:
    """Returns the account, and the state from which its ETag is computed."""
    shown = _shown(await accounts.get_account(db, username))
    return shown, (shown["role"], await accounts.password_hash(db, username))


async def _tagged(db: Db, etag: ETag, username: str) -> Account:
    shown, state = await _read(db, username)
    etag.announce(state)
    return shown


async def _require(db: Db, etag: ETag, username: str) -> None:
    etag.require(f"the user {username!r}", (await _read(db, username))[1])


async def _hashed(password: str) -> str:
    check_password("password", password)
    return await hash_password(password)


@routes.get("/api/v2/users", Action.MANAGE_USERS)
async def list_users(page: Annotated[Page, accounts.USERS]) -> Accounts:
    """List the users."""
    users, total = await page.show(_shown)
    return {"users": users, "total_entries": total}


@routes.get(USER, Action.MANAGE_USERS)
async def get_user(context: Context, etag: ETag, username: str) -> Account:
    """Get a user."""
    return await _tagged(context.database.api, etag, username)


class AccountBody(Model):
    username: Name
    password: Name
    role: Role
    first_name: Name | None = None
    last_name: Name | None = None
    email: Name | None = None


@routes.post("/api/v2/users", Action.MANAGE_USERS, status=201)
async def create_user(context: Context, user: User, etag: ETag, body: AccountBody) -> Account:
    """Add a user."""
    check_name(body.username)
    new = accounts.NewAccount(
        body.username, await _hashed(body.password), body.role, body.first_name, body.last_name, body.email
    )
    async with accounts.changing(context.database.api) as connection:
        await accounts.add_account(connection, user.name, new)
        return await _tagged(connection, etag, new.name)


class AccountPatch(Model):
    role: Role | None = None
    password: Name | None = None


@routes.patch(USER, Action.MANAGE_USERS)
async def patch_user(context: Context, user: User, etag: ETag, username: str, body: AccountPatch) -> Account:
    """Set a user's role or password. A new password ends all of their logins and tokens."""
    hashed = None if body.password is None else await _hashed(body.password)
    async with accounts.changing(context.database.api) as connection:
        await _require(connection, etag, username)
        if hashed:
            await accounts.reset_password(connection, user.name, username, hashed)
        if body.role:
            await accounts.set_role(connection, user.name, username, body.role)
        return await _tagged(connection, etag, username)


@routes.delete(USER, Action.MANAGE_USERS)
async def delete_user(context: Context, user: User, etag: ETag, username: str) -> None:
    """Delete a user, with their logins and tokens."""
    async with accounts.changing(context.database.api) as connection:
        await _require(connection, etag, username)
        await accounts.delete_account(connection, user.name, username)
