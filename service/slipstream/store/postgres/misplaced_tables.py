"""Finds tables that an earlier release made outside the schema `slipstream`, and moves them there.

It asked for its search path in the start-up message. Behind a PgBouncer that was told to ignore that, it
made the schema, left it empty, and put everything in the role's default schema, usually `public`.
"""

import re
from typing import NamedTuple

from slipstream.common.errors import SlipstreamError
from slipstream.store.postgres.db import Connection
from slipstream.store.postgres.migrate import FOLDER, LOCK, known_migrations

_SCHEMAS = """
SELECT nspname, quote_ident(nspname) FROM pg_namespace
WHERE (nspname = 'public' OR to_regnamespace('slipstream') IS NOT NULL) AND nspname <> 'slipstream' AND 3 = (
    SELECT count(*) FROM pg_class WHERE relnamespace = pg_namespace.oid AND relkind = 'r'
        AND relname IN ('migration', 'event_counter', 'dropped_ticks')
)
"""
_CREATED = re.compile(r"^CREATE (TABLE|TYPE|FUNCTION|STATISTICS) (\w+)", re.MULTILINE)


class Misplaced(NamedTuple):
    schema: str
    quoted: str
    objects: set[tuple[str, str]]  # by kind and name; the schema may also hold other programs' objects


async def schemas_with_tables(connection: Connection) -> list[tuple[str, str]]:
    """Return the schemas other than `slipstream` that have Slipstream's tables, each as its name and its
    quoted name.
    """
    return [(row[0], row[1]) for row in await connection.fetch(_SCHEMAS)]


async def find(connection: Connection) -> Misplaced | None:
    """None if there are tables in the right place, since those are then the ones in use."""
    if await connection.fetchval("SELECT to_regclass('slipstream.migration') IS NOT NULL"):
        return None
    if not (schemas := await schemas_with_tables(connection)):
        return None
    (schema, quoted), *others = schemas
    if others:
        raise SlipstreamError(
            f"the schemas {schema} and {others[0][0]} both hold Slipstream's tables, which belong in the "
            "schema slipstream. Nothing was changed. Drop those that are not needed"
        )
    applied = {row[0] for row in await connection.fetch(f"SELECT name FROM {quoted}.migration")}
    scripts = [(FOLDER / f"{name}.sql").read_text("utf-8") for name in applied & {*known_migrations()}]
    return Misplaced(schema, quoted, {("TABLE", "migration"), *_CREATED.findall("\n".join(scripts))})


async def move(connection: Connection) -> str | None:
    """Move misplaced tables, inside the caller's transaction.

    Returns the schema that they were in, if any were moved.
    """
    await connection.execute("SELECT pg_advisory_xact_lock($1)", LOCK)
    if not (found := await find(connection)):
        return None
    if not await connection.fetchval("SELECT to_regnamespace('slipstream') IS NOT NULL"):
        await connection.execute("CREATE SCHEMA slipstream")
    for kind, name in sorted(found.objects):
        await connection.execute(f"ALTER {kind} {found.quoted}.{name} SET SCHEMA slipstream")
    return found.schema
