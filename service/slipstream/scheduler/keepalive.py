"""Lets the leader do long work without starving the event loop or losing its lock by a silent session."""

import asyncio
import time

from slipstream.store.postgres.db import Session

_YIELD_SECONDS = 0.02
_PING_SECONDS = 0.5


class Keepalive:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._began = self._yielded = self._pinged = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    async def keep(self) -> None:
        now = time.monotonic()
        if now - self._pinged > _PING_SECONDS:
            await self._session.execute("SELECT")
            self._pinged = self._yielded = now
        elif now - self._yielded > _YIELD_SECONDS:
            await asyncio.sleep(0)
            self._yielded = now
