"""Workers, and the attempts that they claim. A worker's row is its lease."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import asyncpg

from slipstream.common.host import LOCAL_WORKER, Host
from slipstream.common.words import storable
from slipstream.core.scheduling.engine import CARRIED_CONF
from slipstream.core.slot_groups import ExecutorName
from slipstream.protocol.remote import Owned, Renew
from slipstream.store.postgres.db import Connection, Db


class Worker(NamedTuple):
    id: str
    name: str
    executor: ExecutorName
    queues: list[str]
    slots: int
    is_draining: bool
    joined_at: datetime
    seen_at: datetime


async def all_workers(db: Db) -> list[Worker]:
    rows = await db.fetch(f"SELECT {', '.join(Worker._fields)} FROM worker ORDER BY executor, name, id")
    return [Worker(*row) for row in rows]


async def renew(db: Db, worker: str, executor: ExecutorName, renewal: Renew) -> bool:
    """True if the worker is new, or has begun or ceased to drain."""
    has_changed: bool = await db.fetchval(
        """
        WITH renewed AS (
            INSERT INTO worker (id, name, executor, queues, slots, is_draining)
            VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (id) DO UPDATE
            SET name = $2, queues = $4, slots = $5, is_draining = $6, seen_at = excluded.seen_at
        )
        SELECT NOT EXISTS (SELECT FROM worker WHERE id = $1 AND is_draining = $6)
        """,
        *(worker, renewal.name, executor, renewal.queues, renewal.slots, renewal.is_draining),
    )
    return has_changed


async def lock_workers(connection: Connection, ids: Collection[str]) -> dict[str, datetime]:
    """Lock the workers' rows so that no lease can be renewed, and return when each worker was last seen."""
    rows = await connection.fetch("SELECT id, seen_at FROM worker WHERE id = ANY($1) FOR UPDATE", list(ids))
    return {row["id"]: row["seen_at"] for row in rows}


async def forget_worker(db: Db, worker: str, unless_seen_after: datetime | None = None) -> str | None:
    """Delete a worker and return its name.

    A worker with live attempts is kept, since they depend on its lease.
    """
    name: str | None = await db.fetchval(
        """
        DELETE FROM worker WHERE id = $1 AND seen_at = coalesce($2, seen_at)
            AND NOT EXISTS (SELECT FROM attempt WHERE state IS NULL AND home = $1)
        RETURNING name
        """,
        *(worker, unless_seen_after),
    )
    return name


class RemoteAttempt(NamedTuple):
    id: str
    run: int
    executor: ExecutorName
    worker: str  # empty until one claims it
    status_message: str | None
    overruled: str | None


async def remote_attempts(db: Db) -> list[RemoteAttempt]:
    """Return the remote attempts that have not ended."""
    rows = await db.fetch(
        """
        SELECT attempt.id::text, attempt.run, executor, home, attempt.error, overruled
        FROM attempt JOIN task_instance ON task_instance.id = instance
        WHERE attempt.state IS NULL AND executor IS NOT NULL
        """
    )
    return [RemoteAttempt(*row) for row in rows]


async def attempts_of(db: Db, worker: str) -> dict[str, Owned]:
    rows = await db.fetch(
        """
        SELECT attempt.id::text, supervisor, overruled FROM attempt JOIN task_instance ti ON ti.id = instance
        WHERE attempt.state IS NULL AND home = $1 AND executor IS NOT NULL
        """,
        worker,
    )
    return {key: Owned(supervisor, overruled) for key, supervisor, overruled in rows}


async def read_try_info(db: Db, attempt: str) -> asyncpg.Record | None:
    """Return an attempt's try info together with its run, or None if it has ended or is to be stopped."""
    return await db.fetchrow(
        """
        SELECT dag_id, run_id, run_type, run.state, dialect, logical_date, interval_start, interval_end,
            run_after, run.started_at, run.ended_at, snapshot, created_by, made_by_job,
            CASE WHEN octet_length(conf) <= $2 THEN conf ELSE '' END AS conf,
            attempt.version AS own_version, ti.started_at AS try_started_at,
            brief, log::text, home, supervisor
        FROM attempt JOIN run ON run.id = attempt.run JOIN task_instance ti ON ti.id = instance
        WHERE attempt.id = $1 AND brief IS NOT NULL AND overruled IS NULL
        """,
        *(attempt, CARRIED_CONF),
    )


async def claim(
    db: Db, attempt: str, home: str, supervisor: str, host: Host | None, log_start: int | None, now: datetime
) -> bool:
    """Assign an attempt to a worker.

    Only the first claim succeeds. With no `log_start`, the attempt becomes a local one.
    """
    has_won: bool = await db.fetchval(
        """
        WITH locked AS MATERIALIZED (
            SELECT instance, run, dag_id, run_id FROM attempt JOIN run ON run.id = attempt.run
            WHERE attempt.id = $1 FOR NO KEY UPDATE OF run
        ), begun AS (
            UPDATE task_instance ti
            SET state = 'running', error = NULL,
                started_at = CASE WHEN resume IS NULL THEN $5 ELSE started_at END
            FROM locked WHERE ti.id = locked.instance AND attempt = $1 AND state = 'queued'
            RETURNING locked.*, task_id, map_index, try_number, started_at
        ), claimed AS (
            UPDATE attempt SET home = $2, supervisor = $3, log_start = $4, error = NULL,
                started_at = begun.started_at, executor = CASE WHEN $4::bigint IS NOT NULL THEN executor END,
                worker = coalesce((SELECT name FROM worker WHERE worker.id = $2), $6),
                hostname = $7, unixname = $8
            FROM begun WHERE attempt.id = $1
        )
        SELECT EXISTS (SELECT FROM begun), log_changes(ARRAY(
            SELECT (
                'task', 'scheduler', dag_id, 'running', run, run_id, task_id, map_index, try_number,
                json_build_object('claimed', $1::uuid)::text
            )::change FROM begun
        ))
        """,
        *(attempt, home, supervisor, log_start, now),
        *(LOCAL_WORKER if log_start is None else None, *(host or (None, None))),
    )
    return has_won


async def log_of(db: Db, attempt: str, worker: str) -> tuple[str, int, str | None] | None:
    """Return the log's id, the offset at which this attempt's part begins, and the attempt's status message.

    Returns None unless the attempt is live and belongs to this worker.
    """
    row = await db.fetchrow(
        "SELECT log::text, log_start, error FROM attempt WHERE id = $1 AND home = $2 AND brief IS NOT NULL",
        *(attempt, worker),
    )
    return (row[0], row[1], row[2]) if row else None


async def set_status_message(db: Db, attempt: str, text: str | None) -> None:
    """Set a live attempt's status message.

    While the attempt is queued, its task instance shows the message too.
    """
    await db.execute(
        """
        WITH locked AS MATERIALIZED (
            SELECT dag_id, run_id FROM attempt JOIN run ON run.id = attempt.run
            WHERE attempt.id = $1 FOR NO KEY UPDATE OF run
        ), noted AS (
            UPDATE attempt SET error = $2 FROM locked
            WHERE id = $1 AND state IS NULL AND error IS DISTINCT FROM $2 RETURNING instance, locked.*
        ), shown AS (
            UPDATE task_instance ti SET error = $2 FROM noted WHERE ti.id = instance AND state = 'queued'
            RETURNING dag_id, run, run_id, task_id, map_index, try_number
        )
        SELECT log_changes(ARRAY(
            SELECT (
                'attempt', 'scheduler', dag_id, 'queued', run, run_id, task_id, map_index, try_number, NULL
            )::change FROM shown
        ))
        """,
        *(attempt, text and storable(text)),
    )
