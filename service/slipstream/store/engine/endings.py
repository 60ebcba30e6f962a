"""Reads the failures that a run's ending tells of, and gives an ending to runs from before there were any."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from slipstream.common.limits import LISTED_FAILURES
from slipstream.core.scheduling.failures import ending_of, has_failed_task
from slipstream.core.scheduling.run import Run
from slipstream.protocol.endings import Ending, FailedTask
from slipstream.store.engine.runs import load_runs
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.tables.code import Versions

_RUNS_AT_ONCE = 100


async def failures_of(db: Db, runs: Collection[int]) -> defaultdict[int, list[FailedTask]]:
    """Each run's task instances that failed and were not just cut short, earliest first.

    Only those that an ending could list have their error, since a map may have very many. Who marked a task
    is left out, because a page that holds a run token can read the ending.
    """
    by_run: defaultdict[int, list[FailedTask]] = defaultdict(list)
    query = """
        SELECT run, task_id, map_index,
            CASE WHEN row_number() OVER (PARTITION BY run, task_id ORDER BY ended_at, id) <= $2
                THEN coalesce(error, CASE WHEN overruled IS NOT NULL THEN 'a person marked it' END) END
        FROM task_instance WHERE run = ANY($1) AND state = 'failed' AND NOT cut_short ORDER BY ended_at, id
    """
    for run, task_id, map_index, error in await db.fetch(query, list(runs), LISTED_FAILURES) if runs else ():
        by_run[run].append(FailedTask(task_id=task_id, map_index=map_index, error=error))
    return by_run


async def endings_of(db: Db, ended: Sequence[Run]) -> list[Ending | None]:
    """This makes no query unless some task has failed."""
    failures = await failures_of(db, [run.key for run in ended if has_failed_task(run)])
    return [ending_of(run, failures[run.key]) for run in ended]


async def fill_in_endings(connection: Connection, versions: Versions) -> None:
    """Works out the endings that the migration left empty, and adds each to the event of its run's end."""
    unfilled = "SELECT ARRAY(SELECT id FROM run WHERE ending = '' ORDER BY id FOR NO KEY UPDATE)"
    async with connection.transaction():
        if not (keys := await connection.fetchval(unfilled)):
            return
        last_events = await connection.fetch("SELECT run, max(id) FROM event WHERE type = 'run' GROUP BY run")
        event_of = {row["run"]: row["max"] for row in last_events}
        for start in range(0, len(keys), _RUNS_AT_ONCE):
            runs = await load_runs(connection, versions, keys[start : start + _RUNS_AT_ONCE])
            await connection.execute(
                """
                WITH filled AS (
                    UPDATE run SET ending = new.ending
                    FROM unnest($1::bigint[], $2::bigint[], $3::text[]) new(id, event, ending)
                    WHERE run.id = new.id RETURNING event, run.ending
                )
                UPDATE event
                SET detail = coalesce(detail, '{}')::jsonb || jsonb_build_object('ending', ending::jsonb)
                FROM filled WHERE event.id = filled.event
                """,
                [run.key for run in runs],
                [event_of.get(run.key) for run in runs],
                [ending and to_json(ending) for ending in await endings_of(connection, runs)],
            )
