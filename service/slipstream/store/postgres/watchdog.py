"""Finds connections that have died in silence, as behind a firewall that drops them, and cuts them.

A time limit cannot tell such a connection from a slow statement. So when an answer is late, Postgres is
asked on a new connection whether it is still working on it.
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

LOOK_SECONDS = 1
ANSWER_SECONDS = 2
REFUSED_SECONDS = 60  # how long an answer may be late while Postgres takes no further connection
SLOWEST_BYTES_A_SECOND = 250_000

# For a server's backend that has begun something, and waits in vain for that server to go on.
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
    async def watched(self: "Watched", *arguments: Any, **options: Any) -> Any:
        size = sum(len(one) for one in arguments if isinstance(one, str | bytes))
        self.answer_due = time.monotonic() + ANSWER_SECONDS + size / SLOWEST_BYTES_A_SECOND
        try:
            answer = await method(self, *arguments, **options)
        except Exception:  # after a cancellation, the answer to that is awaited
            self.answer_due = None
            raise
        self.answer_due = None
        return answer

    return cast(_Method, watched)


class Watched(_Connection):
    answer_due: float | None = None
    backend = 0
    execute = _awaited(_Connection.execute)
    executemany = _awaited(_Connection.executemany)
    fetch = _awaited(_Connection.fetch)
    fetchrow = _awaited(_Connection.fetchrow)
    fetchval = _awaited(_Connection.fetchval)

    def get_server_pid(self) -> int:
        """A proxy may have made up the one in the greeting, so `backend` is set from a statement."""
        return self.backend or super().get_server_pid()

    def is_late(self, at: float) -> bool:
        return self.answer_due is not None and self.answer_due < at


class Watchdog:
    """All of its connections must have one `application_name`, which no other server's have."""

    def __init__(self, connect: Callable[[], Awaitable[_Connection]]) -> None:
        self._connect = connect
        self.watched: WeakSet[Watched] = WeakSet()

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            began, cpu = time.monotonic(), time.process_time()
            if not self._late(began):
                continue
            try:
                await self._consult(began)
            except TimeoutError:
                if time.process_time() - cpu < ANSWER_SECONDS / 2:  # or we were too busy to hear the answer
                    self._cut(began, sparing=[])
            except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError):
                self._cut(began - REFUSED_SECONDS, sparing=[])

    def _late(self, at: float) -> list[int]:
        return [one.get_server_pid() for one in self.watched if one.is_late(at) and not one.is_closed()]

    async def _consult(self, began: float) -> None:
        session = await self._connect()
        try:
            held = [one.get_server_pid() for one in self.watched if not one.is_closed()]
            working = await session.fetchval(_STILL_WORKING, self._late(began), held, timeout=ANSWER_SECONDS)
            if cut := self._cut(began, sparing=working):  # or they would keep their locks
                await session.execute(_END_BACKENDS, cut, timeout=ANSWER_SECONDS)
        finally:
            session.terminate()

    def _cut(self, at: float, sparing: list[int]) -> list[int]:
        """What has befallen one has probably befallen the idle ones too, so they go with it."""
        if not (dead := set(self._late(at)).difference(sparing)):
            return []
        log.warning("the database does not answer, so its connections are made anew")
        doomed = {
            pid: one
            for one in self.watched
            if not one.is_closed()
            and ((pid := one.get_server_pid()) in dead or (one.answer_due is None and pid not in sparing))
        }
        for connection in doomed.values():
            connection.terminate()
        return list(doomed)
