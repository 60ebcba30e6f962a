"""Reads how much space the database and the logs take, without walking folders or counting rows."""

from collections.abc import Collection
from datetime import date
from typing import NamedTuple

from slipstream.store.postgres.db import Db

_PARTS = {
    "events": ("event",),
    "code": ("code", "dag_version", "version_task"),
    "runs": (
        *("run", "task_instance", "attempt", "xcom", "xcom_item", "question", "earlier_version"),
        "callback_result",
        *("backfill", "dropped_ticks", "pruned_ticks", "asset_event", "asset_event_key", "asset_delivery"),
    ),
}


Sizes = dict[str, int]  # bytes by part; tables count with their indexes


async def read_sizes(db: Db) -> Sizes:
    rows = await db.fetch(
        """
        SELECT relname, coalesce(pg_total_relation_size(oid), 0) FROM pg_class
        WHERE relnamespace = 'slipstream'::regnamespace AND relkind = 'r'
        """
    )
    tables = {row[0]: row[1] for row in rows}
    parts = {part: sum(map(tables.pop, names)) for part, names in _PARTS.items()}
    logs = await db.fetchval("SELECT coalesce(sum(bytes), 0)::bigint FROM log_day")
    return parts | {"other_tables": sum(tables.values()), "logs": logs}


class LogDay(NamedTuple):
    day: date
    stamp: int
    bytes: int


async def log_days(db: Db) -> dict[date, LogDay]:
    rows = await db.fetch("SELECT day, stamp, bytes FROM log_day")
    return {row["day"]: LogDay(*row) for row in rows}


async def save_log_day(db: Db, measured: LogDay) -> None:
    await db.execute(
        """
        INSERT INTO log_day VALUES ($1, $2, $3)
        ON CONFLICT (day) DO UPDATE SET stamp = $2, bytes = $3
        """,
        *measured,
    )


async def forget_log_days(db: Db, days: Collection[date]) -> None:
    await db.execute("DELETE FROM log_day WHERE day = ANY($1)", list(days))
