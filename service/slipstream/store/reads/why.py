"""The queries that `why` makes in addition to the scheduler's own."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from slipstream.core.reasons import Reason
from slipstream.core.slot_groups import ExecutorName, SlotGroup
from slipstream.core.states import RunState
from slipstream.core.timetables.schedules import Dropped
from slipstream.protocol.calls import AskPerson
from slipstream.store.postgres.db import Connection, Db, Pool, to_json


@contextlib.asynccontextmanager
async def snapshot(pool: Pool) -> AsyncIterator[Connection]:
    """Open a read-only transaction in which all queries see the same moment and lock nothing."""
    async with (
        pool.acquire() as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        yield connection


class LeaderStatus(Struct, frozen=True, kw_only=True):
    """The leader's settings and state that affect scheduling and are in no other table.

    A standby may have other settings.
    """

    parallelism: int
    use_job_schedule: bool
    catchup_by_default: bool | None
    create_cron_data_intervals: bool | None
    launch_hold: Reason | None
    reservations: dict[str, str]  # pool -> DAG
    supervisor_is_lost: bool = False
    executors: tuple[ExecutorName, ...] = ("local",)
    troubles: dict[ExecutorName, str] = {}
    slots: list[tuple[SlotGroup, int]] = []  # on other hosts
    workers: int = 0  # Celery's


async def save_leader_status(db: Db, leader_status: LeaderStatus) -> None:
    await db.execute(
        "INSERT INTO leader (stance) VALUES ($1) ON CONFLICT (only_row) DO UPDATE SET stance = $1",
        to_json(leader_status),
    )


async def read_leader_status(db: Db) -> LeaderStatus | None:
    stored = await db.fetchval("SELECT stance FROM leader")
    return msgspec.json.decode(stored, type=LeaderStatus) if stored else None


class FileError(NamedTuple):
    file: str
    cause: str
    cause_file: str
    cause_line: int | None


async def file_errors(db: Db, file: str | None = None) -> list[FileError]:
    rows = await db.fetch(
        """
        SELECT file, cause, cause_file, cause_line FROM import_error
        WHERE dag_id IS NULL AND ($1::text IS NULL OR file = $1) ORDER BY at DESC
        """,
        file,
    )
    return [FileError(*row) for row in rows]


async def last_pause(db: Db, dag_id: str) -> tuple[str, datetime] | None:
    """Who last paused the DAG, and when."""
    row = await db.fetchrow(
        """
        SELECT actor, at FROM event WHERE type = 'dag' AND state = 'paused' AND dag_id = $1
        ORDER BY id DESC LIMIT 1
        """,
        dag_id,
    )
    return (row["actor"], row["at"]) if row else None


async def dropped_between(
    db: Db, dag_id: str, first: datetime, last: datetime, most: int = 100
) -> list[Dropped]:
    rows = await db.fetch(
        """
        SELECT first, last, reason FROM dropped_ticks WHERE dag_id = $1 AND first <= $3 AND last >= $2
        ORDER BY first LIMIT $4
        """,
        *(dag_id, first, last, most),
    )
    return [Dropped(*row) for row in rows]


class Producer(NamedTuple):
    key: str
    dag_id: str
    task_id: str


async def producers(db: Db, keys: Sequence[str]) -> list[Producer]:
    """One task of each DAG that updates an asset with one of these keys. Removed DAGs come last."""
    rows = await db.fetch(
        """
        SELECT wanted.key, dag_id, producers[1] FROM unnest($1::text[]) WITH ORDINALITY wanted(key, place)
        JOIN asset_use ON producers <> '{}' AND wanted.key IN (asset_use.key, 'name:' || name)
        JOIN dag USING (dag_id) ORDER BY is_stale, place, dag_id
        """,
        keys,
    )
    return [Producer(*row) for row in rows]


class RunFacts(NamedTuple):
    key: int
    dag_id: str
    run_id: str
    state: str
    date: datetime
    not_before: datetime
    backfill: int | None
    awaits_rerun: bool
    concurrency_key: str | None
    priority: int
    end_reason: str | None

    @property
    def is_queued(self) -> bool:
        return self.state == RunState.QUEUED or self.awaits_rerun


async def _runs(db: Db, rest: str, *values: object) -> list[RunFacts]:
    rows = await db.fetch(
        f"""
        SELECT id, dag_id, run_id, state, date, greatest(date, run_after), backfill, awaits_rerun,
            concurrency_key, priority, end_reason
        FROM run WHERE {rest}
        """,
        *values,
    )
    return [RunFacts(*row) for row in rows]


async def run_named(db: Db, dag_id: str, run_id: str) -> RunFacts | None:
    return next(iter(await _runs(db, "dag_id = $1 AND run_id = $2", dag_id, run_id)), None)


async def newest_runs(db: Db, dag_id: str, most: int) -> list[RunFacts]:
    return await _runs(db, "dag_id = $1 ORDER BY date DESC, id DESC LIMIT $2", dag_id, most)


async def runs_dated(db: Db, dag_id: str, first: datetime, last: datetime, most: int) -> list[RunFacts]:
    rest = "dag_id = $1 AND date BETWEEN $2 AND $3 ORDER BY date, id LIMIT $4"
    return await _runs(db, rest, dag_id, first, last, most)


async def first_queued(db: Db, dag_id: str) -> RunFacts | None:
    """Return the DAG's oldest queued run outside a backfill, or else the oldest of its backfills."""
    own = "dag_id = $1 AND state = 'queued' AND backfill IS NULL ORDER BY date, id LIMIT 1"
    of_backfill = """
        backfill = (SELECT min(id) FROM backfill WHERE dag_id = $1 AND completed_at IS NULL)
        AND (state = 'queued' OR awaits_rerun) ORDER BY date LIMIT 1
    """
    return next(iter(await _runs(db, own, dag_id) or await _runs(db, of_backfill, dag_id)), None)


async def active_runs(db: Db, dag_id: str) -> list[RunFacts]:
    """Return the runs that the scheduler has in memory, oldest first.

    An ended run is included until its attempts are gone.
    """
    rest = """
        dag_id = $1 AND id IN (
            SELECT id FROM run WHERE dag_id = $1 AND state = 'running'
            UNION SELECT run FROM attempt WHERE state IS NULL
        ) ORDER BY date, id
    """
    return await _runs(db, rest, dag_id)


class Holder(NamedTuple):
    """A task instance that has a live attempt, or is deferred."""

    dag_id: str
    run: int
    run_id: str
    version: int
    task_id: str
    map_index: int
    dialect: str
    is_live: bool
    is_deferred: bool
    since: datetime


async def holders(db: Db) -> list[Holder]:
    """The oldest first."""
    rows = await db.fetch(
        """
        SELECT dag_id, run.id, run_id, run.version, task_id, map_index, dialect,
            true, ti.state IS NOT DISTINCT FROM 'deferred', attempt.started_at, ti.id
        FROM attempt JOIN task_instance ti ON ti.id = instance JOIN run ON run.id = attempt.run
        WHERE attempt.state IS NULL
        UNION ALL
        SELECT dag_id, run.id, run_id, run.version, task_id, map_index, dialect,
            false, true, ti.started_at, ti.id
        FROM run JOIN task_instance ti ON ti.run = run.id
        WHERE run.state = 'running' AND ti.state = 'deferred' AND attempt IS NULL
        ORDER BY 10, 11
        """
    )
    return [Holder(*row[:-1]) for row in rows]


class InstanceFacts(NamedTuple):
    task_id: str
    map_index: int
    state: str | None
    error: str | None
    overruled: str | None
    cut_short: bool


async def instance_facts(db: Db, run: int, task_id: str, map_index: int | None) -> InstanceFacts | None:
    row = await db.fetchrow(
        """
        SELECT task_id, map_index, state, error, overruled, cut_short FROM task_instance
        WHERE run = $1 AND task_id = $2 AND ($3::integer IS NULL OR map_index = $3) LIMIT 1
        """,
        *(run, task_id, map_index),
    )
    return InstanceFacts(*row) if row else None


async def open_question(db: Db, instance: int, try_number: int) -> AskPerson | None:
    asked = await db.fetchval(
        "SELECT asked FROM question WHERE instance = $1 AND try_number = $2 AND answer IS NULL",
        *(instance, try_number),
    )
    return msgspec.json.decode(asked, type=AskPerson) if asked else None
