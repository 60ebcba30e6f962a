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
    awaits_rerun: bool
    never_started: bool  # as when its backfill was cancelled


async def existing_runs(db: Db, dag_id: str, first: datetime, last: datetime) -> dict[datetime, Existing]:
    """The run that stands for each tick. A manual run never does: it may cover another interval."""
    rows = await db.fetch(
        """
        SELECT logical_date, id, run_id, state, only_tasks, backfill, awaits_rerun,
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


async def release_waiting_runs(db: Db, key: int) -> None:
    """Let go of the old runs that await a rerun, and of the new ones that the schedule now counts on."""
    await db.execute(
        """
        UPDATE run SET backfill = NULL, awaits_rerun = false
        WHERE backfill = $1 AND (awaits_rerun OR (stands_for_tick AND state = 'queued'))
        """,
        key,
    )


async def unstarted_runs(db: Db, key: int, instances: int) -> list[int]:
    """Some of its queued runs that nobody has touched, with about this many task instances in all."""
    rows = await db.fetch(
        """
        WITH waiting AS NOT MATERIALIZED (
            SELECT id FROM run WHERE backfill = $1 AND state = 'queued' AND revision = 0 ORDER BY date
        )
        SELECT id FROM waiting LIMIT (
            SELECT 1 + $2 / (1 + count(*)) FROM task_instance WHERE run = (SELECT id FROM waiting LIMIT 1)
        )
        """,
        *(key, instances),
    )
    return [row["id"] for row in rows]


async def nearest_tick(db: Db, dag_id: str, date: datetime) -> datetime | None:
    """The logical date of the first run for a tick from this date on, or else of the last before it."""
    nearest: datetime | None = await db.fetchval(
        """
        WITH ticks AS NOT MATERIALIZED (
            SELECT logical_date FROM run WHERE dag_id = $1 AND run_type IN ('scheduled', 'backfill')
        )
        SELECT coalesce(
            least(
                (SELECT min(logical_date) FROM ticks WHERE logical_date >= $2),
                (SELECT min(last) FROM pruned_ticks WHERE dag_id = $1 AND last >= $2)
            ),
            (SELECT max(logical_date) FROM ticks)
        )
        """,
        *(dag_id, date),
    )
    return nearest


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
