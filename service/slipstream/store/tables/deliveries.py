"""The deliveries of webhooks: those that are still to be sent, and the log of the others."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from slipstream.core.webhooks import Attempt, DeliveryState
from slipstream.store.postgres.db import Connection, Db, to_json
from slipstream.store.reads.list_queries import Filter, Listing

ROWS_AT_ONCE = 500

DELIVERIES = Listing(
    columns="""
        id, webhook, message_id, dag_id, run_id, run_state, state, next_attempt_at, attempts, created_at
    """,
    source="webhook_delivery",
    filters={
        "webhook_id": Filter(int, "webhook = $"),
        "id": Filter(int, "id = $"),
        "message_id": Filter(str, "message_id = $"),
        "state": Filter(list[DeliveryState], "state = ANY($)"),
        "dag_id": Filter(str, "dag_id = $"),
        "dag_run_id": Filter(str, "run_id = $"),
    },
    orders={"id": "id"},
    identity="id",
)
WITH_PAYLOADS = replace(DELIVERIES, columns=f"{DELIVERIES.columns}, payload")


class NewDelivery(NamedTuple):
    webhook: int
    message_id: str
    run: int | None
    dag_id: str
    run_id: str | None
    run_state: str | None
    payload: str


async def add_deliveries(
    db: Db, webhooks: Collection[int], position: int, new: Sequence[NewDelivery], now: datetime
) -> None:
    """Move these webhooks on to `position` in the event log, and store the deliveries up to there.

    It is one statement, so a crash loses none, and repeating it adds none.
    """
    await db.execute(
        """
        WITH moved AS (
            UPDATE webhook SET position = $2
            WHERE id = ANY($1) AND position < $2 AND disabled_reason IS NULL RETURNING id
        )
        INSERT INTO webhook_delivery (
            webhook, message_id, run, dag_id, run_id, run_state, payload, next_attempt_at
        )
        SELECT *, $3::timestamptz FROM unnest(
            $4::bigint[], $5::text[], $6::bigint[], $7::text[], $8::text[], $9::text[], $10::text[]
        ) new (webhook)
        WHERE webhook = ANY(ARRAY(SELECT id FROM moved)) ON CONFLICT DO NOTHING
        """,
        *(webhooks, position, now),
        *([row[column] for row in new] for column in range(len(NewDelivery._fields))),
    )


class Pending(NamedTuple):
    id: int
    message_id: str
    due_at: datetime
    failures: int
    failing_since: datetime | None
    payload: str | None  # None if it is not yet due


async def next_pending(
    db: Db, webhook: int, excluded: Collection[int], now: datetime, most: int
) -> list[Pending]:
    rows = await db.fetch(
        """
        SELECT id, message_id, next_attempt_at, failures, failing_since,
            CASE WHEN next_attempt_at <= $3 THEN payload END
        FROM webhook_delivery WHERE webhook = $1 AND state = 'pending' AND id <> ALL($2)
        ORDER BY next_attempt_at, id LIMIT $4
        """,
        *(webhook, excluded, now, most),
    )
    return [Pending(*row) for row in rows]


class Outcome(Struct, frozen=True):
    """An attempt, and what it makes of its delivery."""

    id: int
    was_due_at: datetime
    attempt: Attempt
    state: DeliveryState
    next_attempt_at: datetime | None


async def record_outcomes(connection: Connection, webhook: int, outcomes: Sequence[Outcome]) -> None:
    """An attempt is always logged, but does not overrule a redelivery that was asked for while it ran."""
    states = [outcome.state for outcome in outcomes]
    # The webhook is locked before its deliveries, as it is when it is deleted.
    await connection.execute(
        """
        UPDATE webhook SET
            successes = successes + $2, failed_attempts = failed_attempts + $3, failures = failures + $4
        WHERE id = $1
        """,
        *(webhook, states.count("success"), len(states) - states.count("success"), states.count("failed")),
    )
    await connection.execute(
        """
        UPDATE webhook_delivery own SET
            attempts = attempts || told.attempt,
            state = CASE WHEN own.next_attempt_at = was_due_at THEN told.state ELSE own.state END,
            next_attempt_at = CASE
                WHEN own.next_attempt_at = was_due_at THEN told.next_attempt_at ELSE own.next_attempt_at
            END,
            failures = failures + (told.state <> 'success')::integer,
            failing_since = coalesce(failing_since, (told.attempt ->> 'at')::timestamptz)
        FROM json_to_recordset($1) told(
            id bigint, was_due_at timestamptz, attempt jsonb, state text, next_attempt_at timestamptz
        )
        WHERE own.id = ANY($2) AND own.id = told.id
        """,
        *(to_json(outcomes), [outcome.id for outcome in outcomes]),
    )


_DUE_AGAIN = "state = 'pending', next_attempt_at = $2, failures = 0, failing_since = NULL"


async def redeliver(db: Db, webhook: int, delivery: int, now: datetime) -> None:
    await db.execute(
        f"UPDATE webhook_delivery SET {_DUE_AGAIN} WHERE webhook = $1 AND id = $3", webhook, now, delivery
    )


async def redeliver_failed(db: Db, webhook: int, since: datetime | None, now: datetime) -> int:
    updated = await db.execute(
        f"""
        UPDATE webhook_delivery SET {_DUE_AGAIN}
        WHERE webhook = $1 AND state = 'failed' AND created_at >= coalesce($3::timestamptz, '-infinity')
        """,
        *(webhook, now, since),
    )
    return _count(updated)


async def prune(db: Db, before: datetime) -> int:
    """Delete a page of old deliveries, except those that are still being tried, and return how many."""
    deleted = await db.execute(
        """
        DELETE FROM webhook_delivery WHERE id = ANY(ARRAY(
            SELECT id FROM webhook_delivery WHERE created_at < $1 AND (
                state <> 'pending' OR webhook IN (SELECT id FROM webhook WHERE disabled_reason IS NOT NULL)
            )
            ORDER BY created_at LIMIT $2 FOR UPDATE SKIP LOCKED
        ))
        """,
        *(before, ROWS_AT_ONCE),
    )
    return _count(deleted)


def _count(command_tag: str) -> int:
    return int(command_tag.rpartition(" ")[2])
