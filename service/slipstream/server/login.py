"""The admin account, and the file through which commands on the server's machine need no login."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NoReturn

import msgspec
import structlog

from slipstream.api.auth.hashing import digest_of, hash_password, new_token, password_matches
from slipstream.api.auth.revocations import concerns_logins
from slipstream.common.words import storable
from slipstream.core.access import Role
from slipstream.core.accounts import ADMIN, PASSWORD_LENGTH_AT_LEAST
from slipstream.protocol.events import SCHEDULER, Event
from slipstream.server.access import ACCESS_FILE, Access, read_access
from slipstream.services.context import Context
from slipstream.store.disk import write_privately
from slipstream.store.postgres.db import OUTAGES, Connection, Pool, retry_on_outage
from slipstream.store.tables import accounts, tokens

log = structlog.get_logger()

_REWRITE_SECONDS = 2


async def set_up_admin(context: Context, password: str | None) -> str:
    """Creates or updates the admin account.

    Returns a phrase that says which user and password to log in with.
    """
    kept = context.settings.home / "admin-password"
    async with accounts.changing(context.database.work) as connection:
        stored = await accounts.password_hash(connection, ADMIN)
        if password:
            if not await password_matches(stored, password):
                await _set_admin_password(connection, password, is_new=stored is None)
                kept.unlink(missing_ok=True)
            await accounts.set_role(connection, SCHEDULER, ADMIN, Role.ADMIN)
            if len(password) < PASSWORD_LENGTH_AT_LEAST:
                log.warning(
                    "the admin password is short; set a longer one", at_least=PASSWORD_LENGTH_AT_LEAST
                )
            who = f"{ADMIN}, with the password that you set"
        elif not await accounts.has_accounts(connection):
            password = secrets.token_urlsafe(15)
            write_privately(kept, f"{password}\n".encode())
            await _set_admin_password(connection, password, is_new=True)
            who = f"{ADMIN}, with password {password} (shown once, and kept in {kept})"
        elif stored is None:
            who = "one of the users (`slipstream users list`)"
        elif kept.exists() and await password_matches(stored, kept.read_text(errors="replace").strip()):
            who = f"{ADMIN}, with the password in {kept}"
        else:
            who = f"{ADMIN}, with its earlier password (SLIPSTREAM_ADMIN_PASSWORD resets it)"
    return who


async def _set_admin_password(connection: Connection, password: str, *, is_new: bool) -> None:
    hashed = await hash_password(password)
    if is_new:
        await accounts.add_account(connection, SCHEDULER, accounts.NewAccount(ADMIN, hashed, Role.ADMIN))
    else:
        await accounts.reset_password(connection, SCHEDULER, ADMIN, hashed)
        await tokens.end_home_tokens(connection)


@contextlib.asynccontextmanager
async def local_access(context: Context, url: str) -> AsyncIterator[None]:
    """Keeps a valid token in the home's access file. A revoked token is replaced at once."""
    pool, home, logins_changed = context.database.work, context.settings.home, asyncio.Event()

    def receive(events: Sequence[Event]) -> None:
        if concerns_logins(events):
            logins_changed.set()

    async def publish() -> bool:
        try:
            _write_access(home, url, await _valid_token(pool, home, url))
        except OUTAGES as error:  # a full disk must not keep the server down
            log.warning(f"cannot write {home / ACCESS_FILE}; trying again", because=str(error))
            return False
        return True

    async def keep_valid(published: bool) -> NoReturn:
        while not published:
            await asyncio.sleep(_REWRITE_SECONDS)
            published = await publish()
        while True:
            await logins_changed.wait()
            logins_changed.clear()
            await retry_on_outage("renew the home's token", lambda: _valid_token(pool, home, url))

    with context.feed.subscribed(receive):
        renewing = asyncio.create_task(keep_valid(await publish()))
        try:
            yield
        finally:
            renewing.cancel()


async def _valid_token(pool: Pool, home: Path, url: str) -> str:
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        if await tokens.is_good(pool, digest_of(token := read_access(home).token)):
            return token
    token = new_token()
    # The file is written first, so that a full disk leaves no unused token in the database.
    await asyncio.to_thread(_write_access, home, url, token)
    await tokens.add_home_token(pool, digest_of(token), f"{socket.gethostname()}:{storable(str(home))}")
    return token


def _write_access(home: Path, url: str, token: str) -> None:
    write_privately(home / ACCESS_FILE, msgspec.json.encode(Access(url, token)))
