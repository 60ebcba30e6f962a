"""Sends the scheduler's health to websocket clients.

A silent scheduler produces no event, so one polling loop checks on behalf of all clients.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NoReturn, TypedDict

from aiohttp import web

from slipstream.api.framework.http import dump
from slipstream.api.monitoring import monitor

POLL_SECONDS = 1


class HealthMessage(TypedDict):
    type: Literal["health"]
    at: datetime
    condition: monitor.Condition
    heartbeat: monitor.Heartbeat | None


class HealthStream:
    def __init__(self, app: web.Application) -> None:
        self._app = app
        self._watchers: set[asyncio.Event] = set()
        self._polling: asyncio.Task[NoReturn]
        self.message: bytes | None = None

    @contextlib.contextmanager
    def waking(self, woken: asyncio.Event) -> Iterator[None]:
        """Sets the event at each new `message`. While there are no clients, the database is not polled."""
        if not self._watchers:
            self._polling = asyncio.create_task(self._keep_polling())
        self._watchers.add(woken)
        try:
            yield
        finally:
            self._watchers.remove(woken)
            if not self._watchers:
                self._polling.cancel()
                self.message = None

    async def _keep_polling(self) -> NoReturn:
        while True:
            condition, beat, silence, _ = await monitor.probe(self._app)
            message: HealthMessage = {
                "type": "health",
                "at": beat.at + silence if beat else datetime.now(UTC),
                "condition": condition,
                "heartbeat": monitor.show_beat(beat) if beat else None,
            }
            self.message = dump(message)
            for woken in self._watchers:
                woken.set()
            await asyncio.sleep(POLL_SECONDS)
