"""Whether a file of the DAG folder may have been written by a task, going by the time when it changed."""

from slipstream.protocol.calls import WasTaskRunning
from slipstream.store.postgres.db import Db

# The kernel gives files the time of its last clock tick, which may lie a few milliseconds back.
_WAS_RUNNING = """
    attempt.executor IS NULL
    AND $3 BETWEEN attempt.started_at - interval '20 ms' AND coalesce(attempt.ended_at, 'infinity')
    AND ($3 BETWEEN attempt.suspended_at AND attempt.resumed_at - interval '20 ms') IS NOT TRUE
"""
_ATTEMPTS = "JOIN task_instance ti ON ti.run = writer.id JOIN attempt ON attempt.instance = ti.id"
_ENDED_SINCE = "writer.state IN ('success', 'failed') AND writer.ended_at >= $3"

_IN_THE_RUN_ITSELF = f"EXISTS (SELECT FROM (SELECT own.id) writer {_ATTEMPTS} WHERE {_WAS_RUNNING})"
# The same task of another run may have written the file again, just after this run's task did.
_IN_A_RUN_BESIDE_IT = f"""$3 > own.started_at AND EXISTS (
    SELECT FROM run writer {_ATTEMPTS}
    WHERE writer.dag_id = own.dag_id AND (writer.state = 'running' OR {_ENDED_SINCE}) AND {_WAS_RUNNING}
        AND ti.task_id IN (SELECT task_id FROM task_instance WHERE run = own.id AND state = 'success')
)"""
# A task may write a file and trigger a DAG. That run's snapshot can be from before the folder's next scan.
_JUST_BEFORE_IT_WAS_MADE = "own.revision = 0 AND $3 BETWEEN own.queued_at - interval '15 s' AND own.queued_at"
# A run may wait for another DAG to write the file, with a sensor or after triggering it.
_WHILE_IT_WAITED = f"""EXISTS (
    SELECT FROM (SELECT own.id) writer {_ATTEMPTS}
    WHERE $3 BETWEEN attempt.suspended_at AND attempt.resumed_at
)"""
_IN_ANY_RUN = f"""EXISTS (
    SELECT FROM (
        SELECT id FROM run WHERE state = 'running'
        UNION SELECT writer.id FROM dag JOIN run writer USING (dag_id) WHERE {_ENDED_SINCE}
    ) writer {_ATTEMPTS}
    WHERE {_WAS_RUNNING}
)"""


async def was_task_running(db: Db, call: WasTaskRunning) -> bool:
    """Only attempts on the server's host count, since a worker has a copy of the folder."""
    found = await db.fetchval(
        f"""
        SELECT {_IN_THE_RUN_ITSELF} OR {_IN_A_RUN_BESIDE_IT}
            OR ({_JUST_BEFORE_IT_WAS_MADE} OR {_WHILE_IT_WAITED}) AND {_IN_ANY_RUN}
        FROM run own WHERE dag_id = $1 AND run_id = $2
        """,
        *(call.dag_id, call.run_id, call.at),
    )
    return bool(found)
