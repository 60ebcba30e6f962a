"""Finds and closes database connections that were dropped silently, for example by a firewall.

A time limit cannot tell such a connection from a slow statement. So when an answer is late, Postgres is asked
on a new connection whether it is still working on the statement.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, cast
from weakref import WeakSet

import asyncpg
import structlog

if TYPE_CHECKING:
    _Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection

_Method = TypeVar("_Method", bound=Callable[..., Awaitable[Any]])
log = structlog.get_logger()

CHECK_SECONDS = 1
ANSWER_SECONDS = 2
REFUSED_SECONDS = 60  # how long an answer may be late while Postgres takes no further connection
SLOWEST_BYTES_A_SECOND = 250_000

# This condition matches a backend that has begun work for a Slipstream server and has long been waiting for
# that server to continue.
ABANDONED = """
usename = session_user AND application_name LIKE 'slipstream %' AND wait_event_type = 'Client'
AND state_change < now() - interval '10 s'
"""
_STILL_WORKING = f"""
WITH blockers AS (
    SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE pid IN (SELECT unnest(pg_blocking_pids(late)) FROM unnest($1::integer[]) late)
        AND pid <> ALL($2::integer[]) AND {ABANDONED}
)
SELECT ARRAY(
    SELECT pid FROM pg_stat_activity WHERE application_name = current_setting('application_name') AND (
        wait_event_type IS DISTINCT FROM 'Client' OR state_change
            > now() - interval '1 s' * CASE wait_event WHEN 'ClientWrite' THEN 60 ELSE {ANSWER_SECONDS} END
    )
) FROM blockers
"""
_END_BACKENDS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = ANY($1) AND application_name = current_setting('application_name')
"""


def _awaited(method: _Method) -> _Method:
    async def watched(self: "WatchedConnection", *arguments: Any, **options: Any) -> Any:
        size = sum(len(one) for one in arguments if isinstance(one, str | bytes))
        self.answer_due = time.monotonic() + ANSWER_SECONDS + size / SLOWEST_BYTES_A_SECOND
        try:
            answer = await method(self, *arguments, **options)
        # After a cancellation the deadline stays, since Postgres has yet to answer the cancel request.
        except Exception:
            self.answer_due = None
            raise
        self.answer_due = None
        return answer

    return cast(_Method, watched)


class WatchedConnection(_Connection):
    answer_due: float | None = None
    backend = 0
    execute = _awaited(_Connection.execute)
    executemany = _awaited(_Connection.executemany)
    fetch = _awaited(_Connection.fetch)
    fetchrow = _awaited(_Connection.fetchrow)
    fetchval = _awaited(_Connection.fetchval)

    def get_server_pid(self) -> int:
        """A proxy may report an invented process id at login, so `backend` is set from a query."""
        return self.backend or super().get_server_pid()

    def is_late(self, at: float) -> bool:
        return self.answer_due is not None and self.answer_due < at


class Watchdog:
    """All watched connections must share one `application_name`, which no other server uses."""

    def __init__(self, connect: Callable[[], Awaitable[_Connection]]) -> None:
        self._connect = connect
        self.watched: WeakSet[WatchedConnection] = WeakSet()

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            began, cpu = time.monotonic(), time.process_time()
            if not self._late(began):
                continue
            try:
                await self._check_with_postgres(began)
            except TimeoutError:
                # Otherwise this process may just have been too busy to read the answer.
                if time.process_time() - cpu < ANSWER_SECONDS / 2:
                    self._close_dead(began, sparing=[])
            except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError):
                self._close_dead(began - REFUSED_SECONDS, sparing=[])

    def _late(self, at: float) -> list[int]:
        return [one.get_server_pid() for one in self.watched if one.is_late(at) and not one.is_closed()]

    async def _check_with_postgres(self, began: float) -> None:
        session = await self._connect()
        try:
            open_pids = [one.get_server_pid() for one in self.watched if not one.is_closed()]
            working = await session.fetchval(
                _STILL_WORKING, self._late(began), open_pids, timeout=ANSWER_SECONDS
            )
            # Their backends are ended too, or they would keep their locks.
            if closed := self._close_dead(began, sparing=working):
                await session.execute(_END_BACKENDS, closed, timeout=ANSWER_SECONDS)
        finally:
            session.terminate()

    def _close_dead(self, at: float, sparing: list[int]) -> list[int]:
        """Close the dead connections, and the idle ones too, which have probably been dropped in the same
        way.
        """
        if not (dead := set(self._late(at)).difference(sparing)):
            return []
        log.warning("the database does not answer, so its connections are made anew")
        to_close = {
            pid: one
            for one in self.watched
            if not one.is_closed()
            and ((pid := one.get_server_pid()) in dead or (one.answer_due is None and pid not in sparing))
        }
        for connection in to_close.values():
            connection.terminate()
        return list(to_close)
