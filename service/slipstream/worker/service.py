"""A worker from its start to its end: it waits for the server, takes attempts, and drains."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable

import structlog

from slipstream.core import remote
from slipstream.worker.intake import Intake
from slipstream.worker.relay import Post, Relay, RelieveError
from slipstream.worker.uplink import Uplink

log = structlog.get_logger()


class Worker:
    def __init__(self, post: Post, uplink: Uplink) -> None:
        self._post, self._uplink = post, uplink
        self._relay: Relay | None = None
        self._changed = asyncio.Event()
        self._is_draining = self._is_dismissed = False
        self._stop: str | None = None  # why all attempts are to be stopped

    async def serve(self, intake: Intake, signals: asyncio.Queue[None]) -> None:
        """The first signal begins a drain, and the second stops what still runs."""
        async with asyncio.TaskGroup() as tasks:
            relaying, taking = tasks.create_task(self._keep_relaying()), tasks.create_task(intake.run(self))
            await signals.get()
            taking.cancel()
            self._is_draining = True
            self._change()
            log.info(
                "draining; a second signal stops the tasks",
                running=len(self._relay.held if self._relay else ()),
            )
            await self._end(signals, "its worker was stopped", relaying)

    async def run_one(self, attempt: str, signals: asyncio.Queue[None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            relaying = tasks.create_task(self._keep_relaying())
            ready = tasks.create_task(self._until(lambda: self._is_dismissed or self.has_room()))
            signalled = tasks.create_task(signals.get())
            await asyncio.wait([ready, signalled], return_when=asyncio.FIRST_COMPLETED)
            if not signalled.done():
                self.take(attempt)
            ready.cancel()
            signalled.cancel()
            await self._end(signals, "its Pod was told to end", relaying)

    async def _end(self, signals: asyncio.Queue[None], reason: str, relaying: asyncio.Task[None]) -> None:
        """Once nothing runs. Tasks are stopped at one more signal, and left to their lease at the next."""
        idle = asyncio.create_task(self._until(lambda: not (self._relay and self._relay.held)))
        for self._stop in (None, reason):
            self._change()
            signalled = asyncio.create_task(signals.get())
            await asyncio.wait([idle, signalled], return_when=asyncio.FIRST_COMPLETED)
            signalled.cancel()
        idle.cancel()
        if self._relay and self._relay.is_leased:
            await self._relay.leave()
        relaying.cancel()

    # The bench.

    async def room(self) -> None:
        await self._until(self.has_room)

    def has_room(self) -> bool:
        return bool(self._relay and self._relay.has_room())

    def take(self, attempt: str) -> None:
        with contextlib.suppress(ValueError):  # anybody who can write to the broker may have sent it
            if self._relay and self._relay.has_room():
                self._relay.take(str(uuid.UUID(attempt)))

    async def _until(self, is_so: Callable[[], bool]) -> None:
        while not is_so():
            await self._changed.wait()

    def _change(self) -> None:
        if self._relay and self._is_draining:
            self._relay.drain()
        if self._relay and self._stop:
            for attempt in self._relay.held:
                self._relay.stop(attempt, self._stop)
        self._changed.set()
        self._changed.clear()

    async def _keep_relaying(self) -> None:
        while welcome := await self._uplink.ask(remote.Greet(), remote.Welcome | None):
            # No less, or a call that only waits for the database could land twice, and out of order.
            self._uplink.patience = welcome.lease_seconds
            relay = Relay(self._post, self._uplink, welcome, self._take_over)
            try:
                await relay.run()
            except* RelieveError:
                log.info("starting over with a new supervisor or new settings")
        self._relay, self._is_dismissed = None, True
        self._change()

    def _take_over(self, relay: Relay) -> None:
        """Until a relay has heard from the server, its predecessor knows better what runs."""
        self._relay = relay
        self._change()
