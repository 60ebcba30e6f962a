"""The stream of events. Each client has only a position in the log, so a slow one costs no memory."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

from aiohttp import web
from msgspec import field

from slipstream.api.framework import sockets
from slipstream.api.framework.http import CONTEXT, LINES, TEXT, Int64, Model, dump, follow_events
from slipstream.api.framework.proxies import url_of
from slipstream.api.framework.routing import ALL, Routes
from slipstream.api.monitoring.health_stream import HealthMessage, HealthStream
from slipstream.common.errors import ForbiddenError, InvalidError
from slipstream.core.access import LOWEST_ROLE, Action, User, authorize, may
from slipstream.protocol.endings import Ending, masked
from slipstream.protocol.events import PUBLIC_TYPES, Event
from slipstream.services.context import Context
from slipstream.store.postgres import events
from slipstream.store.postgres.db import retry_on_outage

routes = Routes()

PATH = "/api/v2/events"
RECENT = 5_000  # events kept in memory; a client further behind reads from the database
_FIELDS = ("id", "at", "type", "dag_id", "run_id", "task_id", "map_index", "try_number", "state")
_NEEDED_TO_READ = {
    **dict.fromkeys(PUBLIC_TYPES, Action.FOLLOW_RUN),
    **dict.fromkeys(("backfill", "asset", "answer", "import_error", "note", "xcom"), Action.READ_DAGS),
    "callback": Action.READ_DAGS,
    **dict.fromkeys(("pool", "worker"), Action.READ_SERVER),
    "variable": Action.READ_VARIABLES,
    "connection": Action.MANAGE_SECRETS,
    "webhook": Action.MANAGE_WEBHOOKS,
    **dict.fromkeys(("user", "token"), Action.MANAGE_USERS),
}
_Type: Any = Literal[*_NEEDED_TO_READ]


class EventMessage(TypedDict):
    id: int
    at: datetime
    type: _Type
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    try_number: int | None
    state: str | None
    subject: NotRequired[str | None]
    ending: NotRequired[Ending]


class KeepAliveMessage(TypedDict):
    type: Literal["keepalive"]
    id: int


class Message:
    """An event, which is encoded when the first client wants it."""

    def __init__(self, event: Event, mask: Callable[[str], str]) -> None:
        self.event, self._mask = event, mask
        self._encoded: bytes | None = None

    @property
    def encoded(self) -> bytes:
        """Text from tasks is masked anew each time, since a secret in it may have become known since."""
        ending = self.event.ending
        if self._encoded is None or self.event.subject or (ending and ending["failed_tasks"]):
            self._encoded = self._encode()
        return self._encoded

    def _encode(self) -> bytes:
        fields = {name: getattr(self.event, name) for name in _FIELDS}
        if self.event.ending:
            fields["ending"] = masked(self.event.ending, self._mask)
        if self.event.type not in PUBLIC_TYPES:
            subject = self.event.subject  # a task may put anything in an asset's URI
            fields |= {"dag_id": self.event.dag_id or None, "subject": subject and self._mask(subject)}
        return dump(fields)


class EventFilter(NamedTuple):
    wrap: Callable[[bytes], bytes]  # makes a websocket's frame or a line of a message
    types: frozenset[str]
    states: frozenset[str]
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    run: int | None  # the key of a run, which unlike its id does not pass to a later run

    def covers(self, event: Event) -> bool:
        return (
            event.type in self.types
            and (not self.states or (event.state or "none") in self.states)
            and self.dag_id in (None, event.dag_id)
            and self.run_id in (None, event.run_id)
            and self.task_id in (None, event.task_id)
            and self.run in (None, event.run)
        )


class Batch(NamedTuple):
    frames: bytes
    last_id: int

    @classmethod
    def of(cls, messages: Sequence[Message], event_filter: EventFilter) -> "Batch":
        covered = (message.encoded for message in messages if event_filter.covers(message.event))
        return cls(b"".join(map(event_filter.wrap, covered)), messages[-1].event.id)


class EventHub:
    def __init__(self, context: Context, health_stream: HealthStream) -> None:
        self._context, self._health_stream = context, health_stream
        self._recent: deque[Message] = deque(maxlen=RECENT)
        self._clients: set[asyncio.Event] = set()
        # The newest batch is cached by filter, since most clients that keep up have the same filter as
        # another.
        self._newest: Sequence[Message] = ()
        self._newest_for: dict[EventFilter, Batch] = {}
        self._catching_up = asyncio.Lock()  # so that many resuming clients use only one database connection

    def _messages(self, logged: Sequence[Event]) -> list[Message]:
        return [Message(event, self._context.secrets.mask) for event in logged]

    def receive(self, arrived: Sequence[Event]) -> None:
        self._newest, self._newest_for = self._messages(arrived), {}
        self._recent += self._newest
        for woken in self._clients:
            woken.set()

    async def frames(
        self,
        event_filter: EventFilter,
        position: sockets.Position,
        timer: sockets.KeepAliveTimer,
        *,
        with_health: bool,
    ) -> AsyncGenerator[bytes]:
        woken, health = asyncio.Event(), None
        with contextlib.ExitStack() as leaving:
            self._clients.add(woken)
            leaving.callback(self._clients.remove, woken)
            if with_health:
                leaving.enter_context(self._health_stream.waking(woken))
            while True:
                if timer.is_due():
                    yield event_filter.wrap(dump(KeepAliveMessage(type="keepalive", id=position.value)))
                    timer.reset()
                if with_health and (latest := self._health_stream.message) and latest is not health:
                    yield event_filter.wrap(health := latest)
                if self._context.feed.position <= position.value:
                    woken.clear()
                    await timer.wait(woken)
                    continue
                frames, position.value = await self._after(position.value, event_filter)
                if frames:
                    yield frames
                    timer.reset()
                if self._context.feed.position > position.value:
                    await asyncio.sleep(0)  # lets other clients run

    async def _after(self, position: int, event_filter: EventFilter) -> Batch:
        """The next batch after `position`, where a later event must exist.

        Event ids have no gaps, so the difference of two ids is an index into the recent events.
        """
        behind = self._context.feed.position - position
        if behind == len(self._newest):
            if event_filter not in self._newest_for:
                self._newest_for[event_filter] = Batch.of(self._newest, event_filter)
            return self._newest_for[event_filter]
        if behind <= len(self._recent):
            start = len(self._recent) - behind
            return Batch.of([*islice(self._recent, start, start + events.PAGE)], event_filter)
        async with self._catching_up:
            pool = self._context.database.api
            stored = await retry_on_outage("send events", lambda: events.events_after(pool, position))
        if not stored or stored[-1].id != position + len(stored):
            raise sockets.GoneError(_no_longer_kept(position))
        return Batch.of(self._messages(stored), event_filter)


HUB = web.AppKey("hub", EventHub)


def set_up(app: web.Application) -> None:
    hub = app[HUB] = EventHub(app[CONTEXT], HealthStream(app))
    follow_events(app, hub.receive)


def _no_longer_kept(position: int) -> str:
    return f"the events after {position} are no longer kept; connect without after, and read the state anew"


class Wanted(Model):
    dag_id: str = ALL
    run_id: str = ALL
    task_id: str = ALL
    type: list[_Type] = field(default_factory=list)
    state: list[str] = field(default_factory=list)
    after: Int64 | None = None
    keepalive: sockets.KeepAlive | None = None
    health: bool = False


@routes.get(PATH, Action.FOLLOW_RUN, media=[TEXT, LINES])
async def stream_events(
    request: web.Request, context: Context, user: User, wanted: Wanted
) -> Annotated[
    web.StreamResponse,
    sockets.Sends(EventMessage, KeepAliveMessage, HealthMessage, sockets.Interrupted, by_websocket=True),
]:
    """Each change as one JSON message: over a websocket, or as lines if `Accept` asks for them."""
    if wanted.health:
        authorize(user, Action.READ_SERVER, None)
    dag_id, run_id, task_id = (
        None if name in ("", ALL) else name for name in (wanted.dag_id, wanted.run_id, wanted.task_id)
    )
    if scope := user.only_run:
        dag_id, run_id = dag_id or scope.dag_id, run_id or scope.run_id
        scope.check_ids(dag_id, run_id)
    for kind in wanted.type:
        if not may(user, action := _NEEDED_TO_READ[kind], None):
            raise ForbiddenError(f"events of the type {kind} need the role {LOWEST_ROLE[action]}")
    newest = await events.last_event_id(context.database.api)
    position = newest if wanted.after is None else wanted.after
    if position > newest:
        raise InvalidError("after", f"there is no such event yet; the newest is {newest}")
    if position < newest and not await events.has_event(context.database.api, position + 1):
        raise web.HTTPGone(text=_no_longer_kept(position))
    ids = (dag_id, run_id, task_id, scope.key if scope else None)
    # A browser fetches this URL to learn why a handshake failed, and must not get an endless answer.
    as_lines = request.headers.get("Accept") in (LINES, TEXT) and not sockets.is_websocket(request)
    wrap = sockets.line if as_lines else sockets.frame
    event_filter = EventFilter(wrap, frozenset(wanted.type or PUBLIC_TYPES), frozenset(wanted.state), *ids)
    timer = sockets.KeepAliveTimer(
        wanted.keepalive or (sockets.LINES_KEEPALIVE_SECONDS if as_lines else None)
    )
    subject = f"the run {run_id}" if run_id else "the events"
    reached = sockets.Position(subject, url_of(request, PATH).with_query(request.query), "after", position)
    frames = request.app[HUB].frames(event_filter, reached, timer, with_health=wanted.health)
    return await (sockets.serve_lines if as_lines else sockets.serve_websocket)(request, frames, reached)
