"""The queue of callbacks that are due to be called. Each is called at least once."""

from collections.abc import Callable, Collection
from datetime import datetime

import asyncpg

from slipstream.protocol.jobs import CallbackJob, Code, TryInfo
from slipstream.store.engine.runs import run_info
from slipstream.store.postgres.db import Db
from slipstream.store.tables.code import Versions

# Callbacks do not use task slots, so that an alert waits neither for a slot nor for another DAG's slow
# callbacks.
AT_ONCE = 32
AT_ONCE_PER_DAG = 4


async def claim_callbacks(db: Db, versions: Versions, new_id: Callable[[], str]) -> list[CallbackJob]:
    """Claim the oldest pending callbacks that the limits allow, and return a job for each."""
    rows = await db.fetch(
        """
        WITH claimed AS (
            UPDATE callback SET job = ($1::uuid[])[place]
            FROM (
                SELECT id, row_number() OVER (ORDER BY id) AS place FROM (
                    SELECT callback.id, job,
                        row_number() OVER (PARTITION BY dag_id ORDER BY job IS NULL, callback.id) AS in_dag
                    FROM callback JOIN run ON run.id = callback.run
                ) owed WHERE job IS NULL AND in_dag <= $2 ORDER BY id
                LIMIT greatest(0, cardinality($1::uuid[]) - (SELECT count(job) FROM callback))
            ) oldest
            WHERE callback.id = oldest.id RETURNING job::text, run, attempt, kind, reason, due_at
        )
        SELECT run.*, job, kind, reason, due_at, task_id, map_index, max_tries,
            attempt.try_number, attempt.started_at AS try_started_at
        FROM claimed JOIN run ON run.id = claimed.run
        LEFT JOIN attempt ON attempt.id = claimed.attempt
        LEFT JOIN task_instance ON task_instance.id = attempt.instance
        """,
        [new_id() for _ in range(AT_ONCE)],
        AT_ONCE_PER_DAG,
    )
    found = await versions.get_many(db, (row["version"] for row in rows))
    return [
        CallbackJob(
            id=row["job"],
            code=Code(found[row["version"]].program, row["snapshot"]),
            run=run_info(row),
            task=row["task_id"]
            and TryInfo(
                task_id=row["task_id"],
                map_index=row["map_index"],
                try_number=row["try_number"],
                max_tries=row["max_tries"],
                start_date=row["try_started_at"],
            ),
            kind=row["kind"],
            reason=row["reason"],
            due_at=row["due_at"],
        )
        for row in rows
    ]


async def release_callbacks(db: Db, keep: Collection[str]) -> None:
    """Let every claimed callback be claimed again, except those of the jobs to keep."""
    await db.execute("UPDATE callback SET job = NULL WHERE job IS NOT NULL AND job <> ALL($1)", list(keep))


async def raise_alerts(db: Db, now: datetime) -> list[asyncpg.Record]:
    """Check the SLAs and deadlines that are due, and queue one callback for each that was missed."""
    return await db.fetch(
        """
        WITH due AS (
            DELETE FROM due_check
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM due_check WHERE due_at <= $1 LIMIT 1000))
            RETURNING *
        ), missed AS (
            SELECT due.*, dag_id, run_id, CASE WHEN kind = 'sla' THEN subject END AS task_id
            FROM due JOIN run ON run.id = due.run
            WHERE CASE kind WHEN 'deadline' THEN coalesce(run.ended_at > due_at, true) ELSE EXISTS (
                SELECT FROM task_instance ti WHERE ti.run = run.id AND task_id = subject
                    AND (state IN ('success', 'skipped', 'removed') AND ti.ended_at <= due_at) IS NOT TRUE
            ) END
        ), new_callbacks AS (
            INSERT INTO callback (run, kind, reason, due_at) SELECT run, kind, subject, due_at FROM missed
        )
        SELECT dag_id, run_id, kind, task_id FROM missed, (SELECT log_changes(ARRAY(
            SELECT (
                'alert', 'scheduler', dag_id, kind, run, run_id, task_id, NULL, NULL, '{"callback": true}'
            )::change FROM missed
        )) OFFSET 0) logged
        """,
        now,
    )
