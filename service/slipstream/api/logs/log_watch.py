"""Wakes the clients that follow a log when its file grows or its task instance changes."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import watchfiles

from slipstream.protocol.events import Event

POLL_SECONDS = 2  # polling is needed too: a volume that another host writes to gives no file events
DEBOUNCE_MS = 50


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
    """Keeps one file watch for each day's log folder, for as long as a client follows a log in it."""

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
            parts = (self._watch(folder, followers), self._poll(followers))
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
                # The folder would otherwise be created only with the day's first log line.
                await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
                _wake(followers)  # they run once the watch has begun, and read any earlier lines
                changes = watchfiles.awatch(
                    folder,
                    watch_filter=None,
                    recursive=False,
                    debounce=DEBOUNCE_MS,
                    step=DEBOUNCE_MS // 2,
                    rust_timeout=500,  # a stop of the server waits this long
                )
                async with contextlib.aclosing(changes):
                    async for changed in changes:
                        names = {name.rpartition("/")[2] for _, name in changed}
                        _wake(each for each in followers if each.path and each.path.name in names)
            await asyncio.sleep(POLL_SECONDS)

    async def _poll(self, followers: set[Follower]) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            _wake(followers)


def _wake(followers: Iterable[Follower]) -> None:
    for follower in followers:
        follower.woken.set()
