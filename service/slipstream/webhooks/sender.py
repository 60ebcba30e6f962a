"""Sends the deliveries of one webhook. Its backlog stays in the database, and it shares no slot with
another webhook.
"""

import asyncio
import contextlib
import random
import time
from datetime import timedelta
from functools import partial
from typing import NoReturn

import aiohttp
import structlog

from slipstream.api.webhooks.payloads import masked_payload
from slipstream.common.errors import NotFoundError
from slipstream.core import webhooks as rules
from slipstream.core.webhooks import Attempt, DeliveryState, Endpoint
from slipstream.protocol.events import SCHEDULER, about
from slipstream.services.context import Context
from slipstream.store.maintenance.retention import batch
from slipstream.store.postgres.db import Connection, retry_on_outage
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import deliveries, webhooks
from slipstream.store.tables.deliveries import Outcome, Pending
from slipstream.webhooks.requests import new_session, post

log = structlog.get_logger()

# These two keep a backlog from taking the event loop from the scheduler, however quickly the receiver
# answers or refuses. The second also throttles a receiver that is overloaded.
REST_SECONDS = 0.02  # after each round of requests has been started
FAILURE_SECONDS = 1  # for which an attempt that has failed keeps its slot
LONGEST_SLEEP_SECONDS = 60  # in case the clock is set forward


class Sender:
    def __init__(self, context: Context, key: int, endpoint: Endpoint, database_turn: asyncio.Lock) -> None:
        self._context, self._key, self._endpoint = context, key, endpoint
        self._database_turn = database_turn
        self._slots = self._slots_used = 0
        self._unrecorded: set[int] = set()  # the deliveries that are being sent, or are in `_outcomes`
        self._outcomes: list[Outcome] = []
        self._gone_url: str | None = None
        self._paused_until = 0.0  # by the monotonic clock
        self._is_failing = False
        self._wakeup = asyncio.Event()

    def update(self, endpoint: Endpoint, slots: int) -> None:
        if endpoint.url != self._endpoint.url:
            self._paused_until = 0
        self._endpoint, self._slots = endpoint, slots
        self.wake()

    def wake(self) -> None:
        self._wakeup.set()

    async def run(self) -> NoReturn:
        async with new_session() as session, asyncio.TaskGroup() as tasks:
            while True:
                self._wakeup.clear()
                due, seconds = await retry_on_outage("send a webhook", self._step)
                for delivery in due:
                    self._slots_used += 1
                    self._unrecorded.add(delivery.id)
                    tasks.create_task(self._send(session, delivery))
                await asyncio.sleep(REST_SECONDS if due else 0)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._wakeup.wait()

    async def _step(self) -> tuple[list[Pending], float | None]:
        """Records what has been sent. Returns what to send now, and the seconds until more is due."""
        async with self._database_turn:
            await self._record()
            if (pause := self._paused_until - time.monotonic()) > 0:
                return [], pause
            if self._gone_url or (room := self._slots - self._slots_used) <= 0:
                return [], None
            now = self._context.now()
            async with batch(self._context.database.api) as db:  # or Postgres may sort the whole backlog
                pending = await deliveries.next_pending(db, self._key, list(self._unrecorded), now, room)
        waits = [(one.due_at - now).total_seconds() for one in pending if one.payload is None]
        return [one for one in pending if one.payload], min(*waits, LONGEST_SLEEP_SECONDS) if waits else None

    async def _record(self) -> None:
        if not (outcomes := self._outcomes.copy()):
            return
        if gone_url := self._gone_url:
            self._slots = 0  # until the service has read the event, and stops or updates this sender
        async with self._context.database.api.acquire() as connection, connection.transaction():
            await deliveries.record_outcomes(connection, self._key, outcomes)
            if gone_url:
                await self._disable(connection, gone_url)
        del self._outcomes[: len(outcomes)]
        self._unrecorded -= {outcome.id for outcome in outcomes}
        if gone_url:
            self._gone_url = None

    async def _disable(self, connection: Connection, gone_url: str) -> None:
        """Logs an event even if the webhook has another URL by now, since that makes the service look."""
        with contextlib.suppress(NotFoundError):
            endpoint = (await webhooks.get_webhook(connection, self._key)).endpoint(self._context.cipher)
            if endpoint and endpoint.url == gone_url:
                reason = "the receiver answered 410 Gone"
                await webhooks.change_webhook(connection, self._key, {"disabled_reason": reason})
                log.warning("a webhook is disabled", webhook=self._key, because=reason)
            await log_changes(connection, [about("webhook", SCHEDULER, "gone", str(self._key))])

    async def _send(self, session: aiohttp.ClientSession, delivery: Pending) -> None:
        context, endpoint = self._context, self._endpoint
        body = (await masked_payload(context, delivery.payload or "")).encode()
        attempt, retry_after = await post(context, session, endpoint, delivery.message_id, body)
        if attempt.status == rules.GONE:
            self._gone_url = endpoint.url
        pause = rules.pause_after(attempt.status, retry_after).total_seconds()
        self._paused_until = max(self._paused_until, time.monotonic() + pause)
        self._outcomes.append(outcome := self._outcome(delivery, attempt, retry_after))
        self._report(delivery, outcome)
        if not attempt.has_succeeded:
            self.wake()
            await asyncio.sleep(FAILURE_SECONDS)
        self._slots_used -= 1
        self.wake()

    def _outcome(self, delivery: Pending, attempt: Attempt, retry_after: timedelta) -> Outcome:
        state: DeliveryState = "success" if attempt.has_succeeded else "failed"
        again = None
        if state == "failed" and attempt.status != rules.GONE:
            since, now = delivery.failing_since or attempt.at, self._context.now()
            again = rules.next_attempt_at(delivery.failures + 1, since, now, retry_after, random.random())
        return Outcome(delivery.id, delivery.due_at, attempt, "pending" if again else state, again)

    def _report(self, delivery: Pending, outcome: Outcome) -> None:
        """Of a series of failures, only the first is logged. The delivery log has them all."""
        attempt = outcome.attempt
        because = attempt.error or f"the answer was {attempt.status}"
        warn = partial(log.warning, webhook=self._key, delivery=delivery.id, because=because)
        if outcome.state == "failed":
            warn("gave up on a webhook's delivery")
        elif outcome.state == "pending" and not self._is_failing:
            warn("a webhook's delivery failed, and will be retried")
        self._is_failing = not attempt.has_succeeded
