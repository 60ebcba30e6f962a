"""Checks whether runs can be moved to a DAG's newest code.

A DAG's stored version is only the last one that loaded, so it may be older than the file.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from slipstream.actions.params import check_values
from slipstream.common.errors import ConflictError, InvalidError
from slipstream.core.dag.dag import Dag
from slipstream.dag_processing.source import digest_of
from slipstream.services.context import Context
from slipstream.store.engine import edits
from slipstream.store.postgres.db import Db
from slipstream.store.tables import dags

WAIT_SECONDS = 5


async def load_problem(context: Context, dag_id: str) -> str | None:
    """Why the stored version differs from the DAG folder, if it does. Waits for a fresh edit to be parsed."""
    pool = context.database.api
    file = (await dags.get_dag(pool, dag_id)).file
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            if context.folder:
                await context.folder.catch_up(file)
            else:
                await _await_leader(context, dag_id)
    except TimeoutError:
        return f"{file} has changed and is still being parsed"
    if error := await dags.import_error_of(pool, file):
        place = (error.file or file) + (f", line {error.line}" if error.line else "")
        return context.secrets.mask(f"{file} does not load ({place}: {error.cause})")
    return f"{file} no longer defines {dag_id}" if (await dags.get_dag(pool, dag_id)).is_stale else None


async def _await_leader(context: Context, dag_id: str) -> None:
    """Waits until the leader has parsed the sources that are on this server's disk.

    A standby server parses nothing itself.
    """
    pool = context.database.api

    def is_edited(sources: dict[str, str]) -> bool:
        for path, digest in sources.items():
            with suppress(OSError):
                if digest_of((context.settings.dags / path).read_bytes()) != digest:
                    return True
        return False

    while not (dag := await dags.get_dag(pool, dag_id)).is_stale:
        sources = (await context.versions.get(pool, dag.version)).program.sources
        if await dags.import_error_of(pool, dag.file) or not await asyncio.to_thread(is_edited, sources):
            return
        await asyncio.sleep(0.1)


async def conf_problem(context: Context, db: Db, dag: Dag, runs: Collection[int]) -> str | None:
    """Why the conf of one of these runs does not fit the params as they are now."""
    versions = await context.versions.get_many(db, await edits.versions_of(db, runs))
    changed = [key for key, version in versions.items() if version.spec.params != dag.spec.params]
    for run_id, conf in await edits.distinct_confs(db, runs, changed):
        try:
            check_values("conf", dag.spec.params, conf)
        except InvalidError as error:
            return context.secrets.mask(f"the conf of {run_id} does not fit its params ({error})")
        await asyncio.sleep(0)
    return None


def refusal(problem: str) -> ConflictError:
    return ConflictError(
        f"the newest code cannot be used: {problem}. To run the code that each run has, "
        "set run_on_latest_version to false"
    )
