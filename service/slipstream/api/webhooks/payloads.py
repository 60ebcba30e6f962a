"""The body that a webhook posts."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Literal, TypedDict

import asyncpg
import msgspec
from msgspec import Raw
from orjson import Fragment

from slipstream.api.framework.http import JsonValue, dump, in_thread_if_large
from slipstream.api.runs.schemas import RunResponse, show_run
from slipstream.common import values
from slipstream.common.limits import WEBHOOK_PAYLOAD_BYTES
from slipstream.core.dag.graph import deciding
from slipstream.core.states import RunState
from slipstream.protocol.endings import Ending, stored_ending
from slipstream.protocol.events import Event
from slipstream.services.context import Context
from slipstream.store.reads import listings
from slipstream.store.reads.list_queries import Filter
from slipstream.store.tables import xcoms

Part = Literal["run", "results"]
_Found = tuple[asyncpg.Record, dict[str, str] | None]  # a run, and its results unless they are too large
_RUNS = replace(listings.RUNS, filters={"ids": Filter(list[int], "run.id = ANY($)")})
# The fields that hold users' text. Ids are left as they are, as everywhere in the API.
_MASKED_FIELDS = ("conf", "note", "reason", "error")


class EndedRun(TypedDict):
    """`run` and `results` are null only if `omitted` says why."""

    dag_id: str
    dag_run_id: str
    state: RunState
    ending: Ending
    run: RunResponse | None
    results: dict[str, JsonValue] | None
    omitted: dict[Part, Literal["too_large", "changed"]]


class WebhookPayload(TypedDict):
    type: Literal["run.success", "run.failed"]
    timestamp: datetime
    data: EndedRun


@dataclass(frozen=True)
class Wanted:
    """The event of a run's end, and the tasks whose results are sent if they are not the DAG's last."""

    event_id: int
    task_ids: tuple[str, ...] | None
    event: Event = field(compare=False)


async def payloads_of(context: Context, wanted: Collection[Wanted]) -> dict[Wanted, str]:
    """Pass each through `masked_payload` whenever it is used.

    The runs are read together, since on a busy server they end faster than they could be read one by one.
    """
    found = await _read(context, wanted) if wanted else {}
    return {one: await _payload(context, one.event, found.get(one)) for one in wanted}


async def _payload(context: Context, event: Event, found: _Found | None) -> str:
    assert event.state and event.run_id and event.ending
    data: EndedRun = {
        "dag_id": event.dag_id,
        "dag_run_id": event.run_id,
        "state": RunState(event.state),
        "ending": event.ending,
        "run": None,
        "results": None,
        "omitted": {"run": "changed", "results": "changed"},
    }
    payload: WebhookPayload = {
        "type": "run.success" if event.state == RunState.SUCCESS else "run.failed",
        "timestamp": event.at,
        "data": data,
    }
    if not found:
        return dump(payload).decode()
    row, results = found

    def fill() -> str:
        if len(row["conf"]) <= WEBHOOK_PAYLOAD_BYTES:
            data["run"] = show_run(context, row)
        if results is not None:
            data["results"] = {name: Fragment(values.plain(value)) for name, value in results.items()}
        return _within_limit(payload)

    return await in_thread_if_large(len(row["conf"]) + sum(map(len, (results or {}).values())), fill)


async def _read(context: Context, wanted: Collection[Wanted]) -> dict[Wanted, _Found]:
    """Leaves out the runs that have since been cleared, marked or deleted."""
    found: dict[Wanted, _Found] = {}
    async with (
        context.database.api.acquire() as db,
        db.transaction(isolation="repeatable_read", readonly=True),
    ):
        rows = {row["id"]: row for row in await _RUNS.rows(db, {"ids": [one.event.run for one in wanted]})}
        alike: defaultdict[tuple[int, tuple[str, ...] | None], list[tuple[Wanted, int]]] = defaultdict(list)
        for one in wanted:
            if (row := rows.get(one.event.run)) and _is_unchanged(row, one.event):
                alike[row["version"], one.task_ids].append((one, row["id"]))
        for (version, task_ids), group in alike.items():
            tasks = (await context.versions.get(db, version)).graph.tasks
            names = sorted(deciding(tasks.values(), fail_fast=False)) if task_ids is None else task_ids
            runs = {run for _, run in group}
            runs -= await xcoms.returning_over(db, runs, names, WEBHOOK_PAYLOAD_BYTES)
            results = await xcoms.return_values(db, runs, names, tasks)
            found |= {one: (rows[run], results.get(run)) for one, run in group}
    return found


def _is_unchanged(row: asyncpg.Record, event: Event) -> bool:
    ending = stored_ending(row["state"], row["ending"])
    return row["queued_at"] <= event.at and (row["state"], ending) == (event.state, event.ending)


def _within_limit(payload: WebhookPayload) -> str:
    """Leaves out the larger of the run and the results, and then the other, until the payload fits."""
    data = payload["data"]
    parts: list[Part] = ["run", "results"]
    sizes = {part: len(dump(data[part])) for part in parts if data[part] is not None}
    while True:
        data["omitted"] = {part: "too_large" for part in parts if part not in sizes}
        if len(text := dump(payload)) <= WEBHOOK_PAYLOAD_BYTES or not sizes:
            return text.decode()
        larger: Part = max(sizes, key=sizes.__getitem__)
        data[larger] = None
        del sizes[larger]


async def masked_payload(context: Context, payload: str) -> str:
    """A secret may have become known since the payload was stored."""

    def mask() -> str:
        return msgspec.json.encode(_masked(context.secrets.mask_json, Raw(payload))).decode()

    return await in_thread_if_large(len(payload), mask)


def _masked(mask: Callable[[str], str], value: Raw, name: str = "") -> object:
    """Values stay text throughout, so that no number changes."""
    text = bytes(value).decode()
    if name in _MASKED_FIELDS:
        return Raw(mask(text))
    if text.startswith("["):
        return [*map(partial(_masked, mask), msgspec.json.decode(text, type=list[Raw]))]
    if text.startswith("{"):
        fields = msgspec.json.decode(text, type=dict[str, Raw])
        if name == "results":
            return {task_id: Raw(mask(bytes(result).decode())) for task_id, result in fields.items()}
        return {key: _masked(mask, part, key) for key, part in fields.items()}
    return value
