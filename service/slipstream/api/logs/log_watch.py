"""Wakes those who follow a log: when its file grows, and when something happens to its task."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import watchfiles

from slipstream.protocol.events import Event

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


class LogWatch:
    """One watch for each day's folder, for as long as somebody follows a log in it."""

    def __init__(self) -> None:
        self._by_dag: dict[str, set[Follower]] = defaultdict(set)
        self._by_folder: dict[Path, set[Follower]] = defaultdict(set)
        self._watches: dict[Path, list[asyncio.Task[None]]] = {}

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
            followers = self._by_folder[folder]
            parts = (self._watch(folder, followers), self._look_now_and_then(followers))
            self._watches[folder] = [*map(asyncio.create_task, parts)]

    def _leave(self, follower: Follower, folder: Path) -> None:
        self._by_folder[folder].remove(follower)
        if not self._by_folder[folder]:
            del self._by_folder[folder]
            for task in self._watches.pop(folder):
                task.cancel()

    async def _watch(self, folder: Path, followers: set[Follower]) -> None:
        while True:
            with contextlib.suppress(OSError, RuntimeError):  # the system may have no watches left
                # Otherwise it would come only with the day's first line.
                await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
                _wake(followers)  # they run once the watch has begun, and find what came before
                changes = watchfiles.awatch(
                    folder,
                    watch_filter=None,
                    recursive=False,
                    debounce=GATHER_MS,
                    step=GATHER_MS // 2,
                    rust_timeout=500,  # a stop of the server waits this long
                )
                async with contextlib.aclosing(changes):
                    async for changed in changes:
                        names = {name.rpartition("/")[2] for _, name in changed}
                        _wake(each for each in followers if each.path and each.path.name in names)
            await asyncio.sleep(LOOK_SECONDS)

    async def _look_now_and_then(self, followers: set[Follower]) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            _wake(followers)


def _wake(followers: Iterable[Follower]) -> None:
    for follower in followers:
        follower.woken.set()
