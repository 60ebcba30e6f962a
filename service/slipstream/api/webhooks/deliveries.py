"""The routes of a webhook's delivery log, and of redelivery."""

from datetime import datetime
from functools import partial
from typing import Annotated, TypedDict, cast

import asyncpg
import msgspec
from orjson import Fragment

from slipstream.api.framework.http import Int64, Model, Name, read_date
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.api.webhooks.payloads import WebhookPayload, masked_payload
from slipstream.api.webhooks.webhooks import WEBHOOK
from slipstream.common.errors import ConflictError, NotFoundError
from slipstream.core.access import Action, User
from slipstream.core.states import RunState
from slipstream.core.webhooks import Attempt, DeliveryState
from slipstream.protocol.events import about
from slipstream.services.context import Context
from slipstream.store.postgres.db import Connection, Db
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import deliveries, webhooks

routes = Routes()
DELIVERY = WEBHOOK + "/deliveries/{delivery_id}"


class DeliveryAttempt(TypedDict):
    at: datetime
    duration: float
    status: int | None
    error: str | None
    response: str | None


class Delivery(TypedDict):
    id: int
    webhook_id: int
    message_id: str
    dag_id: str
    dag_run_id: str
    run_state: RunState
    state: DeliveryState
    created_at: datetime
    next_attempt_at: datetime | None
    attempts: list[DeliveryAttempt]


class DeliveryWithPayload(Delivery):
    payload: WebhookPayload


class DeliveryList(Counted):
    deliveries: list[Delivery]


def _show(context: Context, row: asyncpg.Record) -> Delivery:
    return {
        "id": row["id"],
        "webhook_id": row["webhook"],
        "message_id": row["message_id"],
        "dag_id": row["dag_id"],
        "dag_run_id": row["run_id"],
        "run_state": row["run_state"],
        "state": row["state"],
        "created_at": row["created_at"],
        "next_attempt_at": row["next_attempt_at"],
        "attempts": [
            {
                "at": attempt.at,
                "duration": attempt.duration,
                "status": attempt.status,
                "error": attempt.error,
                "response": context.secrets.mask_if_any(attempt.response),
            }
            for attempt in msgspec.json.decode(row["attempts"], type=list[Attempt])
        ],
    }


@routes.get(WEBHOOK + "/deliveries", Action.MANAGE_WEBHOOKS)
async def list_deliveries(
    context: Context, webhook_id: Int64, page: Annotated[Page, deliveries.DELIVERIES]
) -> DeliveryList:
    await webhooks.get_webhook(page.db, webhook_id)
    found, total = await page.show(partial(_show, context))
    return {"deliveries": found, "total_entries": total}


@routes.get(DELIVERY, Action.MANAGE_WEBHOOKS)
async def get_delivery(context: Context, webhook_id: Int64, delivery_id: Int64) -> DeliveryWithPayload:
    row = await _find(context.database.api, webhook_id, delivery_id)
    payload = Fragment(await masked_payload(context, row["payload"]))
    return {**_show(context, row), "payload": cast(WebhookPayload, payload)}


@routes.post(DELIVERY + "/redeliver", Action.MANAGE_WEBHOOKS)
async def redeliver(context: Context, user: User, webhook_id: Int64, delivery_id: Int64) -> Delivery:
    """Send it again now, with the same `webhook-id`. If that fails, it is retried for another day."""
    async with context.database.api.acquire() as connection, connection.transaction():
        await _lock_enabled(connection, webhook_id)
        await deliveries.redeliver(connection, webhook_id, delivery_id, context.now())
        row = await _find(connection, webhook_id, delivery_id)
        subject = f"{webhook_id} (delivery {delivery_id})"
        await log_changes(connection, [about("webhook", user.name, "redelivered", subject)])
    return _show(context, row)


class RedeliveryBody(Model):
    since: Name | None = None


class Redelivered(TypedDict):
    redelivered: int


@routes.post(WEBHOOK + "/redeliver", Action.MANAGE_WEBHOOKS)
async def redeliver_failed(
    context: Context, user: User, webhook_id: Int64, body: RedeliveryBody
) -> Redelivered:
    """Send again all the deliveries that have failed, or those that were made at or after `since`."""
    since = None if body.since is None else read_date("since", body.since, "UTC")
    async with context.database.api.acquire() as connection, connection.transaction():
        await _lock_enabled(connection, webhook_id)
        count = await deliveries.redeliver_failed(connection, webhook_id, since, context.now())
        subject = f"{webhook_id} ({count:,} failed)"
        await log_changes(connection, [about("webhook", user.name, "redelivered", subject)])
    return {"redelivered": count}


async def _find(db: Db, webhook_id: int, delivery_id: int) -> asyncpg.Record:
    for row in await deliveries.WITH_PAYLOADS.rows(db, {"webhook_id": webhook_id, "id": delivery_id}):
        return row
    raise NotFoundError(f"webhook {webhook_id} has no delivery {delivery_id}")


async def _lock_enabled(connection: Connection, webhook_id: int) -> None:
    if reason := (await webhooks.get_webhook(connection, webhook_id, lock=True)).disabled_reason:
        raise ConflictError(f"webhook {webhook_id} sends nothing, as {reason}; enable it first")
