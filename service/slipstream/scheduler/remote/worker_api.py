"""Answers the requests of workers.

This needs only the database and the logs, so a standby server does it too.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NoReturn

import msgspec
import structlog
from msgspec import msgpack
from msgspec.structs import replace

from slipstream.common.ids import log_path
from slipstream.common.masking import searchable, searchable_message
from slipstream.core.slot_groups import ExecutorName
from slipstream.executors.base import Server
from slipstream.protocol import remote
from slipstream.protocol.calls import Reply
from slipstream.protocol.events import SCHEDULER, Event, RunEdited, about
from slipstream.protocol.jobs import Code, TaskJob, TryInfo
from slipstream.services.context import Context
from slipstream.store.engine import runs, workers
from slipstream.store.postgres.db import retry_on_outage
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import files

log = structlog.get_logger()

FILES_BYTES = 8 << 20
_TRY_INFO = msgspec.json.Decoder(TryInfo)


class WorkerApi:
    def __init__(self, context: Context, completions: Server) -> None:
        self._context, self._completions, self._pool = context, completions, context.database.remote
        self._leases = context.database.work  # a renewal must not queue behind claims
        settings = context.settings.remote
        self.worker_config = remote.WorkerConfig(
            lease_seconds=settings.lease_seconds,
            environment={
                os.fsencode(name): os.fsencode(text) for name, text in sorted(settings.environment.items())
            },
            secrets=sorted(settings.secrets),
        )
        dags, plugins = context.settings.dags, context.settings.plugins
        self._folders = (os.fsencode(os.path.abspath(dags)), os.fsencode(plugins or ""))
        self._digest = hashlib.sha256(msgpack.encode(self.worker_config)).digest()
        # For each long-polling renewal, this has the worker's id and the attempts that it is already
        # stopping.
        self._waiting: dict[asyncio.Event, tuple[str, frozenset[str]]] = {}
        self._edited = asyncio.Event()

    async def run(self) -> NoReturn:
        """Wakes the workers whose attempts somebody has cleared, marked or cancelled."""
        with self._context.feed.subscribed(self._on_events):
            while True:
                await self._edited.wait()
                self._edited.clear()
                live = await retry_on_outage(
                    "find the attempts to stop", lambda: workers.remote_attempts(self._pool)
                )
                to_stop: dict[str, set[str]] = {}
                for attempt in live:
                    if attempt.overruled:
                        to_stop.setdefault(attempt.worker, set()).add(attempt.id)
                for woken, (worker, stopping) in self._waiting.items():
                    if not stopping.issuperset(to_stop.get(worker, ())):
                        woken.set()

    def end_long_polls(self) -> None:
        for woken in self._waiting:
            woken.set()

    def _on_events(self, events: Sequence[Event]) -> None:
        if self._waiting and any(isinstance(event, RunEdited) for event in events):
            self._edited.set()

    async def is_live(self, attempt: str) -> bool:
        return bool(await workers.read_try_info(self._pool, attempt))

    async def answer(self, executor: ExecutorName, request: remote.Request) -> object:
        match request:
            case remote.Renew():
                return await self._renew(executor, request)
            case remote.Leave():
                if (name := await workers.forget_worker(self._pool, request.worker)) and executor == "celery":
                    await self._announce("left", name)
                return None
            case remote.Claim():
                return await self._claim(request)
        assert isinstance(request, remote.OfAttempt)
        own_log = await workers.log_of(self._pool, request.attempt, request.worker)
        match request:
            case remote.Ask() if own_log:
                reply = await self._completions.answer(request.attempt, request.call)
                await self._context.feed.caught_up()  # Learn the secrets that other servers have stored.
                secrets = () if reply.content else self._context.secrets.found_in(searchable_message(reply))
                return remote.Told(reply, list(secrets))
            case remote.Ask():
                return remote.Told(Reply(refused="this attempt has been given up"), [])
            case remote.FetchFiles():
                digests = request.digests if own_log else ()
                return await files.read_files(self._pool, self._context.cipher, digests, FILES_BYTES)
            case remote.Log() if own_log:
                stored = await asyncio.to_thread(_append, self._log_file(own_log[0]), own_log[1], request)
                if isinstance(request, remote.Finish) and (stored is None or stored >= request.offset):
                    ended_at = self._context.now() - timedelta(seconds=request.seconds_ago)
                    outcome = replace(request.outcome, ended_at=ended_at)
                    # A worker is not told why its Pod is ended, so the status message is added.
                    if outcome.error and own_log[2]:
                        outcome = replace(outcome, error=f"{outcome.error}; {own_log[2]}")
                    await self._completions.finish(request.attempt, outcome)
                return stored
        return None

    async def _renew(self, executor: ExecutorName, renewal: remote.Renew) -> remote.Renewal:
        if await workers.renew(self._leases, renewal.worker, executor, renewal) and executor == "celery":
            await self._announce("draining" if renewal.is_draining else "joined", renewal.name)
        self._waiting[woken := asyncio.Event()] = (renewal.worker, renewal.stopping)
        try:
            owned = await workers.attempts_of(self._leases, renewal.worker)
            if renewal.waits and renewal.stopping.issuperset(key for key, one in owned.items() if one.stop):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(
                        woken.wait(), remote.RENEW_AFTER * self.worker_config.lease_seconds
                    )
                owned = await workers.attempts_of(self._leases, renewal.worker)
        finally:
            del self._waiting[woken]
        return remote.Renewal(attempts=owned, worker_config=self._digest)

    async def _announce(self, verb: str, name: str) -> None:
        log.info(f"worker {verb}", worker=name)
        await log_changes(self._pool, [about("worker", SCHEDULER, verb, name)])

    async def _claim(self, claim: remote.Claim) -> remote.Grant | None:
        context, claimant = self._context, (claim.worker, claim.supervisor)
        if not (row := await workers.read_try_info(self._pool, claim.attempt)):
            return None
        task, now = _TRY_INFO.decode(row["brief"]), context.now()
        if (row["home"], row["supervisor"]) != claimant:
            log_start = await asyncio.to_thread(_size, self._log_file(row["log"])) if task.resumed else 0
            if not await workers.claim(self._pool, claim.attempt, *claimant, claim.host, log_start, now):
                return None
        version = await context.versions.get(self._pool, row["own_version"])
        job = TaskJob(
            id=claim.attempt,
            code=Code(replace(version.program, server_folders=self._folders), row["snapshot"]),
            run=runs.run_info(row),
            task=replace(task, start_date=row["try_started_at"] if task.resumed else now),
        )
        await context.feed.caught_up()
        return remote.Grant(job, list(context.secrets.found_in(searchable(job.run.conf))))

    def _log_file(self, log_id: str) -> Path:
        return self._context.settings.home / "logs" / log_path(log_id)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _append(path: Path, start: int, piece: remote.Log) -> int | None:
    """Write a piece of a log at its offset.

    A repeated piece overwrites itself, and one that would leave a gap is skipped.
    """
    try:
        path.parent.mkdir(exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            if start + piece.offset <= file.seek(0, os.SEEK_END):
                file.seek(start + piece.offset)
                file.write(piece.data)
            stored = file.seek(0, os.SEEK_END) - start
    except OSError:  # A full disk must not delay the attempt's outcome.
        return None
    return stored if stored >= 0 else None
