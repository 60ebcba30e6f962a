"""Starts one executor's courier, and takes what it has to tell."""

import asyncio
import importlib
from collections.abc import Callable

import structlog

from slipstream.core.slot_groups import ExecutorName
from slipstream.executors.remote_executor import RemoteExecutor, lacking
from slipstream.protocol.jobs import Outcome
from slipstream.services.context import Context
from slipstream.store.engine import attempts, workers
from slipstream.store.postgres.db import retry_on_outage

log = structlog.get_logger()


class ExecutorEvents:
    def __init__(
        self,
        context: Context,
        name: ExecutorName,
        resends: dict[str, tuple[float, float]],
        look_soon: Callable[[], None],
    ) -> None:
        self._context, self._name, self._resends, self._look_soon = context, name, resends, look_soon
        self._pool = context.database.work
        self.remote_executor: RemoteExecutor | None = None
        self.trouble: str | None = None

    async def run(self) -> None:
        remote = self._context.settings.remote
        if lack := lacking(self._name, remote):
            self.troubled(lack)
            return
        module = await asyncio.to_thread(importlib.import_module, f"slipstream.executors.{self._name}")
        self.remote_executor = remote_executor = getattr(module, f"{self._name.title()}Executor")(remote)
        self._resends.clear()
        self._look_soon()
        await remote_executor.run(self)

    def troubled(self, why: str | None) -> None:
        if why == self.trouble:
            return
        if why:
            log.error(f"no task can be sent to {self._name.title()}", because=why)
        else:
            log.info(f"tasks can be sent to {self._name.title()} again")
            self._resends.clear()  # what was sent before may have been lost
        self.trouble = why
        self._look_soon()

    async def remark(self, attempt: str, why: str | None) -> None:
        text = why and self._context.secrets.mask(why)
        await retry_on_outage("note a remark", lambda: workers.remark(self._pool, attempt, text))

    async def gone(self, attempt: str, cause: str) -> None:
        ended = [(attempt, Outcome(state="failed", error=self._context.secrets.mask(cause)))]
        await retry_on_outage(
            "end an attempt", lambda: attempts.write_outcomes(self._pool, ended, self._context.now())
        )

    async def vanished(self, attempt: str, cause: str) -> None:
        waiting = await retry_on_outage("read an attempt", lambda: workers.read_brief(self._pool, attempt))
        if waiting and not waiting["home"]:
            await self.remark(attempt, cause)
            self._resends.pop(attempt, None)
            self._look_soon()
        else:
            await self.gone(attempt, cause)
