"""Tells websockets how the scheduler is. No event tells of silence, so one probe looks for all of them."""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NoReturn

from aiohttp import web

from slipstream.api.framework import sockets
from slipstream.api.framework.http import dump
from slipstream.api.monitoring import monitor

LOOK_SECONDS = 1


class HealthStream:
    def __init__(self, app: web.Application) -> None:
        self._app = app
        self._watchers: set[asyncio.Event] = set()
        self._looking: asyncio.Task[NoReturn]
        self.frame: bytes | None = None

    @contextlib.contextmanager
    def waking(self, woken: asyncio.Event) -> Iterator[None]:
        """Sets the event at each new `frame`. With nobody to wake, nothing is asked of the database."""
        if not self._watchers:
            self._looking = asyncio.create_task(self._keep_looking())
        self._watchers.add(woken)
        try:
            yield
        finally:
            self._watchers.remove(woken)
            if not self._watchers:
                self._looking.cancel()
                self.frame = None

    async def _keep_looking(self) -> NoReturn:
        while True:
            condition, beat, silence, _ = await monitor.probe(self._app)
            message = {
                "type": "health",
                "at": beat.at + silence if beat else datetime.now(UTC),
                "condition": condition,
                "heartbeat": beat and monitor.show_beat(beat),
            }
            self.frame = sockets.frame(dump(message))
            for woken in self._watchers:
                woken.set()
            await asyncio.sleep(LOOK_SECONDS)
