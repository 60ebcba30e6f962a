"""Assets and their events in the shapes of Airflow's REST API."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypedDict

import asyncpg
import orjson

from slipstream.api.framework.http import JsonObject
from slipstream.common import values
from slipstream.services.context import Context
from slipstream.store.tables import asset_catalogue as catalogue


class AssetAlias(TypedDict):
    id: int
    name: str
    group: str


class ScheduledDag(TypedDict):
    dag_id: str
    created_at: datetime
    updated_at: datetime


class AssetTask(ScheduledDag):
    task_id: str


class AssetWatcher(TypedDict):
    name: str
    trigger_id: int
    created_date: datetime


class LastAssetEvent(TypedDict):
    id: int | None
    timestamp: datetime | None


class Asset(TypedDict):
    id: int
    name: str
    uri: str
    group: str
    extra: JsonObject
    created_at: datetime
    updated_at: datetime
    scheduled_dags: list[ScheduledDag]
    producing_tasks: list[AssetTask]
    consuming_tasks: list[AssetTask]
    aliases: list[AssetAlias]
    watchers: list[AssetWatcher]
    last_asset_event: LastAssetEvent


class CreatedRun(TypedDict):
    dag_id: str
    run_id: str
    state: str
    logical_date: datetime | None
    start_date: datetime
    end_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    partition_key: None
    triggering: bool


class AssetEvent(TypedDict):
    id: int
    asset_id: int
    uri: str
    name: str
    group: str
    extra: JsonObject
    source_dag_id: str | None
    source_run_id: str | None
    source_task_id: str | None
    source_map_index: int
    created_dagruns: list[CreatedRun]
    timestamp: datetime
    partition_key: None


def _grouped(rows: Iterable[asyncpg.Record], column: str) -> dict[int, list[asyncpg.Record]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _extra(context: Context, stored: str) -> JsonObject:
    return orjson.Fragment(context.secrets.mask_json(values.plain(stored)))


def show_alias(row: asyncpg.Record) -> AssetAlias:
    return {"id": row["id"], "name": row["name"], "group": row["asset_group"]}


def _using_dag(use: asyncpg.Record) -> ScheduledDag:
    return {"dag_id": use["dag_id"], "created_at": use["created_at"], "updated_at": use["updated_at"]}


def _tasks(uses: Sequence[asyncpg.Record], role: str) -> list[AssetTask]:
    """Lists each task once, though a task may name the asset both by URI and by name."""
    found = {(use["dag_id"], task_id): use for use in uses for task_id in use[role]}
    return [{**_using_dag(use), "task_id": task_id} for (_, task_id), use in found.items()]


def _watchers(uses: Sequence[asyncpg.Record]) -> list[AssetWatcher]:
    found = {name: use for use in uses for name in use["watchers"]}
    return [
        {"name": name, "trigger_id": use["id"], "created_date": use["created_at"]}
        for name, use in found.items()
    ]


async def show_assets(context: Context, rows: Sequence[asyncpg.Record]) -> list[Asset]:
    db, ids = context.database.api, [row["id"] for row in rows]
    uses = _grouped(await catalogue.uses_of(db, ids), "asset")
    aliases = _grouped(await catalogue.aliases_of(db, ids), "asset")
    last: dict[int, LastAssetEvent] = {
        row["asset"]: {"id": row["id"], "timestamp": row["at"]}
        for row in await catalogue.last_events_of(db, ids)
    }
    return [
        {
            "id": key,
            "name": context.secrets.mask(row["name"]),
            "uri": context.secrets.mask(row["uri"]),
            "group": row["asset_group"],
            "extra": _extra(context, row["extra"]),
            "created_at": row["created_at"],
            "updated_at": row["updated_at"],
            "scheduled_dags": [
                *{use["dag_id"]: _using_dag(use) for use in uses[key] if use["scheduled"]}.values()
            ],
            "producing_tasks": _tasks(uses[key], "producers"),
            "consuming_tasks": _tasks(uses[key], "consumers"),
            "aliases": [*map(show_alias, aliases[key])],
            "watchers": _watchers(uses[key]),
            "last_asset_event": last.get(key, {"id": None, "timestamp": None}),
        }
        for key, row in zip(ids, rows, strict=True)
    ]


def _created_run(row: asyncpg.Record) -> CreatedRun:
    return {
        "dag_id": row["dag_id"],
        "run_id": row["run_id"],
        "state": row["state"],
        "logical_date": row["logical_date"],
        "start_date": row["started_at"] or row["queued_at"],  # Apache's client refuses null
        "end_date": row["ended_at"],
        "data_interval_start": row["interval_start"],
        "data_interval_end": row["interval_end"],
        "partition_key": None,
        "triggering": row["triggering"],
    }


async def show_events(context: Context, rows: Sequence[asyncpg.Record]) -> list[AssetEvent]:
    runs = _grouped(await catalogue.runs_made_by(context.database.api, [row["id"] for row in rows]), "event")
    extras = await asyncio.to_thread(list, (_extra(context, row["extra"]) for row in rows))
    return [
        {
            "id": row["id"],
            "asset_id": row["asset_id"],
            "uri": context.secrets.mask(row["uri"]),
            "name": context.secrets.mask(row["asset_name"]),
            "group": row["asset_group"],
            "extra": extra,
            "source_dag_id": row["source_dag_id"],
            "source_run_id": row["source_run_id"],
            "source_task_id": row["source_task_id"],
            "source_map_index": row["source_map_index"],
            "created_dagruns": [*map(_created_run, runs[row["id"]])],
            "timestamp": row["at"],
            "partition_key": None,
        }
        for row, extra in zip(rows, extras, strict=True)
    ]
