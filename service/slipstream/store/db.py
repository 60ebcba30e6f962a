"""Connections to Postgres, and what to do when they break."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
import msgspec
import structlog
from asyncpg.pool import PoolConnectionProxy

from slipstream.core.errors import SlipstreamError
from slipstream.store.watchdog import Watchdog, Watched

if TYPE_CHECKING:
    Session: TypeAlias = asyncpg.Connection[asyncpg.Record]
    Connection: TypeAlias = Session | PoolConnectionProxy[asyncpg.Record]
    Pool: TypeAlias = asyncpg.Pool[asyncpg.Record]
    Db: TypeAlias = Connection | Pool
else:
    Session = Connection = Pool = Db = Any

T = TypeVar("T")
log = structlog.get_logger()

# Failures that pass by themselves, as opposed to a statement that is wrong.
OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.TransactionRollbackError,
    asyncpg.InvalidTransactionStateError,  # among them, a database that has turned read-only
)

_EVERYWHERE = {
    "search_path": "slipstream",
    "jit": "off",
    # So that the connections of a host that has vanished are gone in a minute, and not in two hours.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}
# The engine's statements are prepared once, often on empty tables, and always start from keys.
# These settings keep them on indexes, whatever the statistics said at the time.
_BY_KEY = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_bitmapscan": "off",
    "enable_material": "off",
    "random_page_cost": "0.1",
    "cpu_index_tuple_cost": "1",
}
CONNECT_SECONDS = 5
# Plans for foreign keys are kept too, and one made on an empty table would scan it ever after.
_FOR_REQUESTS = {"statement_timeout": "60s", "enable_seqscan": "off"}


class Database:
    """`work` serves the engine, `api` requests, and `remote` workers, so that none starves another."""

    work: Pool
    api: Pool
    remote: Pool

    def __init__(self, url: str) -> None:
        self._url = re.sub(r"^postgresql\+\w+:", "postgresql:", url)  # as SQLAlchemy writes it
        self._settings = _EVERYWHERE | {"application_name": f"slipstream {os.urandom(4).hex()}"}
        self._watchdog = Watchdog(self.session)

    async def __aenter__(self) -> "Database":
        self.work = await self._pool(4, _BY_KEY)
        self.api = await self._pool(8, _FOR_REQUESTS)
        self.remote = await self._pool(4, _BY_KEY)
        self._watching = asyncio.create_task(self._watchdog.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watching.cancel()
        self.work.terminate()
        self.api.terminate()
        self.remote.terminate()

    async def session(self, **settings: str) -> Session:
        """A connection of one's own, for LISTEN or a lock."""
        return await self._connect(
            self._url,
            timeout=CONNECT_SECONDS,
            server_settings=self._settings | _BY_KEY | settings,
            connection_class=Watched,
        )

    async def first_session(self) -> Session:
        """Like `session`, but a failure is the user's to mend."""
        try:
            return await self.session()
        except (*OUTAGES, ValueError) as error:
            # A malformed URL's error may quote the password.
            cause = "its URL is malformed" if isinstance(error, ValueError) else str(error) or "no answer"
            raise SlipstreamError(f"cannot connect to the database: {cause.splitlines()[0]}") from error

    async def _pool(self, size: int, settings: dict[str, str]) -> Pool:
        return await asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=size,
            timeout=CONNECT_SECONDS,
            server_settings=self._settings | settings,
            connection_class=Watched,
            connect=self._connect,
            reset=_leave_as_is,
        )

    async def _connect(self, *arguments: Any, **options: Any) -> Watched:
        """Whatever the reason for a refusal, the database may take connections again later."""
        try:
            session: Watched = await asyncpg.connect(*arguments, **options)
        except asyncpg.PostgresError as error:
            raise ConnectionRefusedError(error.args[0]) from error
        await session.learn_pid(CONNECT_SECONDS)
        self._watchdog.watched.add(session)
        return session


async def _leave_as_is(session: Session) -> None:
    """Pooled connections hold no session state, so they need no round trip to clear it."""
    assert isinstance(session, Watched)
    session.answer_due = None


def is_outage(error: BaseException) -> bool:
    # asyncpg reports a wrong argument as an InterfaceError that is also a ValueError.
    return isinstance(error, OUTAGES) and not isinstance(error, ValueError)


def heed_cancellation() -> None:
    """A rollback on a lost connection fails, and its error takes the place of a cancellation."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


async def patiently(what: str, operation: Callable[[], Awaitable[T]]) -> T:
    """Repeat an idempotent operation until the database is back."""
    pause = 0.05
    while True:
        try:
            return await operation()
        except OUTAGES as error:
            if not is_outage(error):
                raise
            heed_cancellation()
            if pause < 1:
                log.warning("waiting for the database", to=what, error=str(error) or repr(error))
            await asyncio.sleep(pause)
            pause = min(pause * 5, 1)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
