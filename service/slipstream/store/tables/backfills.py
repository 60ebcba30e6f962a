"""Queries for backfills.

A run points to its backfill, through `run.backfill`, only until the backfill ends.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from slipstream.common.errors import NotFoundError
from slipstream.core.scheduling.admission import Candidate
from slipstream.core.timetables.schedules import Tick
from slipstream.store.engine.runs import IS_GIVEN_UP, IS_WHOLE
from slipstream.store.postgres.db import Connection, Db

Reprocess = Literal["none", "failed", "completed"]
# These are the runs that a cancel gives up. A run that has begun in the place of a scheduled run has to
# finish.
_UNSTARTED = "state = 'queued' AND revision = 0 AND NOT (stands_for_tick AND started_at IS NOT NULL)"
# These existing runs cover a schedule tick only because they await a rerun. A cancel must hand their ticks
# back to the schedule.
_OWES_TICK = f"awaits_rerun AND stands_for_tick AND NOT ({IS_WHOLE})"


class Order(Struct, kw_only=True):
    """The parameters with which a backfill was requested."""

    dag_id: str
    from_date: datetime
    to_date: datetime
    reprocess: Reprocess
    task_ids: list[str] | None
    backwards: bool
    on_latest_version: bool
    max_active_runs: int
    conf: str | None  # with None, new runs get none and existing runs keep theirs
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


async def lock_backfill(db: Db, key: int, *, read_only: bool = False) -> Backfill:
    row = await db.fetchrow(
        f"SELECT * FROM backfill WHERE id = $1 {'' if read_only else 'FOR NO KEY UPDATE'}", key
    )
    if row is None:
        raise NotFoundError(f"there is no backfill {key}")
    return msgspec.convert(dict(row), Backfill)


async def active_backfills(db: Db) -> list[Backfill]:
    rows = await db.fetch("SELECT * FROM backfill WHERE completed_at IS NULL")
    return [msgspec.convert(dict(row), Backfill) for row in rows]


async def set_paused(db: Db, key: int, *, paused: bool) -> None:
    await db.execute("UPDATE backfill SET is_paused = $2, updated_at = now() WHERE id = $1", key, paused)


async def set_cancelled(db: Db, key: int, left_to_schedule: int) -> None:
    """Also detaches the existing runs that await a rerun, except those that `release_ticks` handles."""
    await db.execute(
        f"""
        WITH released AS (
            UPDATE run SET backfill = NULL, awaits_rerun = false
            WHERE backfill = $1 AND awaits_rerun AND NOT ({_OWES_TICK})
        )
        UPDATE backfill SET is_paused = false, is_cancelled = true, left_to_schedule = $2, updated_at = now()
        WHERE id = $1
        """,
        *(key, left_to_schedule),
    )


class Existing(NamedTuple):
    key: int
    run_id: str
    state: str
    only_tasks: list[str] | None
    backfill: int | None
    awaits_rerun: bool
    is_given_up: bool  # as when its backfill was cancelled
    has_conf: bool


async def existing_runs(db: Db, dag_id: str, first: datetime, last: datetime) -> dict[datetime, Existing]:
    """Return the run that covers each tick.

    A manual run never does, since it may have another data interval.
    """
    rows = await db.fetch(
        f"""
        SELECT logical_date, id, run_id, state, only_tasks, backfill, awaits_rerun,
            {IS_GIVEN_UP}, conf <> '{{}}'
        FROM run
        WHERE dag_id = $1 AND logical_date BETWEEN $2 AND $3 AND run_type IN ('backfill', 'scheduled')
        ORDER BY logical_date, run_type
        """,
        *(dag_id, first, last),
    )
    return {row[0]: Existing(*row[1:]) for row in rows}


async def mark_for_rerun(db: Db, key: int, runs: Collection[int]) -> None:
    """Mark existing runs for a rerun.

    They stay unchanged until their turn comes, so cancelling loses nothing.
    """
    await db.execute("UPDATE run SET backfill = $1, awaits_rerun = true WHERE id = ANY($2)", key, list(runs))


async def rerun_begun(db: Db, runs: Sequence[int], cleared: Sequence[int], conf: str | None) -> None:
    """Record that these reruns have begun.

    A run in which nothing was cleared keeps the conf that its tasks ran with.
    """
    await db.execute(
        """
        UPDATE run SET awaits_rerun = false, conf = coalesce(CASE WHEN id = ANY($2) THEN $3 END, conf)
        WHERE id = ANY($1)
        """,
        *(runs, cleared, conf),
    )


class Unfinished(NamedTuple):
    """What a cancel would do to the runs that a backfill has not finished."""

    will_not_start: int
    left_to_schedule: int  # these do not start either, but the schedule runs their dates
    going_on: int


async def count_unfinished(db: Db, key: int, first: datetime | None, last: datetime | None) -> Unfinished:
    """`first` and `last` bound the logical dates that the schedule has yet to run, if there are any."""
    row = await db.fetchrow(
        f"""
        SELECT count(*) FILTER (WHERE stops AND NOT scheduled), count(*) FILTER (WHERE stops AND scheduled),
            count(*) FILTER (WHERE NOT stops)
        FROM run, LATERAL (
            SELECT awaits_rerun OR ({_UNSTARTED}) AS stops, (
                (stands_for_tick AND NOT awaits_rerun) OR ({_OWES_TICK}) OR (
                    run_type = 'backfill'
                    AND logical_date BETWEEN $2 AND coalesce($3::timestamptz, 'infinity')
                    AND NOT (awaits_rerun AND {IS_WHOLE})
                )
            ) IS TRUE AS scheduled
        ) fate
        WHERE backfill = $1 AND (awaits_rerun OR state IN ('queued', 'running'))
        """,
        *(key, first, last),
    )
    assert row
    return Unfinished(*row)


async def ticks_covered_by(db: Db, runs: Collection[int]) -> dict[int, tuple[Tick, str | None]]:
    """The tick and the note of each of these runs that the schedule has counted as its own."""
    rows = await db.fetch(
        """
        SELECT id, note, interval_start, interval_end, run_after FROM run
        WHERE id = ANY($1) AND stands_for_tick
        """,
        list(runs),
    )
    return {key: (Tick(*times), note) for key, note, *times in rows}


async def release_ticks(db: Db, key: int, instances: int) -> list[Tick]:
    """Detach a batch of existing runs that covered ticks, and return the ticks that now lack a run."""
    rows = await db.fetch(
        f"""
        UPDATE run SET backfill = NULL, awaits_rerun = false, stands_for_tick = ({IS_WHOLE})
        WHERE id IN ({_some_runs("awaits_rerun")})
        RETURNING interval_start, interval_end, run_after
        """,
        *(key, instances),
    )
    return sorted((Tick(*row) for row in rows), key=lambda tick: tick.start)


async def unstarted_runs(db: Db, key: int, instances: int) -> list[int]:
    """Return a batch of the backfill's queued runs that nobody has edited."""
    return [row["id"] for row in await db.fetch(_some_runs(_UNSTARTED), key, instances)]


def _some_runs(condition: str) -> str:
    """A query for the first such runs of backfill $1, with about $2 task instances in all."""
    return f"""
        WITH waiting AS NOT MATERIALIZED (
            SELECT id FROM run WHERE backfill = $1 AND {condition} ORDER BY date
        )
        SELECT id FROM waiting LIMIT (
            SELECT 1 + $2 / (1 + count(*)) FROM task_instance WHERE run = (SELECT id FROM waiting LIMIT 1)
        )
    """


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
    """Mark a backfill as complete and return True, unless one of its runs is unfinished."""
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
