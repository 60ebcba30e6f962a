"""DAGs: what the newest parse found, whether they are paused, and how far their schedules have come."""

from collections.abc import Collection, Sequence
from datetime import datetime

import asyncpg
import msgspec
from msgspec import Struct

from slipstream.common.errors import NotFoundError, did_you_mean
from slipstream.common.words import storable
from slipstream.core.dag.assets import keys_of
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.core.timetables.schedules import Dropped, Tick
from slipstream.protocol.events import SCHEDULER, Change, about
from slipstream.protocol.jobs import Problem, Program
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.postgres.events import log_changes

_TICKS_LOCK = "20763, hashtext(dag_id) & 1023"  # few enough for Postgres's table of locks
_SPEC = msgspec.json.Decoder(DagSpec)
_TICK = msgspec.json.Decoder(Tick)


def dag_from(row: asyncpg.Record) -> Dag:
    return Dag(
        dag_id=row["dag_id"],
        file=row["file"],
        version=row["version"],
        spec=_SPEC.decode(row["spec"]),
        dialect=Dialect(row["dialect"]),
        dialect_reason=row["dialect_reason"],
        dialect_settled=row["dialect_settled"],
        is_paused=row["is_paused"],
        pause_reason=row["pause_reason"],
        is_stale=row["is_stale"],
        last_tick=row["last_tick"] and _TICK.decode(row["last_tick"]),
        next_tick=row["next_tick"] and _TICK.decode(row["next_tick"]),
        planned_under=row["planned_under"],
        ticked_under=row["ticked_under"],
        skip_due_at=row["skip_due_at"],
        schedule_error=row["schedule_error"],
    )


async def all_dags(db: Db) -> list[Dag]:
    return [dag_from(row) for row in await db.fetch("SELECT * FROM dag")]


async def dags_named(db: Db, dag_ids: Collection[str]) -> list[Dag]:
    return [
        dag_from(row) for row in await db.fetch("SELECT * FROM dag WHERE dag_id = ANY($1)", list(dag_ids))
    ]


async def get_dag(db: Db, dag_id: str) -> Dag:
    for dag in await dags_named(db, [dag_id]):
        return dag
    raise await no_such_dag(db, dag_id)


async def no_such_dag(db: Db, dag_id: str) -> NotFoundError:
    known = await db.fetchval("SELECT ARRAY(SELECT dag_id FROM dag)")
    return NotFoundError(f"there is no DAG {dag_id!r}{did_you_mean(dag_id, known)}")


async def lock_ticks(connection: Connection, dag_id: str) -> None:
    """Keep the schedule and other backfills from making this DAG's runs. Parses and triggers go on."""
    await connection.execute(
        f"SELECT pg_advisory_xact_lock({_TICKS_LOCK}) FROM dag WHERE dag_id = $1", dag_id
    )


async def lock_free_dags(connection: Connection, dag_ids: Collection[str]) -> set[str]:
    """Lock the DAGs that no other transaction has locked, without waiting for the rest."""
    rows = await connection.fetch(
        f"""
        SELECT dag_id FROM dag WHERE dag_id = ANY($1) AND pg_try_advisory_xact_lock({_TICKS_LOCK})
        FOR NO KEY UPDATE SKIP LOCKED
        """,
        list(dag_ids),
    )
    return {row["dag_id"] for row in rows}


async def set_paused(
    connection: Connection,
    *dag_ids: str,
    paused: bool,
    actor: str,
    reason: str | None = None,
    skip_due_at: datetime | None = None,
) -> None:
    async with connection.transaction():
        changed = await connection.fetch(
            """
            UPDATE dag SET is_paused = $2, pause_reason = $3, skip_due_at = $4
            WHERE dag_id = ANY($1) AND is_paused <> $2 RETURNING dag_id
            """,
            *(dag_ids, paused, reason, skip_due_at),
        )
        state = "paused" if paused else "unpaused"
        await log_changes(connection, [Change("dag", actor, row["dag_id"], state) for row in changed])


# What parses write.


class Definition(Struct, kw_only=True):
    """One parse of one DAG."""

    spec: DagSpec
    program: Program
    fingerprint: str
    dialect: Dialect
    dialect_reason: str
    dialect_settled: bool
    starts_paused: bool
    pause_reason: str | None  # pause it, even if it is not new
    parse_seconds: float


async def save_definition(connection: Connection, definition: Definition) -> int:
    """Returns the DAG's version, which is new only if the fingerprint is."""
    spec = definition.spec
    version: int | None = await connection.fetchval(
        """
        SELECT version FROM dag JOIN dag_version ON dag_version.id = version
        WHERE dag.dag_id = $1 AND fingerprint = $2
        """,
        *(spec.dag_id, definition.fingerprint),
    )
    if version is None:
        version = await connection.fetchval(
            """
            INSERT INTO dag_version (dag_id, number, fingerprint, spec, program)
            SELECT $1, coalesce(max(number), 0) + 1, $2, $3, $4 FROM dag_version WHERE dag_id = $1
            RETURNING id
            """,
            *(spec.dag_id, definition.fingerprint, to_json(spec), to_json(definition.program)),
        )
        await connection.execute("SELECT list_tasks(id, spec) FROM dag_version WHERE id = $1", version)
    await connection.execute(
        """
        INSERT INTO dag (
            dag_id, file, version, spec, display_name, tags, owners, has_task_limits,
            dialect, dialect_reason, dialect_settled, parse_seconds, pause_reason, is_paused,
            pools, asset_keys
        )
        VALUES (
            $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14 OR $13::text IS NOT NULL, $15, $16
        )
        ON CONFLICT (dag_id) DO UPDATE SET
            file = $2, version = $3, spec = $4, display_name = $5, tags = $6, owners = $7,
            has_task_limits = $8, dialect = $9, dialect_reason = $10, dialect_settled = $11,
            parse_seconds = $12, parsed_at = now(), is_stale = false, pools = $15, asset_keys = $16,
            pause_reason = coalesce($13, dag.pause_reason), is_paused = dag.is_paused OR $13 IS NOT NULL
        """,
        *(spec.dag_id, definition.program.file, version, to_json(msgspec.structs.replace(spec, tasks=()))),
        *(spec.display_name or spec.dag_id, spec.tags, sorted({task.owner for task in spec.tasks})),
        any(task.max_active_tis_per_dag or task.max_active_tis_per_dagrun for task in spec.tasks),
        *(definition.dialect, definition.dialect_reason, definition.dialect_settled),
        *(definition.parse_seconds, definition.pause_reason, definition.starts_paused),
        sorted({task.pool for task in spec.tasks}),
        sorted(set(keys_of(spec.assets))) if spec.assets else [],
    )
    assert version is not None
    return version


async def retire_dags(db: Db, file: str, keep: Collection[str]) -> list[str]:
    """Mark the file's other DAGs stale. Their history stays."""
    rows = await db.fetch(
        """
        UPDATE dag SET is_stale = true WHERE file = $1 AND NOT is_stale AND dag_id <> ALL($2)
        RETURNING dag_id
        """,
        *(file, list(keep)),
    )
    await db.execute(
        "DELETE FROM import_error WHERE file = $1 AND dag_id IS NOT NULL AND dag_id <> ALL($2)",
        file,
        list(keep),
    )
    return [row["dag_id"] for row in rows]


async def known_files(db: Db) -> set[str]:
    rows = await db.fetch("SELECT file FROM dag WHERE NOT is_stale UNION SELECT file FROM import_error")
    return {row["file"] for row in rows}


async def import_error_of(db: Db, file: str) -> Problem | None:
    """Why the file does not load, if it does not."""
    row = await db.fetchrow(
        "SELECT cause, cause_file, cause_line FROM import_error WHERE file = $1 AND dag_id IS NULL", file
    )
    return Problem(cause=row["cause"], file=row["cause_file"], line=row["cause_line"]) if row else None


async def set_import_error(db: Db, file: str, problem: Problem | None, dag_id: str = "") -> list[Change]:
    """Record or clear a file's error or, with `dag_id`, that of one DAG's timetable."""
    this = "import_error WHERE file = $1 AND coalesce(dag_id, '') = $2"
    if problem is None:
        was_cleared = await db.fetchval(f"DELETE FROM {this} RETURNING true", file, dag_id)
        return [about("import_error", SCHEDULER, "mended", file)] if was_cleared else []
    is_new = await db.fetchval(
        f"""
        INSERT INTO import_error (file, dag_id, cause, cause_file, cause_line, traceback)
        VALUES ($1, nullif($2, ''), $3, $4, $5, $6)
        ON CONFLICT (file, coalesce(dag_id, '')) DO UPDATE
        SET cause = $3, cause_file = $4, cause_line = $5, traceback = $6, at = now()
        RETURNING NOT EXISTS (SELECT FROM {this} AND cause_file = $4 AND cause_line IS NOT DISTINCT FROM $5)
        """,
        *(file, dag_id, storable(problem.cause), storable(problem.file or file)),
        *(problem.line, storable(problem.traceback)),
    )
    return [about("import_error", SCHEDULER, "found", file)] if is_new else []


# What the scheduler writes.


async def save_cursors(db: Db, dags: Sequence[Dag], dropped: Sequence[tuple[str, Dropped]]) -> None:
    cursors = [
        {
            "dag_id": dag.dag_id,
            "last_tick": dag.last_tick,
            "next_tick": dag.next_tick,
            "next_run_after": dag.next_tick and dag.next_tick.run_after,
            "ticked_under": dag.ticked_under,
            "planned_under": dag.planned_under,
            "schedule_error": dag.schedule_error and storable(dag.schedule_error),
        }
        for dag in dags
    ]
    await db.execute(
        """
        UPDATE dag SET
            last_tick = new.last_tick, next_tick = new.next_tick, next_run_after = new.next_run_after,
            ticked_under = new.ticked_under, planned_under = new.planned_under,
            schedule_error = new.schedule_error
        FROM json_to_recordset($1) new(
            dag_id text, last_tick text, next_tick text, next_run_after timestamptz,
            ticked_under text, planned_under text, schedule_error text
        )
        WHERE dag.dag_id = new.dag_id
        """,
        to_json(cursors),
    )
    if dropped:
        await db.executemany(
            "INSERT INTO dropped_ticks (dag_id, first, last, reason) VALUES ($1, $2, $3, $4)",
            [(dag_id, ticks.first, ticks.last, ticks.reason) for dag_id, ticks in dropped],
        )


async def skipping_done(db: Db, dag_id: str, skip_due_at: datetime) -> None:
    await db.execute(
        "UPDATE dag SET skip_due_at = NULL WHERE dag_id = $1 AND skip_due_at = $2", dag_id, skip_due_at
    )
