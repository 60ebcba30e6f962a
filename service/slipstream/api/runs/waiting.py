"""Waiting for runs to end, woken by the event feed."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from aiohttp import web

from slipstream.api.framework.http import follow_events
from slipstream.api.framework.shutdown import SHUTDOWN
from slipstream.protocol.events import Event


class RunWatch:
    def __init__(self) -> None:
        self._watchers: dict[int | None, set[asyncio.Event]] = {}

    def receive(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.type == "run":
                for changed in self._watchers.get(event.run, ()):
                    changed.set()

    def wake_all(self) -> None:
        for watchers in self._watchers.values():
            for changed in watchers:
                changed.set()

    @contextlib.contextmanager
    def on(self, run: int) -> Iterator[asyncio.Event]:
        """The event is set at each change of the run's state."""
        changed, watchers = asyncio.Event(), self._watchers.setdefault(run, set())
        watchers.add(changed)
        try:
            yield changed
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[run]


RUN_WATCH = web.AppKey("run_watch", RunWatch)


def set_up(app: web.Application) -> None:
    watch = app[RUN_WATCH] = RunWatch()
    follow_events(app, watch.receive)
    app[SHUTDOWN].on_close.append(watch.wake_all)
