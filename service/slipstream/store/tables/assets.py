"""Asset events. Each is delivered, in the commit that stores it, to every DAG that is scheduled on it."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from slipstream.core.dag.assets import AssetEvent, AssetFacts, AssetUpdate
from slipstream.protocol.calls import FindAssetEvents, FindAssets
from slipstream.protocol.events import SCHEDULER
from slipstream.store.postgres.db import Connection, Db, to_json

_PAST_LAST_ID = 2**63 - 1

# The rest of a WITH clause that has defined `updates(source, assets)`.
DELIVER = """
    emitted AS (
        INSERT INTO asset_event (name, uri, aliases, keys, extra, source)
        SELECT asset.*, source
        FROM updates,
            json_to_recordset(assets) asset(name text, uri text, aliases text[], keys text[], extra text)
        RETURNING id, name, uri, aliases, keys
    ), registered AS (
        INSERT INTO asset (uri, name)
        SELECT DISTINCT ON (uri) uri, name FROM emitted
        WHERE NOT EXISTS (SELECT FROM asset WHERE asset.uri = emitted.uri)
        ON CONFLICT DO NOTHING RETURNING uri
    ), joined AS (
        INSERT INTO asset_alias_member
        SELECT DISTINCT alias, uri FROM emitted, unnest(aliases) given(alias)
        WHERE NOT EXISTS (SELECT FROM asset_alias_member WHERE uri = emitted.uri AND alias = given.alias)
    ), indexed AS (
        INSERT INTO asset_event_key (key, event) SELECT DISTINCT unnest(keys), id FROM emitted
    ), delivered AS (
        INSERT INTO asset_delivery (dag_id, event)
        SELECT dag_id, id FROM emitted JOIN dag ON asset_keys <> '{}' AND asset_keys && keys AND NOT is_stale
        RETURNING dag_id
    )
"""


def _changes(actor: str) -> str:
    """Reading `registered` also makes it take its locks before the event counter's."""
    return f"""
        SELECT (
            'asset', {actor}, '', verb, NULL, NULL, NULL, NULL, NULL, json_build_object('subject', uri)::text
        )::change
        FROM (SELECT 'added', uri FROM registered UNION ALL SELECT DISTINCT 'updated', uri FROM emitted)
            news(verb, uri)
        UNION ALL
        SELECT ('asset', 'scheduler', dag_id, 'delivered', NULL, NULL, NULL, NULL, NULL, NULL)::change
        FROM delivered GROUP BY dag_id
    """


DELIVERIES_AS_CHANGES = _changes("'scheduler'")


def key_is(key: str) -> str:
    """The condition on `asset_event_key` that its index answers.

    CASE keeps the planner from taking the two tests for independent, and so expecting almost no rows.
    """
    return f"hashtextextended(key, 0) = hashtextextended({key}, 0) AND CASE WHEN key = {key} THEN true END"


def as_rows(updates: Iterable[AssetUpdate]) -> list[dict[str, object]]:
    return [
        {"name": each.name, "uri": each.uri, "aliases": each.aliases, "keys": each.keys, "extra": each.extra}
        for each in updates
    ]


async def add_event(db: Db, update: AssetUpdate, actor: str = SCHEDULER) -> int:
    """An event that no task made. Returns its id."""
    event: int = await db.fetchval(
        f"""
        WITH updates AS (SELECT NULL::bigint AS source, $1::json AS assets), {DELIVER}
        SELECT (SELECT id FROM emitted), log_changes(ARRAY({_changes("$2::text")}))
        """,
        *(to_json(as_rows([update])), actor),
    )
    return event


class Pending(NamedTuple):
    events: list[int]
    keys: set[str]
    newest_at: datetime
    start: datetime | None  # of the producers' intervals
    end: datetime | None


async def pending_events(db: Db, dag_id: str) -> Pending | None:
    (row,) = await db.fetch(
        """
        SELECT array_agg(DISTINCT event), array_agg(DISTINCT key), max(at),
            min(interval_start), max(interval_end)
        FROM asset_delivery JOIN asset_event ON asset_event.id = event
        LEFT JOIN task_instance ON task_instance.id = source LEFT JOIN run ON run.id = task_instance.run,
        unnest(keys) key
        WHERE asset_delivery.dag_id = $1 AND asset_delivery.run IS NULL
        """,
        dag_id,
    )
    return Pending(row[0], set(row[1]), *row[2:]) if row[0] else None


async def lock_queued_events(connection: Connection, dag_id: str, events: list[int]) -> bool:
    """Lock these queued events. Returns False if somebody has removed one of them from the DAG's queue."""
    held = await connection.fetch(
        "SELECT FROM asset_delivery WHERE dag_id = $1 AND event = ANY($2) FOR UPDATE", dag_id, events
    )
    return len(held) == len(events)


async def assign_events_to_run(db: Db, dag_id: str, events: list[int], run: int) -> None:
    await db.execute(
        "UPDATE asset_delivery SET run = $3 WHERE dag_id = $1 AND event = ANY($2)", dag_id, events, run
    )


async def find_assets(db: Db, find: FindAssets) -> tuple[AssetFacts, ...]:
    """Assets that a file still defines come last, since a name may have belonged to another URI before."""
    rows = await db.fetch(
        """
        SELECT name, uri, asset_group, extra FROM (
            SELECT * FROM asset WHERE uri = ANY($1)
            UNION ALL SELECT * FROM asset WHERE cardinality($2::text[]) > 0 AND name = ANY($2)
        ) asset
        ORDER BY EXISTS (
            SELECT FROM asset_use JOIN dag USING (dag_id)
            WHERE key = 'uri:' || asset.uri AND asset_use.name = asset.name AND NOT is_stale OFFSET 0
        ), updated_at
        """,
        *(find.uris, find.names),
    )
    return tuple(AssetFacts(*row) for row in rows)


async def find_events(db: Db, find: FindAssetEvents) -> tuple[AssetEvent, ...]:
    wanted = f"SELECT event FROM asset_event_key WHERE {key_is('$2')} AND event < $3"
    values: list[object] = [find.key, find.before_id or _PAST_LAST_ID]
    if find.run_id is not None:
        wanted = "SELECT event FROM run JOIN asset_delivery ON run = id WHERE run.dag_id = $2 AND run_id = $3"
        values = [find.dag_id, find.run_id]
    rows = await db.fetch(
        f"""
        SELECT asset_event.*, dag_id, run_id, task_id, map_index
        FROM ({wanted} ORDER BY event DESC LIMIT $1) wanted JOIN asset_event ON asset_event.id = event
        LEFT JOIN task_instance ON task_instance.id = source LEFT JOIN run ON run.id = task_instance.run
        ORDER BY event
        """,
        None if find.run_id is not None else find.newest,
        *values,
    )
    return tuple(
        AssetEvent(
            id=row["id"],
            update=AssetUpdate(
                name=row["name"], uri=row["uri"], aliases=tuple(row["aliases"]), extra=row["extra"]
            ),
            at=row["at"],
            source_dag_id=row["dag_id"],
            source_run_id=row["run_id"],
            source_task_id=row["task_id"],
            source_map_index=row["map_index"],
        )
        for row in rows
    )
