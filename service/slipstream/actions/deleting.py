"""Deletes a run or a DAG, with its logs. The event log keeps its entries."""

import asyncio
from collections.abc import Collection

from slipstream.actions.rerun import lock_run
from slipstream.common.errors import ConflictError
from slipstream.core.access import Action, User, authorize
from slipstream.protocol.events import Change, Detail, about
from slipstream.services import home_files
from slipstream.services.context import Context
from slipstream.store.maintenance import deletions
from slipstream.store.postgres.db import Connection, to_json
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import dags


async def delete_run(context: Context, user: User, dag_id: str, run_id: str) -> None:
    authorize(user, Action.DELETE_RUN, dag_id)
    async with context.database.api.acquire() as connection, connection.transaction():
        run = await lock_run(connection, dag_id, run_id)
        await _delete_runs(connection, [run.key])
        detail = to_json(Detail(revision=run.revision + 1))
        await log_changes(
            connection, [Change("run", user.name, dag_id, "deleted", run.key, run_id, detail=detail)]
        )
    await remove_discarded_logs(context)


async def delete_dag(context: Context, user: User, dag_id: str) -> None:
    authorize(user, Action.DELETE_DAG, dag_id)
    async with context.database.api.acquire() as connection, connection.transaction():
        runs = await deletions.lock_dag(connection, dag_id)
        dag = await dags.get_dag(connection, dag_id)
        await _delete_runs(connection, runs)
        await deletions.delete_dag(connection, dag_id)
        changes = [Change("dag", user.name, dag_id, "deleted")]
        if not dag.is_stale:
            changes.append(about("parse", user.name, "requested", dag.file))
        await log_changes(connection, changes)
    await remove_discarded_logs(context)


async def _delete_runs(connection: Connection, runs: Collection[int]) -> None:
    if busy := await deletions.busy_run(connection, runs):
        raise ConflictError(f"the run {busy} is running or being backfilled; cancel that first, or wait")
    await deletions.delete_runs(connection, runs)


async def remove_discarded_logs(context: Context) -> None:
    pool = context.database.api
    while logs := await deletions.discarded_logs(pool, home_files.FILES_AT_ONCE):
        await asyncio.to_thread(home_files.remove_logs, context.settings.home, logs)
        await deletions.forget_logs(pool, logs)
