"""The body that a webhook posts."""

from collections.abc import Callable, Sequence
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
from slipstream.store.tables import xcoms

Part = Literal["run", "results"]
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


async def payload_of(context: Context, event: Event, task_ids: Sequence[str] | None) -> str:
    """The payload for the event of a run's end. Pass it through `masked_payload` each time it is used."""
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
    if not (found := await _read(context, event, task_ids)):
        return dump(payload).decode()
    row, results = found

    def fill() -> str:
        if len(row["conf"]) <= WEBHOOK_PAYLOAD_BYTES:
            data["run"] = show_run(context, row)
        if results is not None:
            data["results"] = {name: Fragment(values.plain(value)) for name, value in results.items()}
        return _within_limit(payload)

    return await in_thread_if_large(len(row["conf"]) + sum(map(len, (results or {}).values())), fill)


async def _read(
    context: Context, event: Event, task_ids: Sequence[str] | None
) -> tuple[asyncpg.Record, dict[str, str] | None] | None:
    """The run and its results, unless it has since been cleared, marked or deleted.

    Results that are too large are not read.
    """
    pool = context.database.api
    async with pool.acquire() as db, db.transaction(isolation="repeatable_read", readonly=True):
        for row in await listings.RUNS.rows(db, {"id": event.run}):
            if row["queued_at"] > event.at or row["state"] != event.state:
                break
            if stored_ending(row["state"], row["ending"]) != event.ending:
                break
            tasks = (await context.versions.get(db, row["version"])).graph.tasks
            if task_ids is None:
                task_ids = sorted(deciding(tasks.values(), fail_fast=False))
            if await xcoms.returned_bytes(db, row["id"], task_ids) > WEBHOOK_PAYLOAD_BYTES:
                return row, None
            return row, await xcoms.return_values(db, row["id"], task_ids, tasks)
    return None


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
        return {key: _masked(mask, field, key) for key, field in fields.items()}
    return value
