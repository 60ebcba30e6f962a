"""Task logs, read from their files piece by piece, so that any size costs the same memory."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypedDict
from urllib.parse import quote

from aiohttp import web
from msgspec import Meta
from msgspec.structs import asdict

from slipstream.api.framework import sockets
from slipstream.api.framework.http import (
    JSON,
    LINES,
    TEXT,
    Int32,
    Int64,
    Model,
    dump,
    follow_events,
    preferred,
)
from slipstream.api.framework.paths import INSTANCE, InstancePath, find_instance
from slipstream.api.framework.proxies import url_of
from slipstream.api.framework.routing import Routes
from slipstream.api.logs import log_files
from slipstream.api.logs.log_files import LogLine
from slipstream.api.logs.log_watch import Follower, LogWatch
from slipstream.common.errors import InvalidError, NotFoundError
from slipstream.common.ids import log_path
from slipstream.core.access import Action
from slipstream.core.states import FINISHED
from slipstream.services.context import Context
from slipstream.store.postgres.db import retry_on_outage
from slipstream.store.reads import listings

routes = Routes()
LOG = INSTANCE + "/logs/{try_number}"

RANGE_BYTES_AT_MOST = 1 << 20
SEARCH_SECONDS = 2
SEARCHES_AT_ONCE = 2

WATCH = web.AppKey("log_watch", LogWatch)
SEARCH_SLOTS = web.AppKey("search_slots", asyncio.Semaphore)


def set_up(app: web.Application) -> None:
    app[WATCH], app[SEARCH_SLOTS] = LogWatch(), asyncio.Semaphore(SEARCHES_AT_ONCE)
    follow_events(app, app[WATCH].receive)


class WhichTry(Model):
    dag_id: str
    dag_run_id: str
    task_id: str
    try_number: Int32 = 1
    map_index: Int32 = -1


class Try(NamedTuple):
    path: Path | None  # None if it has had no process
    is_over: bool  # also true for a try that will never be made
    state: str | None
    tries_made: int


async def _look_up(context: Context, which: WhichTry) -> Try:
    db, number = context.database.api, which.try_number
    ids = InstancePath(which.dag_id, which.dag_run_id, which.task_id, which.map_index)
    # The instance is read first. If it were read second, it might count a try that has just begun.
    instance = await find_instance(context, ids)
    made, state = instance["try_number"], instance["state"]
    for row in await listings.TRIES.rows(db, ids.filters | {"try_number": number}):
        path = context.settings.home / "logs" / log_path(row["log"])
        return Try(path, row["ended_at"] is not None, row["state"], made)
    return Try(None, made >= number or state in FINISHED, state if made == number else None, made)


async def _find(context: Context, which: WhichTry) -> Try:
    found = await _look_up(context, which)
    if not (found.path or 0 < which.try_number <= found.tries_made):
        raise NotFoundError(f"{which.task_id} has no try {which.try_number}; it has made {found.tries_made}")
    return found


class LogMessage(TypedDict):
    timestamp: str
    event: str


class WholeLog(TypedDict):
    content: list[LogMessage]
    continuation_token: str | None


def _render(
    path: Path | None,
    is_over: bool,
    media_type: str,
    position: int,
    tail_bytes: int | None,
    as_one_text: bool,
) -> Iterator[bytes]:
    begin, between, end = (b'"', b"", b'"') if as_one_text else (b"[", b",", b"]")
    if media_type == JSON:
        yield b'{"content":' + begin
    with log_files.opened(path) as log:
        for number, piece in enumerate(log.pieces(log.start_of(position, tail_bytes))):
            position, text = piece.end, piece.data.decode(errors="replace")
            if media_type == TEXT:
                yield text.encode()
            elif media_type == LINES:
                yield b"".join(dump(message) + b"\n" for message in _messages(piece))
            else:
                yield between * bool(number) + dump(text if as_one_text else _messages(piece))[1:-1]
    if media_type == JSON:
        yield end + b',"continuation_token":' + dump(None if is_over else str(position)) + b"}"


def _messages(piece: log_files.Piece) -> list[LogMessage]:
    return [{"timestamp": line["timestamp"], "event": line["event"]} for line in piece.lines()]


@routes.get(LOG, Action.READ_DAGS, media=[LINES, TEXT])
async def get_log(
    request: web.Request,
    context: Context,
    which: WhichTry,
    token: Annotated[Int64, Meta(description="A `continuation_token`: where the last answer ended.")] = 0,
    tail_bytes: Int64 | None = None,
    full_content: Annotated[bool, Meta(description="The answer always goes to the present end.")] = False,
) -> WholeLog | web.StreamResponse:
    """A try's log, up to its present end."""
    return await stream_log(request, context, which, preferred(request, JSON, LINES, TEXT), token, tail_bytes)


async def stream_log(
    request: web.Request,
    context: Context,
    which: WhichTry,
    media_type: str,
    token: int,
    tail_bytes: int | None = None,
    *,
    as_one_text: bool = False,
) -> web.StreamResponse:
    found = await _find(context, which)
    return await send_log(
        request, found.path, found.is_over, media_type, token, tail_bytes, as_one_text=as_one_text
    )


async def send_log(
    request: web.Request,
    path: Path | None,
    is_over: bool,
    media_type: str,
    token: int,
    tail_bytes: int | None,
    *,
    as_one_text: bool = False,
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": f"{media_type}; charset=utf-8"})
    await response.prepare(request)
    body = _render(path, is_over, media_type, token, tail_bytes, as_one_text)
    with contextlib.suppress(ConnectionError):
        while request.method != "HEAD" and (chunk := await asyncio.to_thread(next, body, b"")):
            await response.write(chunk)
    return response


class LogRange(TypedDict):
    content: list[LogLine]
    start: int
    end: int
    size: int
    has_process: bool


@routes.get(LOG + "/range", Action.READ_DAGS)
async def get_log_range(
    context: Context,
    which: WhichTry,
    before: Int64 | None = None,
    after: Int64 | None = None,
    size: Annotated[int, Meta(ge=1, le=RANGE_BYTES_AT_MOST)] = log_files.PIECE_BYTES,
) -> LogRange:
    """About `size` bytes of lines that end at `before` or begin at `after`. By default, the last."""
    if before is not None and after is not None:
        raise InvalidError("before", "give it or after, but not both")
    path = (await _find(context, which)).path

    def read() -> LogRange:
        with log_files.opened(path) as log:
            end = log.size if before is None else before
            piece = log.before(end, size) if after is None else log.after(after, size)
        return {
            "content": piece.lines(),
            "start": piece.start,
            "end": piece.end,
            "size": log.size,
            "has_process": path is not None,
        }

    return await asyncio.to_thread(read)


class LogSearch(TypedDict):
    matches: list[LogLine]
    next_offset: int | None
    size: int


@routes.get(LOG + "/search", Action.READ_DAGS)
async def search_log(
    request: web.Request,
    context: Context,
    which: WhichTry,
    text: Annotated[str, Meta(min_length=1, max_length=200)],
    offset: Int64 = 0,
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100,
    match_case: bool = False,
) -> LogSearch:
    """The lines that hold a text. Unless `next_offset` is null, there is more to search from there."""
    path = (await _find(context, which)).path

    def search() -> LogSearch:
        with log_files.opened(path) as log:
            matches, next_offset = log_files.search(
                log, text, offset, match_case=match_case, at_most=limit, seconds=SEARCH_SECONDS
            )
        return {"matches": matches, "next_offset": next_offset, "size": log.size}

    async with request.app[SEARCH_SLOTS]:  # the scheduler shares the thread pool
        return await asyncio.to_thread(search)


@routes.get(LOG + "/download", Action.READ_DAGS, media=[TEXT])
async def download_log(context: Context, which: WhichTry) -> web.StreamResponse:
    """A try's log as a file."""
    path = (await _find(context, which)).path
    index = [] if which.map_index == -1 else [str(which.map_index)]
    name = "_".join([which.dag_id, which.dag_run_id, which.task_id, *index, f"try{which.try_number}.log"])
    headers = {
        "Content-Type": f"{TEXT}; charset=utf-8",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
    }
    if path is not None and await asyncio.to_thread(Path.exists, path):
        return web.FileResponse(path, headers=headers)
    return web.Response(headers=headers)


class NewLogLines(TypedDict):
    type: Literal["lines"]
    start: int
    end: int
    content: list[LogLine]


class LogKeepAlive(TypedDict):
    type: Literal["keepalive"]


class LogEnd(TypedDict):
    type: Literal["end"]
    state: str | None


@routes.get(LOG + "/follow", Action.READ_DAGS, media=[TEXT, LINES])
async def follow_log(
    request: web.Request,
    context: Context,
    which: WhichTry,
    offset: Int64 = 0,
    tail_bytes: Int64 | None = None,
    keepalive: sockets.KeepAlive | None = None,
) -> Annotated[
    web.StreamResponse,
    sockets.Sends(NewLogLines, LogKeepAlive, LogEnd, sockets.Interrupted, by_websocket=True),
]:
    """A try's lines as they are written, until it ends: over a websocket, or else as lines of JSON."""
    if which.try_number < 1:
        raise InvalidError("try_number", "tries are numbered from 1")
    found = await _look_up(context, which)
    start = await asyncio.to_thread(_start, found.path, offset, tail_bytes)
    url = url_of(request, LOG + "/follow").with_query(request.query).without_query_params("tail_bytes")
    position = sockets.Position(f"a log of the run {which.dag_run_id}", url, "offset", start)
    tail = partial(_tail, context, request.app[WATCH], which, position)
    if sockets.is_websocket(request):
        return await sockets.serve_websocket(
            request, tail(sockets.KeepAliveTimer(keepalive), sockets.frame), position
        )
    timer = sockets.KeepAliveTimer(keepalive or sockets.LINES_KEEPALIVE_SECONDS)
    return await sockets.serve_lines(request, tail(timer, sockets.line), position)


def _start(path: Path | None, offset: int, tail_bytes: int | None) -> int:
    with log_files.opened(path) as log:
        return log.start_of(offset, tail_bytes)


def _next_lines(path: Path, position: int) -> tuple[bytes, int] | None:
    with log_files.opened(path) as log:
        if not (piece := log.after(position)).data:
            return None
    return dump(NewLogLines(type="lines", start=piece.start, end=piece.end, content=piece.lines())), piece.end


async def _tail(
    context: Context,
    watch: LogWatch,
    which: WhichTry,
    position: sockets.Position,
    timer: sockets.KeepAliveTimer,
    wrap: Callable[[bytes], bytes],
) -> AsyncGenerator[bytes]:
    follower = Follower(which.dag_id, which.dag_run_id, which.task_id, which.map_index)
    with watch.waking(follower):
        while True:
            follower.woken.clear()
            if timer.is_due():
                yield wrap(dump(LogKeepAlive(type="keepalive")))
                timer.reset()
            if follower.task_changed:  # checked before the file is read, so that the last lines are in it
                follower.task_changed = False
                try:
                    found = await retry_on_outage("follow a log", partial(_look_up, context, which))
                except NotFoundError:  # deleted, or replaced by its mapped instances
                    found = Try(None, True, None, 0)
                if found.path and not found.is_over and not follower.path:
                    watch.watch_file(follower, found.path)
            while found.path and (more := await asyncio.to_thread(_next_lines, found.path, position.value)):
                message, position.value = more
                yield wrap(message)
                timer.reset()
            if found.is_over:
                yield wrap(dump(LogEnd(type="end", state=found.state)))
                return
            await timer.wait(follower.woken)


def redirect_to_log(request: web.Request, which: WhichTry) -> web.Response:
    url = url_of(request, LOG, **asdict(which)).with_query(map_index=which.map_index)
    return web.Response(status=302, headers={"Location": str(url)})
