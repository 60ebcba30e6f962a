"""Notifies long-running requests when their login has ended. One query checks all of them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import NoReturn

from aiohttp import web

from slipstream.protocol.events import Event
from slipstream.services.context import Context
from slipstream.store.postgres.db import retry_on_outage
from slipstream.store.tables import tokens
from slipstream.store.tables.tokens import Login

# Polling catches expiry, which has no event, and events that came before a request began to wait.
CHECK_SECONDS = 2


def concerns_logins(events: Sequence[Event]) -> bool:
    return any(event.type in ("user", "token") for event in events)


class Revocations:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: dict[asyncio.Event, Login] = {}
        self._logins_changed = asyncio.Event()

    async def wait_for(self, login: Login) -> None:
        ended = asyncio.Event()
        self._waiting[ended] = login
        # A run token is not stored, so no query would show that it has expired.
        end = login.expires_at if login.user.only_run else None
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    ended.wait(), (end - datetime.now(UTC)).total_seconds() if end else None
                )
        finally:
            del self._waiting[ended]

    async def following(self, _: web.Application) -> AsyncIterator[None]:
        with self._context.feed.subscribed(self._receive):
            checking = asyncio.create_task(self._keep_checking())
            yield
            checking.cancel()

    def _receive(self, events: Sequence[Event]) -> None:
        if concerns_logins(events):
            self._logins_changed.set()

    async def _keep_checking(self) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._logins_changed.wait(), CHECK_SECONDS)
            self._logins_changed.clear()
            if self._waiting:
                await retry_on_outage("check logins", self._check)

    async def _check(self) -> None:
        waiting = dict(self._waiting)
        token_ids = {login.token_id for login in waiting.values()}
        roles = await tokens.roles_of(self._context.database.api, token_ids)
        for ended, login in waiting.items():
            if login.token_id not in roles or not roles[login.token_id].covers(login.user.role):
                ended.set()


REVOCATIONS = web.AppKey("revocations", Revocations)
