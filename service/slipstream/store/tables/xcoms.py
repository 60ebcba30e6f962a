"""XComs, as tasks push and pull them."""

from collections.abc import Collection, Mapping, Sequence

from slipstream.core.dag.spec import TaskSpec
from slipstream.protocol.calls import PullItem, PullXComs, PushXCom, XComValue
from slipstream.store.postgres.db import Db

_RETURNED = """
    FROM task_instance JOIN xcom ON instance = id AND key = 'return_value'
    WHERE run = ANY($1) AND task_id = ANY($2) AND state IS DISTINCT FROM 'removed'
"""


async def push_xcom(db: Db, attempt: str, push: PushXCom) -> bool:
    """Returns False if the attempt is no longer its task instance's current one, or is being stopped."""
    stored = await db.fetchval(
        """
        WITH owner AS (
            SELECT task_instance.id FROM attempt JOIN task_instance ON task_instance.id = instance
            WHERE attempt.id = $1 AND task_instance.attempt = $1 AND overruled IS NULL
            FOR SHARE OF task_instance
        )
        INSERT INTO xcom (instance, key, value) SELECT id, $2, $3 FROM owner
        ON CONFLICT (instance, key) DO UPDATE SET value = excluded.value, at = excluded.at
        RETURNING true
        """,
        *(attempt, push.key, push.value),
    )
    return bool(stored)


async def pull_xcoms(db: Db, pull: PullXComs, room: int | None = None) -> tuple[XComValue, ...]:
    """Once the values add up to `room` bytes, the remaining ones are returned empty."""
    # Separate statements, so that naming the tasks costs nothing for the run's other tasks.
    tasks = "task_id = ANY($3)" if pull.task_ids is not None else "$3::text[] IS NULL"
    runs = (
        "run.dag_id = this.dag_id AND run.date <= this.date"
        if pull.include_prior_dates
        else "run.id = this.id"
    )
    rows = await db.fetch(
        f"""
        SELECT task_id, map_index, xcom.key, CASE
            WHEN sum(octet_length(value)) OVER so_far - octet_length(value) >= $6::bigint THEN '' ELSE value
        END FROM (
            SELECT DISTINCT ON (task_id, map_index, key) task_id, map_index, instance, key, run.date
            FROM run this JOIN run ON {runs}
            JOIN task_instance ON task_instance.run = run.id
                AND task_instance.state IS DISTINCT FROM 'removed'
            JOIN xcom ON instance = task_instance.id
            WHERE this.dag_id = $1 AND this.run_id = $2 AND {tasks}
                AND ($4::text IS NULL OR key = $4) AND ($5::integer[] IS NULL OR map_index = ANY($5))
            ORDER BY task_id, map_index, key, run.date DESC, run.id = this.id DESC, at DESC
        ) newest JOIN xcom USING (instance, key)
        WINDOW so_far AS (ORDER BY date DESC, at DESC ROWS UNBOUNDED PRECEDING)
        ORDER BY date DESC, at DESC
        """,
        *(pull.dag_id, pull.run_id, pull.task_ids, pull.key, pull.map_indexes, room),
    )
    return tuple(XComValue(*row) for row in rows)


async def read_xcom(db: Db, instance: int, key: str) -> str | None:
    value: str | None = await db.fetchval(
        "SELECT value FROM xcom WHERE instance = $1 AND key = $2", instance, key
    )
    return value


async def lock_xcom(db: Db, instance: int, key: str) -> str | None:
    """Read an XCom, and lock it until the transaction ends."""
    value: str | None = await db.fetchval(
        "SELECT value FROM xcom WHERE instance = $1 AND key = $2 FOR UPDATE", instance, key
    )
    return value


async def read_small_xcoms(
    db: Db, keys: Sequence[tuple[int, str]], each_bytes: int, all_bytes: int
) -> dict[tuple[int, str], tuple[int, str | None]]:
    """Return each XCom's size by instance and key, with its value if that is within both limits."""
    rows = await db.fetch(
        """
        SELECT instance, key, size, CASE
            WHEN size <= $3 AND sum(size) FILTER (WHERE size <= $3) OVER (ORDER BY place) <= $4 THEN value
        END
        FROM unnest($1::bigint[], $2::text[]) WITH ORDINALITY wanted (instance, key, place)
        JOIN xcom USING (instance, key), octet_length(value) size
        """,
        *([instance for instance, _ in keys], [key for _, key in keys], each_bytes, all_bytes),
    )
    return {(instance, key): (size, value) for instance, key, size, value in rows}


async def pull_item(db: Db, attempt: str, pull: PullItem) -> str | None:
    """An element of a task's stored list, or else the return value of one of its mapped instances."""
    value: str | None = await db.fetchval(
        """
        WITH source AS NOT MATERIALIZED (
            SELECT id, map_index, length FROM task_instance
            WHERE run = (SELECT run FROM attempt WHERE id = $1) AND task_id = $2 AND state = 'success'
        ), valued AS NOT MATERIALIZED (
            SELECT * FROM source WHERE map_index >= 0 AND length IS NOT NULL
        )
        SELECT coalesce(
            (SELECT value FROM source JOIN xcom_item ON instance = id WHERE map_index = -1 AND position = $3),
            (
                SELECT value FROM xcom WHERE key = 'return_value' AND instance = CASE
                    WHEN (SELECT map_index FROM valued ORDER BY map_index DESC LIMIT 1) = $4 - 1  -- no gaps
                    THEN (SELECT id FROM valued WHERE map_index = $3)
                    ELSE (SELECT id FROM valued ORDER BY map_index OFFSET $3 LIMIT 1)
                END
            )
        )
        """,
        *(attempt, pull.task_id, pull.position, pull.length),
    )
    return value


async def read_resume(db: Db, attempt: str) -> str | None:
    resume: str | None = await db.fetchval(
        "SELECT resume FROM attempt JOIN task_instance ON task_instance.id = instance WHERE attempt.id = $1",
        attempt,
    )
    return resume


async def add_xcom(db: Db, instance: int, key: str, value: str) -> bool:
    statement = (
        "INSERT INTO xcom (instance, key, value) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING true"
    )
    return bool(await db.fetchval(statement, instance, key, value))


async def set_xcom(db: Db, instance: int, key: str, value: str) -> bool:
    statement = "UPDATE xcom SET value = $3, at = DEFAULT WHERE instance = $1 AND key = $2 RETURNING true"
    return bool(await db.fetchval(statement, instance, key, value))


async def delete_xcom(db: Db, instance: int, key: str) -> bool:
    return bool(
        await db.fetchval("DELETE FROM xcom WHERE instance = $1 AND key = $2 RETURNING true", instance, key)
    )


async def sizes_of_runs(db: Db, runs: Collection[int]) -> dict[int, int]:
    """The bytes of each run's conf and of all of its return values."""
    query = """
        SELECT id, octet_length(conf) + (
            SELECT coalesce(sum(octet_length(value)), 0)
            FROM task_instance ti JOIN xcom ON instance = ti.id AND key = 'return_value' WHERE ti.run = run.id
        )
        FROM run WHERE id = ANY($1)
    """
    return dict(map(tuple, await db.fetch(query, runs)))


async def returning_over(db: Db, runs: Collection[int], task_ids: Sequence[str], size: int) -> set[int]:
    """The runs of which `return_values` would read more than `size` bytes."""
    query = f"SELECT run {_RETURNED} GROUP BY run HAVING sum(octet_length(value)) > $3"
    return {row["run"] for row in await db.fetch(query, runs, task_ids, size)}


async def return_values(
    db: Db, runs: Collection[int], task_ids: Sequence[str], tasks: Mapping[str, TaskSpec]
) -> dict[int, dict[str, str]]:
    """By run, each task's return value as JSON, or null. A mapped task has a list, which may be empty."""
    absent = {name: "[]" if name in tasks and tasks[name].expansion else "null" for name in task_ids}
    found = {run: absent.copy() for run in runs}
    query = f"""
        SELECT run, task_id, min(map_index) >= 0, string_agg(value, ',' ORDER BY map_index)
        {_RETURNED} GROUP BY run, task_id
    """
    for run, task_id, is_mapped, joined in await db.fetch(query, runs, task_ids):
        found[run][task_id] = f"[{joined}]" if is_mapped else joined
    return found
