"""Wires the store, the executor and the scheduler together, for a server or a local run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import asyncpg
import structlog

from slipstream.common.errors import SlipstreamError
from slipstream.core.settings import Settings
from slipstream.dag_processing.snapshots import recover_folder
from slipstream.executors.local import LocalExecutor
from slipstream.scheduler.service import Mode, Scheduler
from slipstream.server import keys
from slipstream.server.environment import ProcessEnvironment
from slipstream.services.context import Context
from slipstream.services.secrets import Secrets
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.engine.endings import fill_in_endings
from slipstream.store.postgres import misplaced_tables
from slipstream.store.postgres.db import OUTAGES, Database, retry_on_outage
from slipstream.store.postgres.events import Feed, last_event_id
from slipstream.store.postgres.migrate import applied_migrations, migrate
from slipstream.store.tables.code import Versions

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def connected(
    settings: Settings,
    url: str,
    key: keys.Key,
    process_environment: ProcessEnvironment,
) -> AsyncIterator[Context]:
    async with Database(url) as database:
        feed, cipher, secrets = await _set_up(database, key, process_environment)
        runner = LocalExecutor(
            settings.home,
            settings.dags,
            process_environment.for_tasks(settings),
            settings.parallelism,
            process_environment.secrets,
            secrets.found_in,
        )
        context = Context(
            settings=settings,
            database=database,
            feed=feed,
            runner=runner,
            secrets=secrets,
            cipher=cipher,
        )
        await retry_on_outage("store the DAG folder", lambda: recover_folder(context))
        yield context


async def _set_up(
    database: Database, key: keys.Key, process_environment: ProcessEnvironment
) -> tuple[Feed, Cipher, Secrets]:
    session = await database.first_session()
    try:
        # The checks of the schema and of the key come before any migration. If either refuses, the release
        # that last used the database can still use it.
        async with session.transaction():
            moved_from = await misplaced_tables.move(session)
            await applied_migrations(session)
            lost = await keys.unreadable(session, key)
        if moved_from:
            log.info("moved the tables to the schema slipstream", was_in=moved_from)
        for schema, _ in await misplaced_tables.schemas_with_tables(session):
            log.warning("another schema holds Slipstream's tables too, which are not in use", schema=schema)
        await migrate(session)
        feed = Feed(database, await last_event_id(session))
        cipher, secrets = await keys.unlock(database, session, key, lost, process_environment.secrets)
        await fill_in_endings(session, Versions())
        feed.prepare = secrets.load_secrets_for_events
        return feed, cipher, secrets
    except (asyncpg.PostgresError, *OUTAGES) as error:
        cause = str(error).partition("\n")[0]
        raise SlipstreamError(f"cannot set up the database: {cause}") from error
    finally:
        session.terminate()


@contextlib.asynccontextmanager
async def scheduling(context: Context, mode: Mode) -> AsyncIterator[Scheduler]:
    scheduler = Scheduler(context, mode)
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(context.secrets.follow(context.feed))
        running = tasks.create_task(scheduler.run())
        yield scheduler
        following.cancel()
        running.cancel()
