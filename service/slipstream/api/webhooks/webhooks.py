"""The routes that manage webhooks."""

import os
from datetime import datetime
from typing import Annotated, Any, TypedDict
from urllib.parse import urlsplit

import asyncpg
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from slipstream.actions.rerun import no_such_task
from slipstream.api.framework.http import Int64, Model, Name, Note
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.routing import Routes
from slipstream.common import limits
from slipstream.common.errors import ConflictError, InvalidError
from slipstream.core import webhooks as rules
from slipstream.core.access import Action, User
from slipstream.core.webhooks import Endpoint, WantedState
from slipstream.protocol.events import about
from slipstream.services.context import Context
from slipstream.services.secrets import WrongKeyError
from slipstream.store.postgres.db import Connection
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import dags, webhooks
from slipstream.store.tables.secrets import lock_for_writing
from slipstream.store.tables.webhooks import WEBHOOKS, Webhook

routes = Routes()
WEBHOOK = "/api/v2/webhooks/{webhook_id}"
Url = Annotated[str, Meta(max_length=limits.WEBHOOK_URL_LENGTH)]
States = Annotated[list[WantedState], Meta(min_length=1, max_length=10)]
TaskIds = Annotated[list[Name], Meta(max_length=1000)]


class WebhookResponse(TypedDict):
    id: int
    url: str
    dag_id: str | None
    states: list[WantedState] | None
    result: list[str] | None
    description: str | None
    is_enabled: bool
    disabled_reason: str | None
    created_by: str
    created_at: datetime
    pending_deliveries: int


class WebhookWithSecret(WebhookResponse):
    secret: str


class WebhookList(Counted):
    webhooks: list[WebhookResponse]


def _endpoint(context: Context, webhook: Webhook) -> Endpoint:
    if not (endpoint := webhook.endpoint(context.cipher)):
        raise WrongKeyError
    return endpoint


def _show(context: Context, row: asyncpg.Record) -> WebhookResponse:
    webhook = webhooks.webhook_of(row)
    return {
        "id": webhook.id,
        "url": _shown_url(context, _endpoint(context, webhook)),
        "dag_id": webhook.dag_id,
        "states": webhook.states,
        "result": webhook.result,
        "description": context.secrets.mask_if_any(webhook.description),
        "is_enabled": webhook.disabled_reason is None,
        "disabled_reason": webhook.disabled_reason,
        "created_by": webhook.created_by,
        "created_at": webhook.created_at,
        "pending_deliveries": row["pending"],
    }


def _shown_url(context: Context, endpoint: Endpoint) -> str:
    return context.secrets.mask(rules.masked_url(endpoint.url))


@routes.get("/api/v2/webhooks", Action.MANAGE_WEBHOOKS)
async def list_webhooks(context: Context, page: Annotated[Page, WEBHOOKS]) -> WebhookList:
    found, total = await page.show(lambda row: _show(context, row))
    return {"webhooks": found, "total_entries": total}


@routes.get(WEBHOOK, Action.MANAGE_WEBHOOKS)
async def get_webhook(context: Context, webhook_id: Int64) -> WebhookResponse:
    for row in await WEBHOOKS.rows(context.database.api, {"id": webhook_id}):
        return _show(context, row)
    raise webhooks.no_such_webhook(webhook_id)


class WebhookBody(Model):
    url: Url
    dag_id: Name | None = None
    states: States | None = None
    result: TaskIds | None = None
    description: Note | None = None
    secret: Name | None = None


@routes.post("/api/v2/webhooks", Action.MANAGE_WEBHOOKS, status=201)
async def create_webhook(context: Context, user: User, body: WebhookBody) -> WebhookWithSecret:
    """Post each run that ends from now on to `url`. This answer is the only one that holds the secret."""
    endpoint = Endpoint(rules.checked_url(body.url), _new_secret(body.secret))
    await _check_names(context, body.dag_id, body.result)
    sealed = await _sealed(context, endpoint)
    async with context.database.api.acquire() as connection, connection.transaction():
        await lock_for_writing(connection)
        if await WEBHOOKS.count(connection, {}) >= limits.WEBHOOKS:
            raise InvalidError("body", f"the limit of {limits.WEBHOOKS} webhooks is reached; delete one")
        webhook_id = await webhooks.add_webhook(connection, sealed, user.name)
        await webhooks.change_webhook(connection, webhook_id, _plain_columns(body))
        await _log(connection, user, "created", webhook_id, endpoint)
        await webhooks.start_from_now(connection, webhook_id)
    return {**await get_webhook(context, webhook_id), "secret": endpoint.secret}


class WebhookChange(Model):
    url: Url | UnsetType = UNSET
    dag_id: Name | UnsetType | None = UNSET
    states: States | UnsetType | None = UNSET
    result: TaskIds | UnsetType | None = UNSET
    description: Note | UnsetType | None = UNSET
    is_enabled: bool | UnsetType = UNSET


@routes.patch(WEBHOOK, Action.MANAGE_WEBHOOKS)
async def change_webhook(
    context: Context, user: User, webhook_id: Int64, body: WebhookChange
) -> WebhookResponse:
    """Change the fields that are sent. Pending deliveries go to the new `url`."""
    before = await webhooks.get_webhook(context.database.api, webhook_id)
    columns, endpoint = _plain_columns(body), _endpoint(context, before)
    if columns.keys() & {"dag_id", "result"}:
        await _check_names(
            context, columns.get("dag_id", before.dag_id), columns.get("result", before.result)
        )
    if body.url is not UNSET and body.url != _shown_url(context, endpoint):
        endpoint = replace(endpoint, url=rules.checked_url(body.url))
        columns["sealed"] = await _sealed(context, endpoint)
    async with context.database.api.acquire() as connection, connection.transaction():
        was_enabled, verb = (await _lock(connection, before)).disabled_reason is None, "changed"
        if body.is_enabled is not UNSET and body.is_enabled != was_enabled:
            verb = "enabled" if body.is_enabled else "disabled"
            columns["disabled_reason"] = None if body.is_enabled else f"{user.name} disabled it"
        await webhooks.change_webhook(connection, webhook_id, columns)
        await _log(connection, user, verb, webhook_id, endpoint)
        if verb == "enabled":
            await webhooks.start_from_now(connection, webhook_id)
    return await get_webhook(context, webhook_id)


class RotationBody(Model):
    secret: Name | None = None


@routes.post(WEBHOOK + "/rotateSecret", Action.MANAGE_WEBHOOKS)
async def rotate_webhook_secret(
    context: Context, user: User, webhook_id: Int64, body: RotationBody
) -> WebhookWithSecret:
    """Replace the secret. For a day, requests are signed with the old one too."""
    before = await webhooks.get_webhook(context.database.api, webhook_id)
    endpoint = _endpoint(context, before).rotated(_new_secret(body.secret), context.now())
    sealed = await _sealed(context, endpoint)
    async with context.database.api.acquire() as connection, connection.transaction():
        await _lock(connection, before)
        await webhooks.change_webhook(connection, webhook_id, {"sealed": sealed})
        await _log(connection, user, "secret_rotated", webhook_id, endpoint)
    return {**await get_webhook(context, webhook_id), "secret": endpoint.secret}


@routes.delete(WEBHOOK, Action.MANAGE_WEBHOOKS)
async def delete_webhook(context: Context, user: User, webhook_id: Int64) -> None:
    """Delete it with its deliveries, including those that are pending."""
    async with context.database.api.acquire() as connection, connection.transaction():
        webhook = await webhooks.get_webhook(connection, webhook_id, lock=True)
        await webhooks.delete_webhook(connection, webhook_id)
        await _log(connection, user, "deleted", webhook_id, webhook.endpoint(context.cipher))


def _new_secret(given: str | None) -> str:
    return rules.secret_of(os.urandom(32)) if given is None else rules.checked_secret(given)


def _plain_columns(body: WebhookBody | WebhookChange) -> dict[str, Any]:
    names = ("dag_id", "states", "result", "description")
    return {name: value for name in names if (value := getattr(body, name)) is not UNSET}


async def _check_names(context: Context, dag_id: str | None, task_ids: list[str] | None) -> None:
    """With a misspelt name, the webhook would silently never be called, or never have a result."""
    if dag_id is not None:
        pool = context.database.api
        tasks = (await context.versions.get(pool, (await dags.get_dag(pool, dag_id)).version)).graph.tasks
        if unknown := [task_id for task_id in task_ids or () if task_id not in tasks]:
            raise no_such_task(dag_id, unknown[0], tasks)


async def _sealed(context: Context, endpoint: Endpoint) -> str:
    """Also has every server mask its secrets. That needs a connection, so call it outside a transaction."""
    await context.secrets.remember(endpoint.secrets())
    return webhooks.sealed(context.cipher, endpoint)


async def _lock(connection: Connection, before: Webhook) -> Webhook:
    webhook = await webhooks.get_webhook(connection, before.id, lock=True)
    if webhook.sealed != before.sealed:
        raise ConflictError("somebody else has just changed this webhook's URL or secret; try again")
    return webhook


async def _log(
    connection: Connection, user: User, verb: str, webhook_id: int, endpoint: Endpoint | None
) -> None:
    """The audit log names only the host, since the rest of a URL may hold a credential."""
    subject = f"{webhook_id} ({urlsplit(endpoint.url).hostname})" if endpoint else str(webhook_id)
    await log_changes(connection, [about("webhook", user.name, verb, subject)])
