"""Deleting a run or a DAG, with its logs. The event log keeps what happened."""

import asyncio
from collections.abc import Collection, Iterable

from slipstream.core.errors import ConflictError
from slipstream.core.events import Change, Detail, about
from slipstream.core.ids import log_path
from slipstream.scheduler.context import Context
from slipstream.scheduler.rerun import lock_run
from slipstream.store import dags, deletions
from slipstream.store.db import Connection, to_json
from slipstream.store.events import log_changes


async def delete_run(context: Context, dag_id: str, run_id: str, actor: str) -> None:
    async with context.database.api.acquire() as connection, connection.transaction():
        run = await lock_run(connection, dag_id, run_id)
        logs = await _delete_runs(connection, [run.key])
        detail = to_json(Detail(revision=run.revision + 1))
        await log_changes(
            connection, [Change("run", actor, dag_id, "deleted", run.key, run_id, detail=detail)]
        )
    await asyncio.to_thread(_delete_logs, context, logs)


async def delete_dag(context: Context, dag_id: str, actor: str) -> None:
    async with context.database.api.acquire() as connection, connection.transaction():
        runs = await deletions.lock_dag(connection, dag_id)
        dag = await dags.get_dag(connection, dag_id)
        logs = await _delete_runs(connection, runs)
        await deletions.delete_dag(connection, dag_id)
        changes = [Change("dag", actor, dag_id, "deleted")]
        if not dag.is_stale:
            changes.append(about("parse", actor, "requested", dag.file))
        await log_changes(connection, changes)
    await asyncio.to_thread(_delete_logs, context, logs)


async def _delete_runs(connection: Connection, runs: Collection[int]) -> list[str]:
    if busy := await deletions.busy_run(connection, runs):
        raise ConflictError(f"the run {busy} is running or being backfilled; cancel that first, or wait")
    return await deletions.delete_runs(connection, runs)


def _delete_logs(context: Context, logs: Iterable[str]) -> None:
    for log in logs:
        (context.settings.home / "logs" / log_path(log)).unlink(missing_ok=True)
