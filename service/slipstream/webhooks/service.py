"""Follows the event log for the webhooks, and keeps a sender running for each."""

import asyncio
import contextlib
import resource
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import structlog

from slipstream.api.webhooks.payloads import Wanted, payloads_of
from slipstream.core.states import ENDED
from slipstream.core.webhooks import is_wanted
from slipstream.protocol.events import Event
from slipstream.services.context import Context
from slipstream.store.postgres.db import retry_on_outage
from slipstream.store.postgres.events import run_ends_between
from slipstream.store.tables import deliveries, webhooks, xcoms
from slipstream.store.tables.deliveries import NewDelivery
from slipstream.store.tables.webhooks import Webhook

if TYPE_CHECKING:
    from slipstream.webhooks.sender import Sender

log = structlog.get_logger()

REQUESTS_AT_ONCE = 16  # to one receiver
EVENTS_AT_ONCE = 2_000
BYTES_AT_ONCE = 1 << 20  # roughly, of the payloads that are read and stored together
EMPTY_PAYLOAD_BYTES = 2_000  # for a run with no conf and no results
# Retention keeps the events after a webhook's position, so that moves on even if no event is for it.
MOVE_ON_SECONDS = 60


async def send_webhooks(context: Context) -> NoReturn:
    await _Webhooks(context).run()


class _Webhooks:
    def __init__(self, context: Context) -> None:
        self._context, self._pool = context, context.database.api
        self._webhooks: dict[int, Webhook] = {}
        self._senders: dict[int, tuple[Sender, asyncio.Task[NoReturn]]] = {}
        self._position = 0  # the lowest of the webhooks' positions
        self._is_stale = True
        self._wakeup = asyncio.Event()
        # The senders take turns at one database connection, so that requests to the API find others free.
        self._database_turn = asyncio.Lock()

    async def run(self) -> NoReturn:
        with self._context.feed.subscribed(self._receive):
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._wakeup.clear()
                    await retry_on_outage("queue webhooks' deliveries", lambda: self._catch_up(tasks))
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(MOVE_ON_SECONDS if self._webhooks else None):
                            await self._wakeup.wait()

    def _receive(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.type == "webhook":
                self._is_stale = True
                self._wakeup.set()
            elif event.type == "run" and event.state in ENDED and self._takers(event):
                self._wakeup.set()

    def _takers(self, event: Event) -> list[Webhook]:
        return [
            webhook
            for webhook in self._webhooks.values()
            if webhook.position < event.id
            and webhook.dag_id in (None, event.dag_id)
            and is_wanted(webhook.states, event.state, event.ending and event.ending["cause"])
        ]

    async def _catch_up(self, tasks: asyncio.TaskGroup) -> None:
        while True:
            if self._is_stale:
                self._is_stale = False
                try:
                    await self._reload(tasks)
                except BaseException:
                    self._is_stale = True
                    raise
            # The secrets that have to be masked are known only as far as the feed has read.
            elif self._webhooks and self._position < (newest := self._context.feed.position):
                await self._queue_deliveries(min(newest, self._position + EVENTS_AT_ONCE))
            else:
                return

    async def _reload(self, tasks: asyncio.TaskGroup) -> None:
        self._webhooks = {webhook.id: webhook for webhook in await webhooks.enabled_webhooks(self._pool)}
        self._position = min((webhook.position for webhook in self._webhooks.values()), default=0)
        for key in self._senders.keys() - self._webhooks.keys():
            self._senders.pop(key)[1].cancel()
        # Each webhook has its own share of the file descriptors, which receivers that hang must not use up.
        sockets = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8
        for key, webhook in self._webhooks.items():
            if not (endpoint := webhook.endpoint(self._context.cipher)):
                log.error("a webhook is not sent, as it was encrypted with another key", webhook=key)
                continue
            if key not in self._senders:
                from slipstream.webhooks.sender import Sender  # only a server that has a webhook loads it

                sender = Sender(self._context, key, endpoint, self._database_turn)
                self._senders[key] = sender, tasks.create_task(sender.run())
            slots = min(max(sockets // len(self._webhooks), 1), REQUESTS_AT_ONCE)
            self._senders[key][0].update(endpoint, slots)

    async def _queue_deliveries(self, until: int) -> None:
        events = [*filter(self._takers, await run_ends_between(self._pool, self._position, until))]
        sizes = await xcoms.sizes_of_runs(self._pool, [one.run or 0 for one in events]) if events else {}
        batch, size = list[tuple[Webhook, Wanted]](), 0
        for event in events:
            for webhook in self._takers(event):
                tasks = None if webhook.result is None else tuple(webhook.result)
                batch.append((webhook, Wanted(event.id, tasks, event)))
                size += EMPTY_PAYLOAD_BYTES + sizes.get(event.run or 0, 0)
            if size >= BYTES_AT_ONCE:
                await self._queue_batch(batch, event.id)
                batch, size = [], 0
        await self._queue_batch(batch, until)

    async def _queue_batch(self, batch: Sequence[tuple[Webhook, Wanted]], until: int) -> None:
        context, new = self._context, list[NewDelivery]()
        payloads = await payloads_of(context, {wanted for _, wanted in batch})
        for webhook, wanted in batch:
            event = wanted.event
            # The time is part of it, since a database that is restored uses events' ids again.
            message_id = "msg_" + context.cipher.fingerprint(f"{webhook.id} {event.id} {event.at}")
            about_run = (event.run, event.dag_id, event.run_id, event.state)
            new.append(NewDelivery(webhook.id, message_id, *about_run, payloads[wanted]))
        await deliveries.add_deliveries(self._pool, list(self._webhooks), until, new, context.now())
        self._position = until
        for key in {delivery.webhook for delivery in new} & self._senders.keys():
            self._senders[key][0].wake()
