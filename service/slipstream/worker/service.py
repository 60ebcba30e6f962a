"""The worker's life cycle: it waits for the server, takes attempts, and drains."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable

import structlog

from slipstream.protocol import remote
from slipstream.worker.attempt_source import Intake
from slipstream.worker.relay import Relay, RestartRelayError, WorkerSettings
from slipstream.worker.server_client import Uplink

log = structlog.get_logger()


class Worker:
    def __init__(self, settings: WorkerSettings, uplink: Uplink) -> None:
        self._settings, self._uplink = settings, uplink
        self._relay: Relay | None = None
        self._changed = asyncio.Event()
        self._is_draining = self._is_turned_away = False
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
                running=len(self._relay.attempts if self._relay else ()),
            )
            await self._end(signals, "its worker was stopped", relaying)

    async def run_one(self, attempt: str, signals: asyncio.Queue[None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            relaying = tasks.create_task(self._keep_relaying())
            if await self._until_or_signal(lambda: self._is_turned_away or self.has_room(), signals):
                self.take(attempt)
            await self._end(signals, "its Pod was told to end", relaying)

    async def _end(self, signals: asyncio.Queue[None], reason: str, relaying: asyncio.Task[None]) -> None:
        """Exit once no attempt is running.

        One more signal stops the tasks, and a further one exits and leaves them to the lease's expiry.
        """
        await self._until_or_signal(self._is_idle, signals)
        self._stop = reason
        self._change()
        await self._until_or_signal(self._is_idle, signals)
        if self._relay and self._relay.is_leased:
            await self._relay.leave()
        relaying.cancel()

    def _is_idle(self) -> bool:
        return not (self._relay and self._relay.attempts)

    async def _until_or_signal(self, condition: Callable[[], bool], signals: asyncio.Queue[None]) -> bool:
        """False if a signal ended the wait."""
        reached, signalled = asyncio.create_task(self._until(condition)), asyncio.create_task(signals.get())
        try:
            done, _ = await asyncio.wait([reached, signalled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            reached.cancel()
            signalled.cancel()
        return signalled not in done

    # The `AttemptSink` methods.

    async def room(self) -> None:
        await self._until(self.has_room)

    def has_room(self) -> bool:
        return bool(self._relay and self._relay.has_room())

    def take(self, attempt: str) -> None:
        with contextlib.suppress(ValueError):  # anybody who can write to the broker may have sent it
            if self._relay and self._relay.has_room():
                self._relay.take(str(uuid.UUID(attempt)))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _change(self) -> None:
        if self._relay and self._is_draining:
            self._relay.drain()
        if self._relay and self._stop:
            for attempt in self._relay.attempts:
                self._relay.stop(attempt, self._stop)
        self._changed.set()
        self._changed.clear()

    async def _keep_relaying(self) -> None:
        while worker_config := await self._uplink.ask(remote.Greet(), remote.WorkerConfig | None):
            # With a shorter timeout, a call that is only waiting for the database could be applied twice, and
            # out of order.
            self._uplink.patience = worker_config.lease_seconds
            relay = Relay(self._settings, self._uplink, worker_config, self._use_relay)
            try:
                await relay.run()
            except* RestartRelayError:
                log.info("reconnecting, since the supervisor or the server's settings have changed")
        self._relay, self._is_turned_away = None, True
        self._change()

    def _use_relay(self, relay: Relay) -> None:
        """Switch to a relay once it has heard from the server.

        Until then, the previous relay knows better what is running.
        """
        self._relay = relay
        self._change()
