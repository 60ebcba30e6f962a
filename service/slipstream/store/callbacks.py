"""Callbacks that are owed. Each is called at least once."""

from collections.abc import Callable, Collection

from slipstream.core.jobs import CallbackJob, Code, TryInfo
from slipstream.store.code import Versions
from slipstream.store.db import Db
from slipstream.store.runs import run_info


async def claim_callbacks(
    db: Db, versions: Versions, at_once: int, new_id: Callable[[], str]
) -> list[CallbackJob]:
    """Jobs for the oldest unclaimed callbacks, so that at most `at_once` are under way."""
    rows = await db.fetch(
        """
        WITH claimed AS (
            UPDATE callback SET job = ($1::uuid[])[place]
            FROM (
                SELECT id, row_number() OVER (ORDER BY id) AS place
                FROM callback WHERE job IS NULL ORDER BY id
                LIMIT greatest(0, cardinality($1::uuid[]) - (SELECT count(job) FROM callback))
            ) oldest
            WHERE callback.id = oldest.id RETURNING job::text, run, attempt, kind, reason
        )
        SELECT run.*, job, kind, reason, task_id, map_index, max_tries,
            attempt.try_number, attempt.started_at AS try_started_at
        FROM claimed JOIN run ON run.id = claimed.run
        LEFT JOIN attempt ON attempt.id = claimed.attempt
        LEFT JOIN task_instance ON task_instance.id = attempt.instance
        """,
        [new_id() for _ in range(at_once)],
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
        )
        for row in rows
    ]


async def release_callbacks(db: Db, keep: Collection[str]) -> None:
    """Let every claimed callback be claimed again, except those of the jobs to keep."""
    await db.execute("UPDATE callback SET job = NULL WHERE job IS NOT NULL AND job <> ALL($1)", list(keep))
