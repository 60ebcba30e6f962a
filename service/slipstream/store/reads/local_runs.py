"""The queries that a local run (`slipstream run`) makes on its own temporary database."""

from slipstream.protocol.calls import StateRow
from slipstream.protocol.endings import stored_ending
from slipstream.protocol.events import SCHEDULER, Change
from slipstream.protocol.local_runs import Account, Instance
from slipstream.store.engine.runs import run_info
from slipstream.store.postgres.db import Db
from slipstream.store.postgres.events import log_changes


async def start_now(db: Db, key: int) -> None:
    """Start a run regardless of its dates. Call this before a scheduler becomes the leader."""
    (row,) = await db.fetch(
        "UPDATE run SET state = 'running', started_at = now() WHERE id = $1 RETURNING dag_id, run_id", key
    )
    await log_changes(db, [Change("run", SCHEDULER, row["dag_id"], "running", key, row["run_id"])])


async def is_busy(db: Db) -> bool:
    """A run that is queued for later does not count."""
    busy: bool = await db.fetchval(
        """
        SELECT EXISTS (
            SELECT FROM run
            WHERE state = 'running' OR (state = 'queued' AND greatest(date, run_after) <= now())
        ) OR EXISTS (SELECT FROM attempt WHERE state IS NULL) OR EXISTS (SELECT FROM callback)
        """
    )
    return busy


async def accounts(db: Db) -> list[Account]:
    """Return a summary of every run, in order of creation."""
    rows = await db.fetch(
        """
        SELECT run.*, ARRAY(
            SELECT (task_id, map_index, state, try_number, max_tries, started_at, ended_at, error)
            FROM task_instance ti WHERE ti.run = run.id ORDER BY ended_at, id
        ) AS instances
        FROM run ORDER BY id
        """
    )
    names = "task_id", "map_index", "state", "try_number", "max_tries", "start_date", "end_date"
    found = []
    for row in rows:
        of_run = {"run_id": row["run_id"], "logical_date": row["logical_date"]}
        instances = tuple(
            Instance(StateRow(**of_run, **dict(zip(names, fields, strict=True))), error)
            for *fields, error in row["instances"]
        )
        ending = stored_ending(row["state"], row["ending"])
        found.append(Account(run_info(row), row["end_reason"], instances, ending))
    return found
