"""The assets and aliases that DAGs declare, and the listings of them and of their events."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import asyncpg
from msgspec import Meta

from slipstream.core.dag.assets import AssetUse
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.reads.list_queries import Filter, Listing, like, patterns, ranges
from slipstream.store.tables.assets import key_is

_Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]

_SAVE_USES = """
WITH given AS (
    SELECT * FROM json_to_recordset($2) given(
        key text, name text, "group" text, extra text, watchers text[],
        scheduled boolean, producers text[], consumers text[]
    )
), dropped AS (
    DELETE FROM asset_use WHERE dag_id = $1 AND key NOT IN (SELECT key FROM given) RETURNING key
), kept AS (
    UPDATE asset_use SET
        name = given.name, asset_group = "group", extra = given.extra, watchers = given.watchers,
        scheduled = given.scheduled, producers = given.producers, consumers = given.consumers,
        updated_at = now()
    FROM given WHERE dag_id = $1 AND asset_use.key = given.key
), added AS (
    INSERT INTO asset_use (dag_id, key, name, asset_group, extra, watchers, scheduled, producers, consumers)
    SELECT $1, * FROM given WHERE key NOT IN (SELECT key FROM asset_use WHERE dag_id = $1)
), new_assets AS (
    INSERT INTO asset (uri, name)
    SELECT substr(key, 5), substr(key, 5) FROM given
    WHERE key LIKE 'uri:%' AND NOT EXISTS (SELECT FROM asset WHERE uri = substr(key, 5))
    ON CONFLICT DO NOTHING
), new_aliases AS (
    INSERT INTO asset_alias (name)
    SELECT name FROM given
    WHERE key LIKE 'alias:%' AND NOT EXISTS (SELECT FROM asset_alias WHERE asset_alias.name = given.name)
    ON CONFLICT DO NOTHING
)
SELECT ARRAY(SELECT key FROM given UNION ALL SELECT key FROM dropped)
"""

# DAG files may describe an asset differently. The most complete description wins, whatever the order in which
# they were parsed.
_MERGE_DECLARATIONS = """
WITH fullest AS (
    SELECT said.* FROM unnest($1::text[]) changed(key), LATERAL (
        SELECT key, name, asset_group, extra FROM asset_use JOIN dag USING (dag_id)
        WHERE key = changed.key AND name IS NOT NULL
        ORDER BY is_stale, key = 'uri:' || name, extra = '{}', asset_group IN ('asset', 'dataset'), dag_id
        LIMIT 1
    ) said
), aliases AS (
    UPDATE asset_alias SET asset_group = fullest.asset_group FROM fullest
    WHERE key LIKE 'alias:%' AND asset_alias.name = fullest.name
)
UPDATE asset
SET name = fullest.name, asset_group = fullest.asset_group, extra = fullest.extra, updated_at = now()
FROM fullest WHERE key LIKE 'uri:%' AND uri = substr(key, 5)
    AND (asset.name, asset.asset_group, asset.extra) <> (fullest.name, fullest.asset_group, fullest.extra)
"""


async def declare(connection: Connection, dag_id: str, uses: Sequence[AssetUse]) -> None:
    """Replace a DAG's declarations of assets."""
    if keys := await connection.fetchval(_SAVE_USES, dag_id, to_json(uses)):
        await connection.execute(_MERGE_DECLARATIONS, keys)


_LIVE_USES = "asset_use JOIN dag ON dag.dag_id = asset_use.dag_id AND NOT is_stale"
# OFFSET keeps these as look-ups by key, which is all that a hash index can do.
_USES_OF_ASSET = f"""
    unnest(ARRAY['uri:' || asset.uri, 'name:' || asset.name]) spelling,
    LATERAL (SELECT asset_use.* FROM {_LIVE_USES} WHERE key = spelling OFFSET 0) used
"""
_IS_ACTIVE = """
    asset.id IN (
        WITH live AS (
            SELECT key FROM asset_use WHERE dag_id NOT IN (SELECT dag_id FROM dag WHERE is_stale)
        )
        SELECT id FROM asset, live WHERE key LIKE 'uri:%' AND uri = substr(key, 5)
        UNION ALL SELECT id FROM asset, live WHERE key LIKE 'name:%' AND name = substr(key, 6)
        UNION ALL SELECT id FROM asset JOIN asset_alias_member USING (uri), live
        WHERE key LIKE 'alias:%' AND alias = substr(key, 7)
    )
"""
_EVENTS_OF_ASSET = key_is("'uri:' || asset.uri")

ASSETS = Listing(
    columns="asset.*",
    source="asset",
    filters={
        "id": Filter(_Id, "asset.id = $"),
        **patterns(name="asset.name", uri="asset.uri"),
        "search": like("(asset.name || ' ' || asset.uri)"),
        "dag_ids": Filter(
            list[str],
            f"""
            ARRAY['uri:' || asset.uri, 'name:' || asset.name] && ARRAY(
                SELECT key FROM {_LIVE_USES} WHERE dag.dag_id = ANY(
                    SELECT string_to_table(given, ',') FROM unnest($::text[]) given
                )
            )
            """,
        ),
        "only_active": Filter(bool, f"NOT $ OR {_IS_ACTIVE}"),
    },
    orders={name: f"asset.{name}" for name in ("id", "name", "uri", "created_at", "updated_at")},
    identity="asset.id",
)

ALIASES = Listing(
    columns="*",
    source="asset_alias",
    filters={
        "id": Filter(_Id, "id = $"),
        **patterns(name="name"),
    },
    orders={"id": "id", "name": "name"},
    identity="id",
)

_SOURCE = {
    "source_dag_id": "run.dag_id",
    "source_run_id": "run.run_id",
    "source_task_id": "ti.task_id",
    "source_map_index": "coalesce(ti.map_index, -1)",
}


def _of_assets(which: Filter) -> Filter:
    events = f"LATERAL (SELECT event FROM asset_event_key WHERE {_EVENTS_OF_ASSET} OFFSET 0) events"
    ids = f"ARRAY(SELECT event FROM asset, {events} WHERE {which.sql})"
    return Filter(which.type, f"asset_event.id = ANY({ids})")


EVENTS = Listing(
    columns="asset_event.*, asset.id AS asset_id, asset.name AS asset_name, asset_group, "
    + ", ".join(f"{column} AS {name}" for name, column in _SOURCE.items()),
    source="""
        asset_event LEFT JOIN task_instance ti ON ti.id = asset_event.source LEFT JOIN run ON run.id = ti.run
    """,
    details="JOIN asset ON asset.uri = asset_event.uri",
    filters={
        "id": Filter(list[_Id], "asset_event.id = ANY($)"),
        "asset_id": _of_assets(ASSETS.filters["id"]),
        **{
            name: Filter(int if name == "source_map_index" else str, f"{column} = $")
            for name, column in _SOURCE.items()
        },
        **{name: _of_assets(search) for name, search in patterns(name="asset.name").items()},
        **ranges(datetime, timestamp="asset_event.at"),
    },
    orders={"id": "asset_event.id", "timestamp": "asset_event.at", **_SOURCE},
    identity="asset_event.id",
)


async def uses_of(db: Db, assets: Sequence[int]) -> list[asyncpg.Record]:
    """Return how the DAGs that are still defined use these assets."""
    return await db.fetch(
        f"""
        SELECT asset.id AS asset, used.* FROM asset, {_USES_OF_ASSET} WHERE asset.id = ANY($1)
        ORDER BY dag_id, key
        """,
        assets,
    )


async def aliases_of(db: Db, assets: Sequence[int]) -> list[asyncpg.Record]:
    return await db.fetch(
        """
        SELECT DISTINCT asset.id AS asset, asset_alias.*
        FROM asset JOIN asset_alias_member USING (uri) JOIN asset_alias ON asset_alias.name = alias
        WHERE asset.id = ANY($1) ORDER BY asset_alias.id
        """,
        assets,
    )


async def last_events_of(db: Db, assets: Sequence[int]) -> list[asyncpg.Record]:
    return await db.fetch(
        f"""
        SELECT asset.id AS asset, event AS id, (SELECT at FROM asset_event WHERE id = event)
        FROM asset, LATERAL (
            SELECT event FROM asset_event_key WHERE {_EVENTS_OF_ASSET} ORDER BY event DESC LIMIT 1
        ) newest
        WHERE asset.id = ANY($1)
        """,
        assets,
    )


async def runs_made_by(db: Db, events: Sequence[int]) -> list[asyncpg.Record]:
    """Return the runs that consumed these events.

    `triggering` says whether the event was the run's newest.
    """
    return await db.fetch(
        """
        WITH given AS (SELECT event, run FROM asset_delivery WHERE event = ANY($1) AND run IS NOT NULL),
        newest AS MATERIALIZED (
            SELECT run, (SELECT max(event) FROM asset_delivery WHERE run = runs.run) AS event
            FROM (SELECT DISTINCT run FROM given) runs
        )
        SELECT given.event, given.event = newest.event AS triggering, dag_id, run_id, state,
            logical_date, interval_start, interval_end, queued_at, started_at, ended_at
        FROM given JOIN newest USING (run) JOIN run ON run.id = given.run ORDER BY run.id
        """,
        events,
    )


async def events_taken_by(db: Db, run: int) -> list[int]:
    return [row[0] for row in await db.fetch("SELECT event FROM asset_delivery WHERE run = $1", run)]


_QUEUED = """
    asset_delivery.run IS NULL AND asset_event.id = event AND asset.uri = asset_event.uri
    AND ($1::text IS NULL OR asset_delivery.dag_id = $1) AND ($2::bigint IS NULL OR asset.id = $2)
    AND ($3::timestamptz IS NULL OR at < $3)
"""


async def queued(
    db: Db, dag_id: str | None, asset: int | None, before: datetime | None
) -> list[asyncpg.Record]:
    """A row for each DAG and asset with events that no run has taken."""
    return await db.fetch(
        f"""
        SELECT dag.dag_id, display_name, asset.id AS asset, min(at) AS at, count(*) AS events
        FROM asset_delivery JOIN dag USING (dag_id), asset_event, asset WHERE {_QUEUED}
        GROUP BY dag.dag_id, asset.id ORDER BY dag.dag_id, asset.id
        """,
        *(dag_id, asset, before),
    )


async def dequeue(
    db: Db, dag_id: str | None, asset: int | None, before: datetime | None
) -> list[tuple[str, str]]:
    """Returns each DAG that lost events, with the URI of their asset."""
    rows = await db.fetch(
        f"""
        WITH gone AS (
            DELETE FROM asset_delivery USING asset_event, asset WHERE {_QUEUED} RETURNING dag_id, asset.uri
        ) SELECT DISTINCT * FROM gone ORDER BY 1, 2
        """,
        *(dag_id, asset, before),
    )
    return [(row["dag_id"], row["uri"]) for row in rows]
