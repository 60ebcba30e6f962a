"""The audit log: the event log, with who made each change."""

from datetime import datetime
from typing import Annotated, TypedDict

import asyncpg

from slipstream.api.framework.http import Int64, dump
from slipstream.api.framework.paging import Page, Paginated
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import NotFoundError
from slipstream.core.access import Action
from slipstream.protocol.events import decode_detail
from slipstream.services.context import Context
from slipstream.store.reads.audit import EVENTS

routes = Routes()


class EventLog(TypedDict):
    event_log_id: int
    when: datetime
    event: str
    owner: str
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    try_number: int | None
    logical_date: datetime | None
    extra: str | None
    dag_display_name: str | None
    task_display_name: str | None
    subject: str | None


def _show(row: asyncpg.Record) -> EventLog:
    subject = decode_detail(row["detail"]).subject
    return {
        "event_log_id": row["id"],
        "when": row["at"],
        "event": row["name"],
        "owner": row["actor"],
        "dag_id": row["dag_id"] or None,
        "run_id": row["run_id"],
        "task_id": row["task_id"],
        "map_index": row["map_index"],
        "try_number": row["try_number"],
        "logical_date": row["logical_date"],
        "extra": subject and dump({"subject": subject}).decode(),
        "dag_display_name": row["display_name"],
        "task_display_name": row["task_id"],
        "subject": subject,
    }


class EventLogList(Paginated):
    event_logs: list[EventLog]


@routes.get("/api/v2/eventLogs", Action.READ_AUDIT_LOG)
async def list_event_logs(page: Annotated[Page, EVENTS]) -> EventLogList:
    """`by_people` leaves out what the scheduler did."""
    rows, frame = await page.read_paginated()
    return {"event_logs": [_show(row) for row in rows], **frame}


@routes.get("/api/v2/eventLogs/{event_log_id}", Action.READ_AUDIT_LOG)
async def get_event_log(context: Context, event_log_id: Int64) -> EventLog:
    for row in await EVENTS.rows(context.database.api, {"id": event_log_id}):
        return _show(row)
    raise NotFoundError(f"there is no event {event_log_id}")
