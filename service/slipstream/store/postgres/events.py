"""The event log, and the feed that follows it.

The log is authoritative, and NOTIFY only says when to read it.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NoReturn

from slipstream.common.errors import SlipstreamError
from slipstream.core.states import ENDED
from slipstream.protocol.events import Change, Event, decode_event
from slipstream.store.postgres.db import Database, Db, Session, retry_on_outage

CHANNEL = "slipstream_events"
PAGE = 1000
POLL_SECONDS = 2
THROTTLE_SECONDS = 0.01  # the shortest time between two reads of the leader's own events
_EVENTS = """
    SELECT id, at, type, actor, dag_id, state, run, run_id, task_id, map_index, try_number, detail FROM event
"""


async def log_changes(db: Db, changes: Sequence[Change]) -> None:
    """Call this last in a transaction: it holds up every other writer until the commit."""
    if changes:
        await db.execute("SELECT log_changes($1)", changes)


async def last_event_id(db: Db) -> int:
    last_id: int = await db.fetchval("SELECT last_id FROM event_counter")
    return last_id


async def has_event(db: Db, event_id: int) -> bool:
    return bool(await db.fetchval("SELECT true FROM event WHERE id = $1", event_id))


async def events_after(db: Db, after: int) -> list[Event]:
    rows = await db.fetch(f"{_EVENTS} WHERE id > $1 ORDER BY id LIMIT {PAGE}", after)
    return [decode_event(dict(row)) for row in rows]


async def run_ends_between(db: Db, after: int, until: int) -> list[Event]:
    rows = await db.fetch(
        f"{_EVENTS} WHERE id > $1 AND id <= $2 AND type = 'run' AND state = ANY($3) ORDER BY id",
        *(after, until, ENDED),
    )
    return [decode_event(dict(row)) for row in rows]


class Feed:
    """Hands each event after `position` to the subscribers, once and in order."""

    def __init__(self, database: Database, position: int) -> None:
        self.position = position
        # This hook loads whatever must be known before any subscriber acts on the events.
        self.prepare: Callable[[Db, Sequence[Event]], Awaitable[None]] | None = None
        self._database = database
        self._subscribers: list[Callable[[Sequence[Event]], None]] = []
        self._hint, self._has_read = asyncio.Event(), asyncio.Event()
        self._hints = self._hints_handled = 0
        self._is_throttled = self._has_unannounced = self._must_notify = False

    @contextlib.contextmanager
    def subscribed(self, receive: Callable[[Sequence[Event]], None]) -> Iterator[None]:
        self._subscribers.append(receive)
        try:
            yield
        finally:
            self._subscribers.remove(receive)

    async def run(self) -> NoReturn:
        while True:
            await retry_on_outage("follow events", self._follow)

    def request_read(self, *_: object) -> None:
        self._hints += 1
        self._hint.set()

    async def caught_up(self) -> None:
        """Wait until the subscribers have every event that other writers are known to have logged."""
        hints = self._hints
        while self._hints_handled < hints:
            await self._has_read.wait()

    def announce(self) -> None:
        """Report that the leader has logged events without a NOTIFY.

        One read and one NOTIFY cover a whole burst of calls.
        """
        self._has_unannounced = self._is_throttled
        if not self._is_throttled:
            self._is_throttled = self._must_notify = True
            self._hint.set()
            asyncio.get_running_loop().call_later(THROTTLE_SECONDS, self._end_throttle)

    def _end_throttle(self) -> None:
        self._is_throttled = False
        if self._has_unannounced:
            self.announce()

    def _notified(self, session: Any, backend: int, *_: object) -> None:
        if backend != session.get_server_pid():
            self.request_read()

    async def _follow(self) -> None:
        session = await self._database.session()
        try:
            session.add_termination_listener(self.request_read)
            await session.add_listener(CHANNEL, self._notified)
            if await last_event_id(session) < self.position:
                raise _out_of_step("the database has gone back to an earlier state")
            while True:
                self._hint.clear()
                hints = self._hints
                await self._catch_up(session)
                self._hints_handled = hints
                self._has_read.set()
                self._has_read.clear()
                if self._must_notify:
                    self._must_notify = False
                    await session.execute(f"NOTIFY {CHANNEL}")
                await self._hint.wait()
        finally:
            session.terminate()

    async def _catch_up(self, session: Session) -> None:
        while True:
            events = await events_after(session, self.position)
            if events:
                if events[0].id != self.position + 1:
                    raise _out_of_step("events were deleted before this server had read them")
                if self.prepare:
                    await self.prepare(session, events)
                self.position = events[-1].id
                for receive in self._subscribers:
                    receive(events)
            if len(events) < PAGE:
                return


def _out_of_step(cause: str) -> SlipstreamError:
    """The server must restart, since everything that it caches depends on the feed, including the secrets
    that it masks.
    """
    return SlipstreamError(f"{cause}. Start the server again; running tasks go on meanwhile")
