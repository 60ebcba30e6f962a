"""Webhooks, each with its position in the event log."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import asyncpg
import msgspec

from slipstream.common.errors import NotFoundError
from slipstream.core.webhooks import Endpoint, WantedState
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.reads.list_queries import Filter, Listing


class Webhook(NamedTuple):
    id: int
    sealed: str
    dag_id: str | None
    states: list[WantedState] | None
    result: list[str] | None
    description: str | None
    disabled_reason: str | None
    position: int
    created_by: str
    created_at: datetime

    def endpoint(self, cipher: Cipher) -> Endpoint | None:
        """None if it was encrypted with another key."""
        text = cipher.unseal(self.sealed)
        return None if text is None else msgspec.json.decode(text, type=Endpoint)


def sealed(cipher: Cipher, endpoint: Endpoint) -> str:
    return cipher.seal(to_json(endpoint))


_COLUMNS = ", ".join(Webhook._fields)
_PENDING = "SELECT count(*) FROM webhook_delivery own WHERE own.webhook = webhook.id AND state = 'pending'"
WEBHOOKS = Listing(
    columns=f"{_COLUMNS}, successes, failed_attempts, failures, ({_PENDING}) AS pending",
    source="webhook",
    filters={"id": Filter(int, "id = $"), "dag_id": Filter(str, "dag_id = $")},
    orders={"id": "id", "dag_id": "dag_id"},
    identity="id",
    page_size=100,
)


def webhook_of(row: asyncpg.Record) -> Webhook:
    return Webhook(*row[: len(Webhook._fields)])


def no_such_webhook(webhook_id: int) -> NotFoundError:
    return NotFoundError(f"there is no webhook {webhook_id}")


async def enabled_webhooks(db: Db) -> list[Webhook]:
    rows = await db.fetch(f"SELECT {_COLUMNS} FROM webhook WHERE disabled_reason IS NULL")
    return [Webhook(*row) for row in rows]


async def get_webhook(db: Db, webhook_id: int, *, lock: bool = False) -> Webhook:
    query = f"SELECT {_COLUMNS} FROM webhook WHERE id = $1 {'FOR NO KEY UPDATE' if lock else ''}"
    for row in await db.fetch(query, webhook_id):
        return Webhook(*row)
    raise no_such_webhook(webhook_id)


async def add_webhook(connection: Connection, sealed: str, actor: str) -> int:
    """The caller sets the other columns, and calls `start_from_now`."""
    webhook_id: int = await connection.fetchval(
        "INSERT INTO webhook (sealed, created_by, position) VALUES ($1, $2, 0) RETURNING id", sealed, actor
    )
    return webhook_id


async def change_webhook(db: Db, webhook_id: int, columns: Mapping[str, object]) -> None:
    if columns:
        assignments = ", ".join(f"{name} = ${number}" for number, name in enumerate(columns, 2))
        await db.execute(f"UPDATE webhook SET {assignments} WHERE id = $1", webhook_id, *columns.values())


async def start_from_now(connection: Connection, webhook_id: int) -> None:
    """Call this after logging a change. The counter is then locked, so no event can come in between."""
    await connection.execute(
        "UPDATE webhook SET position = (SELECT last_id FROM event_counter) WHERE id = $1", webhook_id
    )


async def delete_webhook(connection: Connection, webhook_id: int) -> None:
    await connection.execute("DELETE FROM webhook WHERE id = $1", webhook_id)
