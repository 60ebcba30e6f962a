"""The event log, and the feed that follows it. The log is the truth; NOTIFY only says when to look."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from slipstream.core.errors import SlipstreamError
from slipstream.core.events import Change, Event
from slipstream.store.db import Database, Db, Session, patiently

PAGE = 1000
POLL_SECONDS = 2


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
    rows = await db.fetch(
        f"""
        SELECT id, at, type, actor, dag_id, state, run, run_id, task_id, map_index, try_number, detail
        FROM event WHERE id > $1 ORDER BY id LIMIT {PAGE}
        """,
        after,
    )
    return [Event(*row) for row in rows]


class Feed:
    """Hands each event after `position` to the subscribers, once and in order."""

    def __init__(self, database: Database, position: int) -> None:
        self.position = position
        self._database = database
        self._subscribers: list[Callable[[Sequence[Event]], None]] = []
        self._hint = asyncio.Event()

    @contextlib.contextmanager
    def subscribed(self, receive: Callable[[Sequence[Event]], None]) -> Iterator[None]:
        self._subscribers.append(receive)
        try:
            yield
        finally:
            self._subscribers.remove(receive)

    async def run(self) -> NoReturn:
        while True:
            await patiently("follow events", self._follow)

    def look_again(self, *_: object) -> None:
        self._hint.set()

    async def _follow(self) -> None:
        session = await self._database.session()
        try:
            session.add_termination_listener(self.look_again)
            await session.add_listener("slipstream_events", self.look_again)
            if await last_event_id(session) < self.position:
                raise _out_of_step("the database has gone back to an earlier state")
            while True:
                self._hint.clear()
                await self._catch_up(session)
                await self._hint.wait()
        finally:
            session.terminate()

    async def _catch_up(self, session: Session) -> None:
        while True:
            events = await events_after(session, self.position)
            if events:
                if events[0].id != self.position + 1:
                    raise _out_of_step("events were deleted before this server had read them")
                self.position = events[-1].id
                for receive in self._subscribers:
                    receive(events)
            if len(events) < PAGE:
                return


def _out_of_step(cause: str) -> SlipstreamError:
    """All that a server remembers follows the feed, down to the secrets that it masks."""
    return SlipstreamError(f"{cause}. Start the server again; running tasks go on meanwhile")
