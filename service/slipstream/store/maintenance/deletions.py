"""Deletes runs and DAGs, in a transaction that has locked the runs."""

from collections.abc import Collection

from slipstream.store.engine.edits import lock_runs
from slipstream.store.postgres.db import Connection, Db


async def lock_dag(connection: Connection, dag_id: str) -> list[int]:
    """Lock the DAG so that it gets no new runs, then lock its runs, and return their keys."""
    await connection.execute("SELECT FROM dag WHERE dag_id = $1 FOR UPDATE", dag_id)
    rows = await connection.fetch("SELECT id FROM run WHERE dag_id = $1", dag_id)
    return [run.key for run in await lock_runs(connection, [row["id"] for row in rows])]


async def busy_run(connection: Connection, runs: Collection[int]) -> str | None:
    """Return the id of a run that is running, still has processes or belongs to an active backfill."""
    run_id: str | None = await connection.fetchval(
        """
        SELECT run_id FROM run WHERE id = ANY($1) AND (
            state = 'running' OR backfill IS NOT NULL OR id IN (SELECT run FROM attempt WHERE state IS NULL)
        ) LIMIT 1
        """,
        runs,
    )
    return run_id


async def delete_runs(connection: Connection, runs: Collection[int]) -> None:
    """Delete runs, and list their logs as discarded, so that a crash leaves no orphaned log file."""
    await connection.execute(
        """
        INSERT INTO discarded_log
        SELECT log FROM task_instance ti,
            LATERAL (SELECT log FROM attempt WHERE instance = ti.id OFFSET 0) tries
        WHERE ti.run = ANY($1)
        UNION ALL SELECT log FROM callback_result WHERE run = ANY($1)
        ON CONFLICT DO NOTHING
        """,
        runs,
    )
    # Their payloads hold the runs' conf and results. What is pending is still sent.
    await connection.execute("DELETE FROM webhook_delivery WHERE run = ANY($1) AND state <> 'pending'", runs)
    # Task instances are deleted in one statement, since a cascade would run one statement for each run.
    await connection.execute("DELETE FROM task_instance WHERE run = ANY($1)", runs)
    await connection.execute("DELETE FROM run WHERE id = ANY($1)", runs)


async def discarded_logs(db: Db, most: int) -> list[str]:
    return [
        row[0]
        for row in await db.fetch("SELECT log::text AS id FROM discarded_log ORDER BY log LIMIT $1", most)
    ]


async def forget_logs(db: Db, logs: Collection[str]) -> None:
    await db.execute(
        """
        DELETE FROM discarded_log
        WHERE log = ANY(ARRAY(SELECT log FROM discarded_log WHERE log = ANY($1) FOR UPDATE SKIP LOCKED))
        """,
        logs,
    )


async def delete_dag(connection: Connection, dag_id: str) -> None:
    for table in ("asset_delivery", "import_error", "run_start", "dag", "dag_version"):
        await connection.execute(f"DELETE FROM {table} WHERE dag_id = $1", dag_id)
