"""Connections to Postgres, and what to do when they break."""

import asyncio
import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
import msgspec
import structlog
from asyncpg.pool import PoolConnectionProxy

from slipstream.common.errors import SlipstreamError
from slipstream.store.postgres import tls
from slipstream.store.postgres.connection_parameters import Target, targets_of
from slipstream.store.postgres.session_settings import APPLY, BY_KEY, EVERYWHERE, FOR_REQUESTS
from slipstream.store.postgres.watchdog import Watchdog, WatchedConnection

if TYPE_CHECKING:
    Session: TypeAlias = asyncpg.Connection[asyncpg.Record]
    Connection: TypeAlias = Session | PoolConnectionProxy[asyncpg.Record]
    Pool: TypeAlias = asyncpg.Pool[asyncpg.Record]
    Db: TypeAlias = Connection | Pool
else:
    Session = Connection = Pool = Db = Any

T = TypeVar("T")
log = structlog.get_logger()

# These failures are transient, unlike those that a wrong statement causes.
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

_POOLER_ROUNDS = 4


class Database:
    """The connection pools: `work` for the scheduler, `api` for requests and `remote` for workers, so that
    none starves another.
    """

    work: Pool
    api: Pool
    remote: Pool

    def __init__(self, url: str) -> None:
        self._targets = targets_of(url)
        self._settings = EVERYWHERE | {"application_name": f"slipstream {os.urandom(4).hex()}"}
        # Under a role other than the login's, the watchdog could neither see nor end our other sessions.
        self._watchdog = Watchdog(lambda: self.session(role="none"))
        self._was_refused = self._has_connected = False
        self._checking: asyncio.Task[bool] | None = None

    async def __aenter__(self) -> "Database":
        self.work = await self._pool(4, BY_KEY)
        self.api = await self._pool(8, FOR_REQUESTS)
        self.remote = await self._pool(4, BY_KEY)
        self._watching = asyncio.create_task(self._watchdog.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watching.cancel()
        self.work.terminate()
        self.api.terminate()
        self.remote.terminate()

    async def session(self, **settings: str) -> Session:
        """Open a dedicated connection outside the pools, for LISTEN or a lock."""
        return await self._connect(BY_KEY | settings)

    async def first_session(self) -> Session:
        """Like `session`, but for start-up: a failure raises an error that tells the user what to fix."""
        try:
            if not await self._keeps_sessions():
                raise SlipstreamError(
                    "the database URL leads to a pooler in transaction or statement mode, where the "
                    "scheduler's lock and LISTEN do not work. Nothing was changed. Connect directly, or "
                    "through a pooler in session mode (pool_mode = session in PgBouncer)"
                )
            return await self.session()
        except (*OUTAGES, asyncpg.PostgresError) as error:
            raise SlipstreamError(f"cannot connect to the database: {_cause(error)}") from error

    async def takes_connections(self) -> bool:
        """Open connections can go on working while new ones are refused, as after a change of password."""
        if not self._was_refused and self.api.get_size():
            return True
        if not self._checking or self._checking.done():  # one attempt serves all who ask meanwhile
            self._checking = asyncio.create_task(self._try_connecting())
        return await asyncio.shield(self._checking)

    async def _try_connecting(self) -> bool:
        try:
            if self._was_refused:
                (await self.session()).terminate()
            else:
                await self.api.execute("SELECT")
        except OUTAGES:
            return False
        return True

    async def _keeps_sessions(self) -> bool:
        """Whether each connection has a backend of its own for as long as it is open.

        A transaction pooler either gives both connections the backend that was freed last, or gives one
        connection several backends in turn. Nothing is set or prepared here, since other clients would
        inherit it.
        """
        with ExitStack() as stack:

            async def opened() -> WatchedConnection:
                connection, _ = await self._open(statement_cache_size=0)
                stack.callback(connection.terminate)
                return connection

            async def backend_of(connection: WatchedConnection) -> int:
                pid: int = await connection.fetchval("SELECT pg_backend_pid()", timeout=seconds)
                return pid

            seconds = max(target.seconds for target in self._targets)
            one = await opened()
            # A pooler reports an invented process id at login, so equal ids mean a direct connection.
            if (ones := await backend_of(one)) == one.get_server_pid():
                return True
            other = await opened()
            others = await backend_of(other)
            for connection, pid in [(one, ones), (one, ones), (other, others)] * _POOLER_ROUNDS:
                if await backend_of(connection) != pid:
                    return False
            return ones != others

    async def _pool(self, size: int, settings: dict[str, str]) -> Pool:
        return await asyncpg.create_pool(
            min_size=0, max_size=size, connect=lambda *_, **__: self._connect(settings), reset=_leave_as_is
        )

    async def _connect(self, own_settings: dict[str, str]) -> WatchedConnection:
        """Every failure is raised as an outage, since the database may accept connections again later."""
        settings = self._settings | own_settings
        try:
            session, target = await self._open()
            with ExitStack() as on_failure:
                on_failure.callback(session.terminate)
                names, values = [*settings], [*settings.values()]
                session.backend = await session.fetchval(APPLY, names, values, timeout=target.seconds)
                on_failure.pop_all()
        except (*OUTAGES, asyncpg.PostgresError) as error:
            if self._has_connected and not self._was_refused:
                log.warning("cannot open a connection to the database", because=_cause(error))
            self._was_refused = True
            if isinstance(error, OSError):
                raise
            raise ConnectionRefusedError(_cause(error)) from error
        self._was_refused, self._has_connected = False, True
        self._watchdog.watched.add(session)
        return session

    async def _open(self, **options: Any) -> tuple[WatchedConnection, Target]:
        """Try each host with the full time limit, as libpq does, so that a host that is down does not hide
        the others.
        """
        for target in self._targets:
            try:
                session = await asyncpg.connect(
                    **target.arguments(), **options, connection_class=WatchedConnection
                )
            except ssl.SSLCertVerificationError as error:
                failure: Exception = ConnectionRefusedError(tls.explain(error, target.parameters))
            except (*OUTAGES, asyncpg.PostgresError, OverflowError, UnicodeError) as error:
                failure = error if isinstance(error, OSError) else ConnectionRefusedError(_cause(error))
            else:
                return session, target
        raise failure


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0] or "no answer"


async def _leave_as_is(session: Session) -> None:
    """Pooled connections hold no session state, so they need no round trip to clear it."""
    assert isinstance(session, WatchedConnection)
    session.answer_due = None
    # A session keeps the read-only default of its role or database even after that default has been removed.
    if getattr(session.get_settings(), "default_transaction_read_only", "off") == "on":
        session.terminate()


def is_outage(error: BaseException) -> bool:
    # asyncpg reports a wrong argument as an InterfaceError that is also a ValueError.
    return isinstance(error, OUTAGES) and not isinstance(error, ValueError)


def raise_if_cancelled() -> None:
    """Raise a pending cancellation again, since a rollback that fails on a lost connection replaces it with
    its own error.
    """
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


async def retry_on_outage(what: str, operation: Callable[[], Awaitable[T]]) -> T:
    """Repeat an idempotent operation until the database is back."""
    pause = 0.05
    while True:
        try:
            return await operation()
        except OUTAGES as error:
            if not is_outage(error):
                raise
            raise_if_cancelled()
            if pause < 1:
                log.warning("waiting for the database", to=what, error=str(error) or repr(error))
            await asyncio.sleep(pause)
            pause = min(pause * 5, 1)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
