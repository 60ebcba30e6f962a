"""Wakes those who follow a log: when its file grows, and when something happens to its task."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import watchfiles

from slipstream.core.events import Event

LOOK_SECONDS = 2  # file events are a hint: a volume that another host writes to gives none
GATHER_MS = 50


@dataclass(eq=False)
class Follower:
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    path: Path | None = None
    task_changed: bool = True
    woken: asyncio.Event = field(default_factory=asyncio.Event)

    def is_concerned(self, event: Event) -> bool:
        return (
            event.type in ("task", "attempt", "edit", "run", "dag")
            and event.run_id in (None, self.run_id)
            and event.task_id in (None, self.task_id)
            and event.map_index in (None, -1, self.map_index)
        )

    async def wait(self, seconds: float | None) -> None:
        limits = [limit for limit in (seconds, LOOK_SECONDS if self.path else None) if limit is not None]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(limits, default=None)):
                await self.woken.wait()


class LogWatch:
    """One watch for each day's folder, for as long as somebody follows a log in it."""

    def __init__(self) -> None:
        self._by_dag: dict[str, set[Follower]] = defaultdict(set)
        self._by_folder: dict[Path, set[Follower]] = defaultdict(set)
        self._watches: dict[Path, asyncio.Task[None]] = {}

    def receive(self, events: Sequence[Event]) -> None:
        for event in events if self._by_dag else ():
            for follower in self._by_dag.get(event.dag_id, ()):
                if follower.is_concerned(event):
                    follower.task_changed = True
                    follower.woken.set()

    @contextlib.contextmanager
    def waking(self, follower: Follower) -> Iterator[None]:
        self._by_dag[follower.dag_id].add(follower)
        try:
            yield
        finally:
            self._by_dag[follower.dag_id].remove(follower)
            if not self._by_dag[follower.dag_id]:
                del self._by_dag[follower.dag_id]
            if follower.path:
                self._leave(follower, follower.path.parent)

    def watch_file(self, follower: Follower, path: Path) -> None:
        follower.path, folder = path, path.parent
        self._by_folder[folder].add(follower)
        if folder not in self._watches:
            self._watches[folder] = asyncio.create_task(self._watch(folder, self._by_folder[folder]))

    def _leave(self, follower: Follower, folder: Path) -> None:
        self._by_folder[folder].remove(follower)
        if not self._by_folder[folder]:
            del self._by_folder[folder]
            self._watches.pop(folder).cancel()

    async def _watch(self, folder: Path, followers: set[Follower]) -> None:
        while True:
            # The folder comes with the day's first line, and the system may have no watches left.
            with contextlib.suppress(OSError, RuntimeError):
                changes = watchfiles.awatch(
                    folder, watch_filter=None, recursive=False, debounce=GATHER_MS, step=GATHER_MS // 2
                )
                async with contextlib.aclosing(changes):
                    async for changed in changes:
                        names = {name.rpartition("/")[2] for _, name in changed}
                        for follower in followers:
                            if follower.path and follower.path.name in names:
                                follower.woken.set()
            await asyncio.sleep(LOOK_SECONDS)
