"""Copies the database to a backup and back.

A backup holds rows and the names of migrations, but no SQL. Restoring runs those migrations, loads the rows,
and runs the later ones. So it needs no client programs, and crosses releases and PostgreSQL's versions.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import asyncpg

from slipstream.common.errors import SlipstreamError
from slipstream.store.encryption.encrypted_values import Sealed, all_sealed
from slipstream.store.maintenance.backup.archive import FORMAT, PIECE_BYTES, Manifest, Reader, Writer
from slipstream.store.postgres import migrate, misplaced_tables
from slipstream.store.postgres.db import OUTAGES, Database, Session
from slipstream.store.tables import files

_ASIDE = "slipstream_unused"
# Small tables get better plans without statistics. The first migration says why.
_ANALYSED_FROM_ROWS = 10_000

# These settings make a query return all rows or fail, and allow plans that suit whole tables. The application
# name differs from a server's, because a server that is blocked by this session would otherwise end it for
# being idle.
_SETTINGS = """
SET application_name = 'slipstream-db';
SET row_security = off;
SET enable_seqscan = on; SET enable_hashjoin = on; SET enable_mergejoin = on;
SET random_page_cost = 4; SET cpu_index_tuple_cost = 0.005
"""
_TABLES = """
SELECT relname, pg_class.oid::regclass::text AS quoted, array_agg(attname ORDER BY attnum) AS columns
FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
WHERE relnamespace = to_regnamespace($1) AND relkind = 'r' AND relname <> 'migration'
    AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
GROUP BY pg_class.oid, relname ORDER BY relname
"""
# For each foreign key and trigger, this gives a statement that disables it while rows are loaded and one that
# restores it.
_GUARDS = """
SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY($1::text[]::regclass[])
UNION ALL
SELECT format('ALTER TABLE %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
    format('ALTER TABLE %s ENABLE TRIGGER %I', tgrelid::regclass, tgname)
FROM pg_trigger WHERE NOT tgisinternal AND tgrelid = ANY($1::text[]::regclass[])
"""
_IS_USED = """
SELECT pg_sequence_last_value('run_id_seq') IS NOT NULL -- though retention may have deleted every run
    OR EXISTS (SELECT FROM setting) OR EXISTS (SELECT FROM asset_event)
    OR EXISTS (SELECT FROM account OFFSET 1) OR EXISTS (SELECT FROM pool OFFSET 1)
    OR EXISTS (SELECT FROM token WHERE kind = 'api')
    OR pg_sequence_last_value(to_regclass('webhook_id_seq')) IS NOT NULL -- an earlier schema lacks it
"""


class NotEmptyError(SlipstreamError):
    def __init__(self) -> None:
        super().__init__("the database is not empty")


@asynccontextmanager
async def _session(url: str, failure: str) -> AsyncIterator[Session]:
    session = await Database(url).first_session()
    try:
        await session.execute(_SETTINGS)
        yield session
    except (*OUTAGES, asyncpg.PostgresError) as error:
        cause: BaseException = error  # a rollback on a lost connection fails too, and hides why
        while isinstance(cause, asyncpg.InterfaceError) and cause.__context__:
            cause = cause.__context__
        if isinstance(cause, asyncio.CancelledError):
            raise cause from None
        why = str(cause).partition("\n")[0] or "the connection was lost"
        hint = (
            ". If its disk is full, make room; PostgreSQL's log has the cause" if session.is_closed() else ""
        )
        raise SlipstreamError(f"{failure}: {why}{hint}") from error
    finally:
        session.terminate()


async def dump(url: str, writer: Writer) -> tuple[list[Sealed], set[str]]:
    """Write the manifest and the tables from one database snapshot.

    Returns the encrypted values in the backup, and the ids of the keys that its files are encrypted with.
    """
    async with _session(url, "no backup was written, as the database failed") as session:
        # A migration between the snapshot and the tables' locks could make a table look empty.
        await session.execute("SELECT pg_advisory_lock_shared($1)", migrate.LOCK)
        async with session.transaction(isolation="repeatable_read", readonly=True):
            if elsewhere := await misplaced_tables.find(session):
                await session.execute(f"SET LOCAL search_path = {elsewhere.quoted}")
            if not (migrations := await migrate.applied_migrations(session)):
                raise SlipstreamError("no Slipstream has used this database; check --database-url and --home")
            tables = await session.fetch(_TABLES, elsewhere.quoted if elsewhere else "slipstream")
            if elsewhere:
                tables = [table for table in tables if ("TABLE", table["relname"]) in elsewhere.objects]
            await session.execute(
                f"LOCK {', '.join(table['quoted'] for table in tables)} IN ACCESS SHARE MODE"
            )
            await session.execute("SELECT pg_advisory_unlock_shared($1)", migrate.LOCK)
            sealed = await all_sealed(session)
            sequences = await session.fetch(
                "SELECT sequencename, last_value FROM pg_sequences "
                "WHERE schemaname = current_schema() AND last_value IS NOT NULL"
            )
            manifest = Manifest(
                format=FORMAT,
                release=version("slipstream"),
                made_at=await session.fetchval("SELECT now()"),
                migrations=migrations,
                tables={table["relname"]: table["columns"] for table in tables},
                sequences={row["sequencename"]: row["last_value"] for row in sequences},
                sealed_sample=min((one.text for one in sealed), key=len, default=None),
            )
            has_keys = "key_id" in manifest.tables["code"]  # the released schema has none
            file_keys = await files.keys_in_use(session) if has_keys else set()
            writer.add_manifest(manifest)
            for number, (table, columns) in enumerate(manifest.tables.items()):
                await _dump_table(session, writer, number, table, columns)
    return sealed, file_keys


async def _dump_table(session: Session, writer: Writer, number: int, table: str, columns: list[str]) -> None:
    rows, pieces = bytearray(), itertools.count()

    async def take(more: bytes) -> None:
        rows.extend(more)
        if len(rows) >= PIECE_BYTES:
            writer.add_rows(number, next(pieces), bytes(rows))
            rows.clear()

    await session.copy_from_table(table, columns=columns, output=take)
    if rows:
        writer.add_rows(number, next(pieces), bytes(rows))


@asynccontextmanager
async def restoring(url: str, reader: Reader) -> AsyncIterator[tuple[Session, list[str]]]:
    """Load the tables, and commit if the block succeeds.

    Also yields the backup's tables that are not Slipstream's.
    """
    async with (
        _session(url, "nothing was restored, as the database failed") as session,
        session.transaction(),
    ):
        await session.execute("SELECT pg_advisory_xact_lock($1)", migrate.LOCK)  # a server that starts waits
        await _make_room(session)
        await migrate.migrate(session, only=reader.manifest.migrations)
        sizes = await _load(session, reader)
        await migrate.migrate(session)
        await _drop_unused(session)
        # What became of the live attempts is unknown. A job that a supervisor still has finishes normally,
        # and the rest count as lost: they are neither sent again as if they had never started, nor waited
        # for.
        await session.execute(
            "UPDATE attempt SET home = '', supervisor = '', executor = NULL WHERE state IS NULL"
        )
        await session.execute("DELETE FROM worker")
        for table in await session.fetch(_TABLES, "slipstream"):
            if sizes.get(table["relname"], 0) >= _ANALYSED_FROM_ROWS:
                await session.execute(f"ANALYZE {table['quoted']}")
        yield session, [table for table in reader.manifest.tables if table not in sizes]


async def _make_room(session: Session) -> None:
    """Check that the database is empty.

    Tables from a server that was started but never used are moved aside.
    """
    if await session.fetchval(
        "SELECT true FROM pg_stat_activity WHERE datname = current_database() "
        "AND application_name ~ '^slipstream( |$)'"
    ):
        raise SlipstreamError(
            "a Slipstream server is using the database. Nothing was restored. Stop it first"
        )
    await misplaced_tables.move(session)
    if await migrate.applied_migrations(session):
        if await session.fetchval(_IS_USED):
            raise NotEmptyError
        await session.execute(f"ALTER SCHEMA slipstream RENAME TO {_ASIDE}")
    elif await session.fetch(_TABLES, "slipstream"):
        raise NotEmptyError


async def _drop_unused(session: Session) -> None:
    for table in await session.fetch(_TABLES, _ASIDE):
        if not await migrate.has_table(session, table["relname"]):  # a table that is not Slipstream's
            raise NotEmptyError
    await session.execute(f"DROP SCHEMA IF EXISTS {_ASIDE} CASCADE")


async def _load(session: Session, reader: Reader) -> dict[str, int]:
    """Returns the number of rows in each table."""
    ours = {table["relname"]: table["quoted"] for table in await session.fetch(_TABLES, "slipstream")}
    if missing := ours.keys() - reader.manifest.tables.keys():
        raise SlipstreamError(f"the backup lacks the table {min(missing)}. Nothing was restored")
    guards = await session.fetch(_GUARDS, list(ours.values()))
    await session.execute(";".join(lift for lift, _ in guards))
    await session.execute(f"TRUNCATE {', '.join(ours.values())}")  # migrations put in a few rows
    sizes = {}
    for number, (table, columns) in enumerate(reader.manifest.tables.items()):
        if table in ours:
            sizes[table] = await _load_table(session, table, columns, reader.rows(number))
        else:
            deque(reader.rows(number), maxlen=0)
    await session.execute(";".join(put_back for _, put_back in guards))
    await session.execute(
        "SELECT setval(to_regclass(quote_ident(name)), last) "
        "FROM unnest($1::text[], $2::bigint[]) s(name, last)",
        *(list(reader.manifest.sequences), list(reader.manifest.sequences.values())),
    )
    return sizes


async def _load_table(session: Session, table: str, columns: list[str], pieces: Iterator[bytes]) -> int:
    copying = asyncio.create_task(
        session.copy_to_table(table, schema_name="slipstream", columns=columns, source=_one_by_one(pieces))
    )
    try:
        # If the connection is lost while its buffer is full, asyncpg waits for ever for room to write.
        while not (copying.done() or session.is_closed()):
            await asyncio.wait([copying], timeout=0.2)
        if not copying.done():
            raise ConnectionResetError
        return int(copying.result().removeprefix("COPY "))
    finally:
        copying.cancel()
        await asyncio.gather(copying, return_exceptions=True)


async def _one_by_one(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)  # This lets an error from Postgres be noticed before the table's end.
