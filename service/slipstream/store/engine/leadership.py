"""The leader's lock, and its heartbeats."""

from datetime import datetime, timedelta
from typing import NamedTuple

from slipstream.store.postgres.db import Connection, Database, Db, Session
from slipstream.store.postgres.watchdog import ABANDONED

_LOCK = 0x511B_0002
_HOLDER = f"""
SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid = {_LOCK} AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


async def leader_session(database: Database, idle_seconds: int) -> Session:
    """Open the session for the leader's lock.

    Postgres ends it when it is idle too long, so a frozen leader loses the lock.
    """
    limit = f"{idle_seconds}s"
    return await database.session(idle_session_timeout=limit, idle_in_transaction_session_timeout=limit)


async def try_to_lead(session: Session) -> bool:
    won: bool = await session.fetchval("SELECT pg_try_advisory_lock($1)", _LOCK)
    return won


async def terminate_stuck_leader(session: Session) -> None:
    """End the session of a leader that froze in the middle of a statement.

    It is not idle, so no timeout would end it.
    """
    await session.execute(
        "SET LOCAL ROLE NONE; "  # a default role would hide the other sessions of our login
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        f"WHERE pid = ({_HOLDER}) AND state = 'active' AND {ABANDONED}"
    )


async def check_lead(connection: Connection, leader: Session) -> None:
    """Raise unless this server still leads.

    Call it after writing through a connection other than the leader's session.
    """
    if leader.is_closed() or await connection.fetchval(_HOLDER) != leader.get_server_pid():
        raise ConnectionAbortedError("this server no longer leads")


class Beat(NamedTuple):
    at: datetime
    lag_seconds: float
    running: int


async def beat(db: Db, lag_seconds: float, running: int) -> None:
    await db.execute(
        "INSERT INTO heartbeat (lag_seconds, running) VALUES ($1, $2)",
        lag_seconds,
        running,
    )


class LastBeat(NamedTuple):
    beat: Beat
    age: timedelta  # by the database's clock


async def last_heartbeat(db: Db) -> LastBeat | None:
    row = await db.fetchrow(
        """
        SELECT at, lag_seconds, running, clock_timestamp() - at FROM heartbeat
        WHERE at < now() + interval '2 s' ORDER BY at DESC LIMIT 1
        """
    )
    return LastBeat(Beat(*row[:3]), row[3]) if row else None


async def heartbeats_between(db: Db, since: datetime, until: datetime, most: int) -> list[Beat]:
    """Return the newest heartbeats in the period, oldest first."""
    rows = await db.fetch(
        "SELECT at, lag_seconds, running FROM heartbeat WHERE at BETWEEN $1 AND $2 ORDER BY at DESC LIMIT $3",
        *(since, until, most),
    )
    return [Beat(*row) for row in reversed(rows)]


async def peaks_between(db: Db, since: datetime, until: datetime, most: int, step: timedelta) -> list[Beat]:
    """Like `heartbeats_between`, with one entry for each `step` since 1970, which has its last time and its
    highest values.
    """
    rows = await db.fetch(
        """
        SELECT max(at), max(lag_seconds), max(running) FROM heartbeat WHERE at BETWEEN $1 AND $2
        GROUP BY date_bin($4, at, 'epoch') ORDER BY 1 DESC LIMIT $3
        """,
        *(since, until, most, step),
    )
    return [Beat(*row) for row in reversed(rows)]


async def gaps_between(
    db: Db, since: datetime, until: datetime, longer_than: timedelta
) -> list[tuple[datetime, datetime]]:
    """Return the gaps between heartbeats that end in this period."""
    rows = await db.fetch(
        """
        SELECT before, at FROM (
            SELECT at, lag(at) OVER (ORDER BY at) AS before FROM heartbeat
            WHERE at BETWEEN coalesce((SELECT max(at) FROM heartbeat WHERE at < $1), $1) AND $2
        ) beats WHERE at - before > $3 ORDER BY at
        """,
        *(since, until, longer_than),
    )
    return [(row["before"], row["at"]) for row in rows]


async def delete_old_heartbeats(db: Db, older_than: timedelta) -> None:
    """Delete old heartbeats except the last of them, which marks where a long outage began.

    Heartbeats in the future date from before the clock was set back, and are deleted too.
    """
    await db.execute(
        """
        DELETE FROM heartbeat WHERE at > now() + interval '2 s'
            OR at < (SELECT max(at) FROM heartbeat WHERE at < now() - $1::interval)
        """,
        older_than,
    )
