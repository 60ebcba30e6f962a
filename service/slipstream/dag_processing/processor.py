"""Keeps a server's DAGs up to date: decides which files to parse, and when to publish the results."""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

import structlog
import watchfiles

from slipstream.common import packages
from slipstream.common.capacity import capacity
from slipstream.dag_processing.loader import parse
from slipstream.dag_processing.publish import Finding, Publisher
from slipstream.dag_processing.snapshots import store_snapshot
from slipstream.dag_processing.source import DagSource, File
from slipstream.protocol.calls import Call, GetSetting, SetVariable
from slipstream.protocol.events import Event
from slipstream.protocol.jobs import Parsed, Problem
from slipstream.services.clock import Clock
from slipstream.services.context import Context
from slipstream.services.secrets import changed_settings
from slipstream.store.engine import leadership
from slipstream.store.postgres.db import Session
from slipstream.store.tables import code, dags

log = structlog.get_logger()

RESCAN_SECONDS = 10  # for file systems that report no changes
MISSING_SECONDS = 0.5  # between scans of a source that cannot be read
REPARSE_SECONDS = 30  # for files that may define different DAGs when executed again
REPARSE_SHARE = 0.05  # A slow file is reparsed less often, so that it uses at most this share of a core.
# After this time a parse no longer blocks the queue. With a long queue the time is longer, since files that
# import heavy libraries would otherwise all run at once, and each would reach its time limit.
SLOW_SECONDS, SLOW_SECONDS_IN_BULK = 0.3, 8
PUBLISH_SECONDS = 0.4  # how long results wait for the other files of their scan
STREAK_SECONDS = 1  # A parse that is needed this soon after the last one may have been caused by it.
FREE_STREAK = 4
INSTALL_QUIET_MS = 500
QUICK_PARSES = capacity().processes(capacity().cpus)
# At least two, so that one file that hangs does not hold up all others.
PARSES_AT_MOST = max(2, capacity().processes(4 * QUICK_PARSES + 8))
BULK = 2 * QUICK_PARSES


class _SettingsUsed:
    """The variables and connections that one parse uses.

    They are recorded at each call, so a failed parse has them too.
    """

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        self.changed = False  # whether one of them has changed since it was read

    def note(self, call: Call) -> None:
        if isinstance(call, GetSetting | SetVariable):
            (self.read if isinstance(call, GetSetting) else self.written).add(call.key)


class _Parse(NamedTuple):
    """What a file's last parse depended on."""

    inputs: dict[str, str | None]  # path -> digest
    packages: packages.Stamp
    failed: bool
    again_at: float | None
    ended_at: float
    streak: int  # how many parses directly preceded it, with no edit of the file itself


class DagProcessor:
    def __init__(
        self, context: Context, source: DagSource, leader: Session, clock: Clock, tasks: asyncio.TaskGroup
    ) -> None:
        self._context, self._leader, self._clock, self._tasks = context, leader, clock, tasks
        self._source, self._pool = source, context.database.work
        self._publisher = Publisher(context, leader)
        self._files: dict[str, File] = {}
        self._snapshot = ""
        self._packages = packages.stamp()
        self._parses: dict[str, _Parse] = {}
        # For each file that is being parsed, this has the folder's files as that parse sees them.
        self._parsing: dict[str, dict[str, File]] = {}
        self._settings_used: dict[str, _SettingsUsed] = {}  # by each file's newest parse
        self._unknown: set[str] = set()  # new or edited files that have no result yet
        self._findings: dict[str, Finding] = {}
        self._quick_slots, self._slots = asyncio.Semaphore(QUICK_PARSES), asyncio.Semaphore(PARSES_AT_MOST)
        self._reparse_lock = asyncio.Lock()
        self._rescan, self._found, self._all_known = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._missing = False
        self._next_scan = asyncio.Event()  # set at the end of a scan that has yet to begin
        self._next_publish = asyncio.Event()
        self._publishing: Collection[str] = ()

    async def run(self) -> NoReturn:
        self._tasks.create_task(self._source.watch(self._rescan.set))
        self._tasks.create_task(self._parse_after_installs())
        self._tasks.create_task(self._publish())
        gone = await dags.known_files(self._pool)
        with (
            self._clock.every(RESCAN_SECONDS, self._rescan.set),
            self._context.feed.subscribed(self._on_events),
            self._offered_to_actions(),
        ):
            while True:
                self._rescan.clear()
                scanned, self._next_scan = self._next_scan, asyncio.Event()
                if await self._scan(gone):
                    gone = set()
                scanned.set()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._rescan.wait(), MISSING_SECONDS if self._missing else None)

    @contextlib.contextmanager
    def _offered_to_actions(self) -> Iterator[None]:
        self._context.folder = self
        try:
            yield
        finally:
            self._context.folder = None

    async def catch_up(self, name: str) -> None:
        self._rescan.set()
        await self._next_scan.wait()
        while self._awaits_result(name):
            await self._next_publish.wait()

    def awaits_new_packages(self, name: str) -> bool:
        if not (last := self._parses.get(name)):
            return False
        return last.packages.changed_at != (now := packages.stamp()).changed_at or now.is_recent

    def _awaits_result(self, name: str) -> bool:
        """Parses that only repeat the last one do not count, since some files are reparsed endlessly."""
        if name in self._unknown or name in self._findings or name in self._publishing:
            return True
        last = self._parses.get(name)
        if last is None or name not in self._parsing or last.streak >= FREE_STREAK:
            return False
        return last.failed or last.packages != self._packages or self._outdated(last)

    def _on_events(self, events: Sequence[Event]) -> None:
        for asked in {event.subject for event in events if event.type == "parse"}:
            if asked in self._parses:
                self._start(asked)
        if keys := changed_settings(events):
            for name, used in self._settings_used.items():
                if not used.read.isdisjoint(keys):
                    used.changed = True
                    if name in self._files and self._files[name].may_define_dags:
                        self._consider(name, folder_edited=False)

    async def _parse_after_installs(self) -> None:
        """Rescan when packages are installed, since any file may then define different DAGs.

        The periodic scan would notice the change too, so the watch only makes it sooner.
        """
        folders = filter(os.path.isdir, packages.FOLDERS)
        with contextlib.suppress(OSError, RuntimeError):
            # Cancelling this waits for its thread, until `rust_timeout` has passed.
            changes = watchfiles.awatch(*folders, recursive=False, step=INSTALL_QUIET_MS, rust_timeout=500)
            async with contextlib.aclosing(changes):
                async for _ in changes:
                    self._rescan.set()

    async def _scan(self, stored_files: Collection[str]) -> bool:
        try:
            files, contents = await asyncio.to_thread(self._source.scan, self._files)
        except OSError as error:
            if not self._missing:
                log.error("cannot read the DAG folder; its DAGs stay as they are", error=str(error))
            self._missing = True
            return False
        self._missing = False
        snapshot = self._snapshot
        if files != self._files or not snapshot:
            snapshot = await self._store(files, contents)
        edited = snapshot != self._snapshot
        self._files, self._snapshot, self._packages = files, snapshot, packages.stamp()

        candidates = {name for name, file in files.items() if file.may_define_dags}
        for name in (self._parses.keys() | set(stored_files)) - candidates:
            self._parses.pop(name, None)
            self._settings_used.pop(name, None)
            self._report(name, Finding(None, 0))
        for name in sorted(candidates):
            self._consider(name, folder_edited=edited, content=contents.get(files[name].digest or ""))
        return True

    async def _store(self, files: dict[str, File], contents: dict[str, bytes]) -> str:
        digests = {name: file.digest for name, file in files.items() if file.digest}
        snapshot = await store_snapshot(self._context, digests, contents)
        async with self._pool.acquire() as connection, connection.transaction():
            await code.set_snapshot(connection, snapshot)
            await leadership.check_lead(connection, self._leader)
        return snapshot

    def _consider(self, name: str, *, folder_edited: bool, content: bytes | None = None) -> None:
        last, used = self._parses.get(name), self._settings_used.get(name)
        if (seen := self._parsing.get(name)) is not None:
            # A newly edited file does not wait for the parse of its earlier content, which may never end.
            if seen[name] != self._files[name]:
                self._start(name, content)
        elif (
            last is None or self._outdated(last) or (last.failed and folder_edited) or (used and used.changed)
        ):
            self._start(name, content)
        elif last.packages != self._packages:
            self._start(name)
        elif last.again_at is not None and last.again_at <= time.monotonic():
            self._parses[name] = last._replace(again_at=None)
            self._tasks.create_task(self._reparse_periodically(name))

    def _outdated(self, last: _Parse) -> bool:
        return any(_digest(self._files, path) != digest for path, digest in last.inputs.items())

    def _start(self, name: str, content: bytes | None = None) -> None:
        """With the `content` that a scan has just read, the parse need not fetch it."""
        last, streak = self._parses.get(name), 0
        if last and last.inputs[name] == _digest(self._files, name) and name not in self._parsing:
            streak = last.streak + 1 if time.monotonic() - last.ended_at < STREAK_SECONDS else 0
        if last is None or (self._outdated(last) and streak <= FREE_STREAK):
            self._unknown.add(name)
            self._all_known.clear()
        self._parsing[name] = self._files
        self._tasks.create_task(self._parse(name, self._files, self._snapshot, streak, content))

    async def _reparse_periodically(self, name: str) -> None:
        """Run periodic reparses one at a time, so that they never delay the parse of an edited file."""
        async with self._reparse_lock:
            if name in self._parses and name not in self._parsing:
                self._parsing[name] = self._files
                await self._parse(name, self._files, self._snapshot)

    async def _parse(
        self, name: str, files: dict[str, File], snapshot: str, streak: int = 0, content: bytes | None = None
    ) -> None:
        if streak > FREE_STREAK:  # as when a file writes into its own folder
            await asyncio.sleep(min(0.1 * 2 ** min(streak - FREE_STREAK, 10), REPARSE_SECONDS))
            if self._parsing.get(name) is not files:
                return
        installed, earlier = self._packages, self._settings_used.get(name)
        used = self._settings_used[name] = _SettingsUsed()
        result, seconds = await self._parse_in_turn(name, files[name], snapshot, content, used)
        if self._parsing.get(name) is not files:
            return
        del self._parsing[name]
        self._unknown.discard(name)
        if not (name in self._files and self._files[name].may_define_dags):
            self._report(name, Finding(None, 0))
            return
        # A file that writes a variable which it also reads could trigger its own reparse endlessly.
        if earlier and earlier.written and used.written:
            used.read -= used.written
            used.changed = False
        paths = [name, *result.program.sources, *result.reads] if isinstance(result, Parsed) else [name]
        is_cacheable = isinstance(result, Parsed) and (
            result.program.cacheable or result.program.cacheable_given_secrets
        )
        interval = max(
            REPARSE_SECONDS - RESCAN_SECONDS, seconds / REPARSE_SHARE
        )  # and then until the next scan
        again_at = None if is_cacheable else time.monotonic() + interval
        failed = isinstance(result, Problem)
        inputs = {path: _digest(files, path) for path in paths}
        self._parses[name] = _Parse(inputs, installed, failed, again_at, time.monotonic(), streak)
        self._report(name, Finding(result, seconds))
        self._consider(name, folder_edited=snapshot != self._snapshot)

    async def _parse_in_turn(
        self, name: str, file: File, snapshot: str, content: bytes | None, used: _SettingsUsed
    ) -> tuple[Parsed | Problem, float]:
        settings, ask = self._context.settings, partial(self._context.runner.ask, on_call=used.note)
        async with self._slots:
            async with self._quick_slots:
                began = time.monotonic()
                asking = self._tasks.create_task(
                    parse(ask, settings, name, file, snapshot=snapshot, content=content)
                )
                wait_seconds = SLOW_SECONDS
                while not asking.done() and time.monotonic() - began < wait_seconds:
                    await asyncio.wait([asking], timeout=SLOW_SECONDS)
                    wait_seconds = SLOW_SECONDS_IN_BULK if len(self._parsing) > BULK else 0
            result = await asking
        return result, time.monotonic() - began

    def _report(self, name: str, finding: Finding) -> None:
        self._findings[name] = finding
        self._found.set()
        if not self._unknown:
            self._all_known.set()

    async def _publish(self) -> NoReturn:
        while True:
            await self._found.wait()
            if self._unknown:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._all_known.wait(), PUBLISH_SECONDS)
            self._found.clear()
            findings, self._findings = self._findings, {}
            self._publishing = findings.keys()
            again = await self._publisher.publish(findings, complete=not self._unknown)
            self._next_publish.set()
            self._publishing, self._next_publish = (), asyncio.Event()
            for name in again:
                if name in self._parses and name not in self._parsing:
                    self._start(name)


def _digest(files: dict[str, File], path: str) -> str | None:
    return files[path].digest if path in files else None
