"""Acts as the server for this host's supervisor, and forwards its calls and results to the real server.

A relay is recreated when the supervisor restarts or the server's configuration changes. The new relay finds
the running attempts and takes them over.
"""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from slipstream.common.host import this_host
from slipstream.executors.local import LocalExecutor
from slipstream.protocol import remote
from slipstream.protocol.calls import Reply
from slipstream.protocol.jobs import Outcome, TaskJob
from slipstream.protocol.wire import AnyCall
from slipstream.worker.logs import LogCopy
from slipstream.worker.server_client import TooLargeError, Uplink
from slipstream.worker.versions import Versions

RETRY_SECONDS = 0.3


class WorkerSettings(NamedTuple):
    """What a worker was started with."""

    name: str
    home: Path
    slots: int
    queues: tuple[str, ...]
    environment: Mapping[str, str]
    secrets: list[str]


@dataclass
class _ActiveAttempt:
    log: LogCopy
    started_at: float | None = None  # when the supervisor got it; 0 if from an earlier relay
    version: Path | None = None
    stop: str | None = None  # the reason, once the attempt is to be stopped


class RestartRelayError(Exception):
    """The supervisor or the server's configuration has changed, so a new relay must take over."""


class Relay:
    def __init__(
        self,
        settings: WorkerSettings,
        uplink: Uplink,
        worker_config: remote.WorkerConfig,
        changed: Callable[["Relay"], None],
    ) -> None:
        self._settings, self._uplink, self._changed = settings, uplink, changed
        self._lease = worker_config.lease_seconds
        self._versions = Versions(settings.home)
        # These are the secrets that the server found in the reply or job that is being passed to the
        # executor.
        self._found_secrets: list[str] = []
        environment = {
            os.fsdecode(name): os.fsdecode(text) for name, text in worker_config.environment.items()
        }
        self._local = LocalExecutor(
            settings.home,
            settings.home / "versions" / "none",
            environment | dict(settings.environment),
            settings.slots,
            [*worker_config.secrets, *settings.secrets],
            lambda _: self._found_secrets,
        )
        self._has_supervisor_snapshot = asyncio.Event()
        self._leased_until = 0.0
        self._lease_lapses = 0
        self._is_draining = False
        self.attempts: dict[str, _ActiveAttempt] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            try:
                self._tasks.create_task(self._local.run(self))
                supervisor_snapshot = await self._local.supervisor_snapshot()
                self._id, self._supervisor = (
                    f"{socket.gethostname()}/{supervisor_snapshot.home}",
                    supervisor_snapshot.supervisor,
                )
                for attempt in supervisor_snapshot.jobs:
                    self._track(attempt).started_at = 0
                self._has_supervisor_snapshot.set()
                await self._keep_leased()
            finally:
                self._leased_until = 0
                for active in self.attempts.values():
                    active.log.abandon()

    @property
    def is_leased(self) -> bool:
        return time.monotonic() < self._leased_until

    def has_room(self) -> bool:
        return self.is_leased and len(self.attempts) < self._settings.slots and not self._is_draining

    def take(self, attempt: str) -> None:
        if attempt not in self.attempts:
            self._track(attempt)
            self._spawn(self._begin(attempt))

    def drain(self) -> None:
        if not self._is_draining and self.is_leased:
            self._spawn(self._announce_drain())
        self._is_draining = True

    def stop(self, attempt: str, reason: str) -> None:
        if (active := self.attempts.get(attempt)) and not active.stop:
            active.stop = reason
            self._local.stop(attempt, reason)

    async def leave(self) -> None:
        await self._uplink.try_once(remote.Leave(worker=self._id), 2)

    # What the executor calls.

    async def finish(self, job_id: str, outcome: Outcome) -> None:
        await self._has_supervisor_snapshot.wait()
        active = self.attempts.get(job_id) or self._track(job_id)
        try:
            await self._send_outcome(job_id, active.log, outcome)
        except TooLargeError as error:
            refused = Outcome(state="failed", error=f"its result could not be stored: {error}")
            await self._send_outcome(job_id, active.log, refused)
        self._release(job_id)

    async def answer(self, job_id: str, call: AnyCall) -> Reply:
        await self._has_supervisor_snapshot.wait()
        try:
            response = await self._uplink.ask(
                remote.Ask(worker=self._id, attempt=job_id, call=call), remote.Told
            )
        except TooLargeError as error:
            return Reply(refused=str(error))
        self._found_secrets = response.secrets
        return response.reply

    def reconnected(self) -> None:
        raise RestartRelayError

    # Attempts.

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.create_task(work)

    def _track(self, attempt: str) -> _ActiveAttempt:
        self.attempts[attempt] = _ActiveAttempt(LogCopy(self._uplink, self._settings.home, self._id, attempt))
        return self.attempts[attempt]

    def _release(self, attempt: str) -> None:
        if active := self.attempts.pop(attempt, None):
            active.log.abandon()
            active.log.path.unlink(missing_ok=True)
            self._changed(self)

    def _remove_stray_logs(self) -> None:
        for path in set(self._settings.home.glob("logs/*/*.log")) - {
            active.log.path for active in self.attempts.values()
        }:
            path.unlink()

    async def _begin(self, attempt: str) -> None:
        active, lapses = self.attempts[attempt], self._lease_lapses
        claim = remote.Claim(worker=self._id, attempt=attempt, supervisor=self._supervisor, host=this_host())
        if not (grant := await self._uplink.ask(claim, remote.Grant | None)):
            self._release(attempt)
            return
        try:
            job = await self._with_code(active, grant.job)
        except (OSError, LookupError) as error:
            await self._fail(
                attempt, f"its code could not be put on the worker {self._settings.name}: {error}"
            )
            return
        if active.stop:
            await self._fail(attempt, f"stopped ({active.stop}): it had not begun")
        elif self.is_leased and lapses == self._lease_lapses:
            self._found_secrets = grant.secrets
            active.started_at = time.monotonic()
            self._local.submit(job)
            # The code version of an attempt from an earlier relay is unknown, so nothing is pruned while one
            # runs.
            if all(one.started_at != 0 for one in self.attempts.values()):
                await self._versions.prune(
                    lambda: [one.version for one in self.attempts.values() if one.version]
                )
        # The lease lapsed, so the server may have given the attempt up. If it has not, the next renewal lists
        # the attempt.
        else:
            self._release(attempt)

    async def _with_code(self, active: _ActiveAttempt, job: TaskJob) -> TaskJob:
        async def fetch(digests: list[str]) -> dict[str, bytes]:
            wanted = remote.FetchFiles(worker=self._id, attempt=job.id, digests=digests)
            return await self._uplink.ask(wanted, dict[str, bytes])

        active.version = await self._versions.unpack(job.code, fetch)
        program = replace(job.code.program, unpacked_in=os.fsencode(active.version))
        return replace(job, code=replace(job.code, program=program))

    async def _send_outcome(self, attempt: str, log: LogCopy, outcome: Outcome) -> None:
        while True:
            offset, data = await log.rest()
            ago = (datetime.now(UTC) - outcome.ended_at).total_seconds() if outcome.ended_at else 0
            finish = remote.Finish(
                worker=self._id,
                attempt=attempt,
                offset=offset,
                data=data,
                outcome=outcome,
                seconds_ago=max(ago, 0),
            )
            if (body := await self._uplink.try_once(finish, self._uplink.patience)) is None:
                # The next request recomputes how long ago the attempt ended.
                await asyncio.sleep(RETRY_SECONDS)
            elif (stored := msgpack.decode(body, type=int | None)) is None or stored >= offset:
                return
            else:
                log.rewind(stored)

    async def _fail(self, attempt: str, error: str) -> None:
        await self.finish(attempt, Outcome(state="failed", error=error))

    # The lease.

    def _request(self, *, waits: bool) -> remote.Renew:
        return remote.Renew(
            worker=self._id,
            name=self._settings.name,
            queues=self._settings.queues,
            slots=len(self.attempts) if self._is_draining else self._settings.slots,
            is_draining=self._is_draining,
            stopping=frozenset(attempt for attempt, active in self.attempts.items() if active.stop),
            waits=waits,
        )

    async def _announce_drain(self) -> None:
        await self._uplink.try_once(self._request(waits=False), 2)

    async def _keep_leased(self) -> None:
        worker_config, waits = None, False
        while True:
            asked_at = time.monotonic()
            body = await self._uplink.try_once(
                self._request(waits=waits), (1 + waits) * remote.RENEW_AFTER * self._lease
            )
            # A long-polled response grants a lease that is already as old as the wait, so the next request
            # asks for an immediate response.
            waits = body is not None and not waits
            if body is None:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            renewal = msgpack.decode(body, type=remote.Renewal)
            if renewal.worker_config != (worker_config := worker_config or renewal.worker_config):
                raise RestartRelayError
            is_first = not self._leased_until
            self._lease_lapses += not self.is_leased
            self._leased_until = asked_at + remote.STOP_AFTER * self._lease
            self._local.lease(self._leased_until, asked_at + remote.KILL_AFTER * self._lease)
            self._reconcile(renewal.attempts, asked_at)
            # This waits for the first renewal, since the logs of lost attempts must still be sent.
            if is_first:
                self._remove_stray_logs()
            self._changed(self)

    def _reconcile(self, owned: Mapping[str, remote.Owned], asked_at: float) -> None:
        for attempt, active in self.attempts.items():
            if attempt not in owned and active.started_at is not None and active.started_at < asked_at:
                self.stop(attempt, "the server has given it up")
        for attempt, one in owned.items():
            if attempt in self.attempts:
                if one.stop:
                    self.stop(attempt, one.stop)
            # The attempt never reached the supervisor, or has just ended.
            elif one.supervisor == self._supervisor and not one.stop:
                self.take(attempt)
            else:
                self._track(attempt).stop = one.stop
                self._spawn(self._fail(attempt, "lost: its worker's supervisor or host died"))
