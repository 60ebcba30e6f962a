"""Starts a remote executor and handles its status callbacks."""

import asyncio
import importlib
from collections.abc import Callable

import structlog

from slipstream.core.slot_groups import ExecutorName
from slipstream.executors.remote_executor import RemoteExecutor, lacking
from slipstream.scheduler.attempt_endings import record_lost
from slipstream.services.context import Context
from slipstream.store.engine import workers
from slipstream.store.postgres.db import retry_on_outage

log = structlog.get_logger()


class ExecutorEvents:
    def __init__(
        self,
        context: Context,
        name: ExecutorName,
        resends: dict[str, tuple[float, float]],
        request_reconcile: Callable[[], None],
    ) -> None:
        self._context, self._name, self._resends, self._request_reconcile = (
            context,
            name,
            resends,
            request_reconcile,
        )
        self._pool = context.database.work
        self.remote_executor: RemoteExecutor | None = None
        self.trouble: str | None = None

    async def run(self) -> None:
        remote = self._context.settings.remote
        if lack := lacking(self._name, remote):
            self.set_trouble(lack)
            return
        module = await asyncio.to_thread(importlib.import_module, f"slipstream.executors.{self._name}")
        self.remote_executor = remote_executor = getattr(module, f"{self._name.title()}Executor")(remote)
        self._resends.clear()
        self._request_reconcile()
        await remote_executor.run(self)

    def set_trouble(self, why: str | None) -> None:
        if why == self.trouble:
            return
        if why:
            log.error(f"no task can be sent to {self._name.title()}", because=why)
        else:
            log.info(f"tasks can be sent to {self._name.title()} again")
            self._resends.clear()  # what was sent before may have been lost
        self.trouble = why
        self._request_reconcile()

    async def set_status_message(self, attempt: str, why: str | None) -> None:
        text = why and self._context.secrets.mask(why)
        await retry_on_outage(
            "store a status message", lambda: workers.set_status_message(self._pool, attempt, text)
        )

    async def attempt_failed(self, attempt: str, cause: str) -> None:
        await retry_on_outage(
            "end an attempt", lambda: record_lost(self._context, self._pool, {attempt: cause})
        )

    async def attempt_disrupted(self, attempt: str, cause: str) -> None:
        waiting = await retry_on_outage("read an attempt", lambda: workers.read_try_info(self._pool, attempt))
        if waiting and not waiting["home"]:
            await self.set_status_message(attempt, cause)
            self._resends.pop(attempt, None)
            self._request_reconcile()
        else:
            await self.attempt_failed(attempt, cause)
