"""The events websocket. Each client has only a position in the log, so a slow one costs no memory."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Sequence
from itertools import islice

from aiohttp import WSCloseCode, WSMsgType, web

from slipstream.api.http import CONTEXT, Int64, Model, dump, read_query
from slipstream.core.errors import InvalidError
from slipstream.core.events import PUBLIC_TYPES, Event
from slipstream.scheduler.context import Context
from slipstream.store import events
from slipstream.store.db import patiently

routes = web.RouteTableDef()

RECENT = 5_000  # events kept in memory; a client further behind reads from the database
PING_SECONDS = 30
SEND_SECONDS = 30
_FIELDS = ("id", "at", "type", "dag_id", "run_id", "task_id", "map_index", "try_number", "state")


class Hub:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.sockets: set[web.WebSocketResponse] = set()
        self._recent: deque[Event] = deque(maxlen=RECENT)
        self._grown = asyncio.Event()

    def receive(self, arrived: Sequence[Event]) -> None:
        self._recent += arrived
        self._grown.set()
        self._grown.clear()

    async def after(self, position: int) -> Sequence[Event]:
        """The next events, waiting for some if need be."""
        while (behind := self.context.feed.position - position) <= 0:
            await self._grown.wait()
        if behind <= len(self._recent):  # ids have no gaps
            return list(islice(reversed(self._recent), behind))[::-1]
        return await patiently(
            "send events", lambda: events.events_after(self.context.database.api, position)
        )


HUB = web.AppKey("hub", Hub)


def set_up(app: web.Application) -> None:
    hub = app[HUB] = Hub(app[CONTEXT])

    async def follow(_: web.Application) -> AsyncIterator[None]:
        with hub.context.feed.subscribed(hub.receive):
            yield

    async def say_goodbye(_: web.Application) -> None:
        closing = [socket.close(code=WSCloseCode.GOING_AWAY, drain=False) for socket in hub.sockets]
        await asyncio.gather(*closing)

    app.cleanup_ctx.append(follow)
    app.on_shutdown.append(say_goodbye)


class Interest(Model):
    dag_id: str = ""
    run_id: str = ""
    after: Int64 | None = None

    def covers(self, event: Event) -> bool:
        return (
            event.type in PUBLIC_TYPES
            and self.dag_id in ("", "~", event.dag_id)
            and self.run_id in ("", "~", event.run_id)
        )


@routes.get("/api/v2/events")
async def stream_events(request: web.Request) -> web.WebSocketResponse:
    hub, interest = request.app[HUB], read_query(request, Interest)
    newest = await events.last_event_id(hub.context.database.api)
    if interest.after is not None and interest.after > newest:
        raise InvalidError("after", f"there is no such event yet; the newest is {newest}")
    socket = web.WebSocketResponse(heartbeat=PING_SECONDS, timeout=1, max_msg_size=4096, compress=False)
    await socket.prepare(request)
    hub.sockets.add(socket)
    sending = asyncio.create_task(
        _send(request, socket, interest, newest if interest.after is None else interest.after)
    )
    try:
        async for _ in socket:  # reading answers pings, and notices the close
            pass
    finally:
        hub.sockets.discard(socket)
        sending.cancel()
    return socket


async def _send(
    request: web.Request, socket: web.WebSocketResponse, interest: Interest, position: int
) -> None:
    try:
        with contextlib.suppress(ConnectionError, TimeoutError):
            while True:
                batch = await request.app[HUB].after(position)
                position = batch[-1].id
                async with asyncio.timeout(SEND_SECONDS):
                    for event in filter(interest.covers, batch):
                        await socket.send_frame(
                            dump({name: getattr(event, name) for name in _FIELDS}), WSMsgType.TEXT
                        )
    except Exception:
        await socket.close(code=WSCloseCode.INTERNAL_ERROR)
        raise
    if request.transport:
        request.transport.abort()
