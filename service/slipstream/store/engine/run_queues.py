"""Reads the queued runs outside backfills, and keeps the starts that count against rate limits."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import asyncpg
from msgspec import Struct

from slipstream.core.scheduling.admission import Candidate, date_blocker
from slipstream.store.postgres.db import Db

_COLUMNS = "id, date, concurrency_key, priority, greatest(date, run_after)"
_QUEUED = "state = 'queued' AND backfill IS NULL"
_NO_KEY_OR_PRIORITY = f"{_QUEUED} AND concurrency_key IS NULL AND priority = 0"
_IN_TURNS = f"{_QUEUED} AND (concurrency_key IS NOT NULL OR priority <> 0)"

HEADS = f"""
    SELECT wanted.dag_id, queued.*
    FROM unnest($1::text[], $2::boolean[], $3::integer[]) wanted(dag_id, paused, most),
    LATERAL (
        (
            SELECT {_COLUMNS} FROM run WHERE run.dag_id = wanted.dag_id AND {_NO_KEY_OR_PRIORITY}
                AND NOT paused AND date <= $4 AND run_after <= $4
            ORDER BY date, id LIMIT most
        ) UNION ALL (
            SELECT {_COLUMNS} FROM run WHERE run.dag_id = wanted.dag_id AND {_QUEUED} AND paused
                AND run_type = 'backfill' AND date <= $4 AND run_after <= $4
            ORDER BY date, id LIMIT most
        ) UNION ALL (
            SELECT {_COLUMNS} FROM run WHERE run.dag_id = wanted.dag_id AND {_QUEUED} AND date > $4
            ORDER BY date, id LIMIT 1
        ) UNION ALL (
            SELECT NULL, NULL, NULL, NULL, NULL FROM run
            WHERE run.dag_id = wanted.dag_id AND {_IN_TURNS} AND NOT paused ORDER BY id LIMIT 1
        )
    ) queued
"""
PAGE = f"SELECT {_COLUMNS} FROM run WHERE dag_id = $1 AND {_IN_TURNS} AND id > $2 ORDER BY id LIMIT $3"
AMONG = f"""
    SELECT queued.* FROM unnest($1::bigint[]) wanted(id),
        LATERAL (SELECT {_COLUMNS}, ({_IN_TURNS}) AS is_wanted FROM run WHERE run.id = wanted.id) queued
    WHERE is_wanted IS TRUE
"""
EARLIEST = f"""
    SELECT {_COLUMNS} FROM run WHERE dag_id = $1 AND {_QUEUED} AND date <= $2 AND run_after <= $2
    ORDER BY date, id LIMIT $3
"""


class Queued(NamedTuple):
    candidate: Candidate
    not_before: datetime


def _queued(row: asyncpg.Record | list[Any]) -> Queued:
    return Queued(Candidate(*row[:4]), row[4])


class Head(Struct):
    """The front of a DAG's queue."""

    due: list[Candidate] = []  # the earliest of those with no concurrency key or priority
    next_due: datetime | None = None  # of the runs that are dated in the future
    has_turns: bool = False  # some queued run has a concurrency key or a priority


async def heads(db: Db, wanted: Sequence[tuple[str, bool, int]], now: datetime) -> dict[str, Head]:
    """`wanted` has each DAG's id, whether it is paused, and how many of its due runs to read."""
    found = {dag_id: Head() for dag_id, _, _ in wanted}
    for dag_id, *row in await db.fetch(HEADS, *zip(*wanted, strict=True), now):
        head, (candidate, not_before) = found[dag_id], _queued(row)
        if not_before is None:
            head.has_turns = True
        elif date_blocker(not_before, now):
            head.next_due = not_before
        else:
            head.due.append(candidate)
    return found


async def in_turns_after(db: Db, dag_id: str, key: int, most: int) -> list[Queued]:
    """A page of the queued runs that have a concurrency key or a priority, in the order of their keys."""
    return [_queued(row) for row in await db.fetch(PAGE, dag_id, key, most)]


async def in_turns_among(db: Db, keys: Collection[int]) -> list[Queued]:
    return [_queued(row) for row in await db.fetch(AMONG, list(keys))]


async def earliest(db: Db, dag_id: str, now: datetime, most: int) -> list[Candidate]:
    """The first due runs by date, whatever their keys and priorities."""
    return [_queued(row).candidate for row in await db.fetch(EARLIEST, dag_id, now, most)]


async def count_rivals(db: Db, dag_id: str, run: Candidate, now: datetime, most: int) -> tuple[int, int]:
    """Count the due runs of this run's concurrency key that go before it, and those of other keys."""
    due = f"SELECT FROM run WHERE dag_id = $1 AND {_QUEUED} AND date <= $2 AND run_after <= $2"
    (row,) = await db.fetch(
        f"""
        SELECT (SELECT count(*) FROM (
            {due} AND concurrency_key IS NOT DISTINCT FROM $4
                AND (priority > $5 OR (priority = $5 AND (date, id) < ($6, $7))) LIMIT $3
        ) ahead), (SELECT count(*) FROM ({due} AND concurrency_key IS DISTINCT FROM $4 LIMIT $3) others)
        """,
        *(dag_id, now, most, run.concurrency_key, run.priority, run.date, run.key),
    )
    return row[0], row[1]


async def latest_starts(db: Db, dag_id: str, most: int) -> list[datetime]:
    """The oldest first."""
    rows = await db.fetch(
        "SELECT at FROM run_start WHERE dag_id = $1 ORDER BY at DESC LIMIT $2", dag_id, most
    )
    return [row["at"] for row in reversed(rows)]


async def record_starts(db: Db, dag_id: str, count: int, at: datetime, expired: datetime) -> None:
    await db.execute(
        """
        WITH forgotten AS (DELETE FROM run_start WHERE dag_id = $1 AND at <= $4)
        INSERT INTO run_start (dag_id, at) SELECT $1, $3 FROM generate_series(1, $2::integer)
        """,
        *(dag_id, count, at, expired),
    )
