"""Backfills. One holds its runs, through `run.backfill`, only until it ends."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from slipstream.core.admission import Candidate
from slipstream.core.errors import NotFoundError
from slipstream.store.db import Connection, Db

Reprocess = Literal["none", "failed", "completed"]


class Order(Struct, kw_only=True):
    """What was asked for."""

    dag_id: str
    from_date: datetime
    to_date: datetime
    reprocess: Reprocess
    task_ids: list[str] | None
    backwards: bool
    on_latest_version: bool
    max_active_runs: int
    conf: str | None
    created_by: str


class Backfill(Order, kw_only=True):
    id: int
    is_paused: bool
    is_cancelled: bool
    completed_at: datetime | None


async def add_backfill(db: Db, order: Order, first_date: datetime | None, total: int) -> int:
    key: int = await db.fetchval(
        """
        INSERT INTO backfill (
            dag_id, from_date, to_date, reprocess, task_ids, backwards, on_latest_version,
            max_active_runs, conf, created_by, first_date, total
        )
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) RETURNING id
        """,
        *msgspec.structs.astuple(order),
        *(first_date, total),
    )
    return key


async def lock_backfill(connection: Connection, key: int) -> Backfill:
    row = await connection.fetchrow("SELECT * FROM backfill WHERE id = $1 FOR NO KEY UPDATE", key)
    if row is None:
        raise NotFoundError(f"there is no backfill {key}")
    return msgspec.convert(dict(row), Backfill)


async def active_backfills(db: Db) -> list[Backfill]:
    rows = await db.fetch("SELECT * FROM backfill WHERE completed_at IS NULL")
    return [msgspec.convert(dict(row), Backfill) for row in rows]


async def set_flags(db: Db, key: int, *, paused: bool, cancelled: bool) -> None:
    await db.execute(
        "UPDATE backfill SET is_paused = $2, is_cancelled = $3, updated_at = now() WHERE id = $1",
        *(key, paused, cancelled),
    )


class Existing(NamedTuple):
    key: int
    run_id: str
    state: str
    only_tasks: list[str] | None
    backfill: int | None
    never_started: bool  # as when its backfill was cancelled


async def existing_runs(db: Db, dag_id: str, first: datetime, last: datetime) -> dict[datetime, Existing]:
    """The run that stands for each tick. A manual run never does: it may cover another interval."""
    rows = await db.fetch(
        """
        SELECT logical_date, id, run_id, state, only_tasks, backfill,
            state = 'failed' AND started_at IS NULL
        FROM run
        WHERE dag_id = $1 AND logical_date BETWEEN $2 AND $3 AND run_type IN ('backfill', 'scheduled')
        ORDER BY logical_date, run_type
        """,
        *(dag_id, first, last),
    )
    return {row[0]: Existing(*row[1:]) for row in rows}


async def enlist_runs(db: Db, key: int, runs: Collection[int]) -> None:
    """They stay as they are until their turn comes, so cancelling loses nothing."""
    await db.execute("UPDATE run SET backfill = $1, awaits_rerun = true WHERE id = ANY($2)", key, list(runs))


async def rerun_begun(db: Db, runs: Sequence[int], conf: str | None) -> None:
    await db.execute(
        "UPDATE run SET awaits_rerun = false, conf = coalesce($2, conf) WHERE id = ANY($1)", runs, conf
    )


async def release_waiting_runs(db: Db, key: int) -> list[int]:
    """Let go of the runs that await a rerun, and return those that are still queued."""
    await db.execute(
        "UPDATE run SET backfill = NULL, awaits_rerun = false WHERE backfill = $1 AND awaits_rerun", key
    )
    rows = await db.fetch("SELECT id FROM run WHERE backfill = $1 AND state = 'queued' AND revision = 0", key)
    return [row["id"] for row in rows]


async def next_runs(db: Db, backfill: Backfill, most: int) -> list[tuple[Candidate, bool]]:
    """The runs whose turn is next, each with whether it must be cleared first."""
    rows = await db.fetch(
        f"""
        SELECT id, date, awaits_rerun FROM run WHERE backfill = $1 AND (state = 'queued' OR awaits_rerun)
        ORDER BY date {"DESC" if backfill.backwards else "ASC"} LIMIT $2
        """,
        *(backfill.id, most),
    )
    return [(Candidate(row["id"], row["date"]), row["awaits_rerun"]) for row in rows]


async def complete(connection: Connection, key: int) -> bool:
    """End a backfill, unless one of its runs has not."""
    rows = await connection.fetch(
        "SELECT state, awaits_rerun FROM run WHERE backfill = $1 ORDER BY id FOR NO KEY UPDATE", key
    )
    if any(row["awaits_rerun"] or row["state"] in ("queued", "running") for row in rows):
        return False
    await connection.execute(
        """
        WITH released AS (UPDATE run SET backfill = NULL WHERE backfill = $1 RETURNING state, started_at)
        UPDATE backfill SET
            completed_at = now(), updated_at = now(), is_paused = false,
            succeeded = (SELECT count(*) FROM released WHERE state = 'success'),
            failed = (SELECT count(*) FROM released WHERE state = 'failed' AND started_at IS NOT NULL)
        WHERE id = $1
        """,
        key,
    )
    return True
