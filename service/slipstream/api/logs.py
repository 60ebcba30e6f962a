"""Task logs, streamed from their files piece by piece, so that any size costs the same memory."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from aiohttp import web

from slipstream.api import http
from slipstream.api.http import Int32, Int64, Model, context_of, dump, read_query
from slipstream.api.instances import INSTANCE, Indexed, find_instance, instance_in_path
from slipstream.core.errors import NotFoundError
from slipstream.core.ids import log_path
from slipstream.store import listings

routes = web.RouteTableDef()

PIECE_BYTES = 64 << 10
_LINK = "/dags/{dag_id}/runs/{dag_run_id}/tasks/{task_id}"
_STAMP = len("2027-01-02T03:04:05.678Z")
_TEXT, _LINES, _JSON = "text/plain", "application/x-ndjson", "application/json"


class LogQuery(Indexed, kw_only=True):
    token: Int64 = 0  # a `continuation_token`: where the last answer ended
    tail_bytes: Int64 | None = None
    full_content: bool = False  # the answer always goes to the log's present end


class _Reader:
    """Whole lines, up to the end that the file had when it was opened."""

    def __init__(self, path: Path | None, query: LogQuery) -> None:
        self._path, self._tail = path, query.tail_bytes
        self.position = query.token

    def pieces(self) -> Iterator[list[str]]:
        if self._path is None:
            return
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(min(self.position, size))
            if self._tail is not None and size - self._tail > self.position:
                file.seek(size - self._tail - 1)
                file.readline()
            while (start := file.tell()) < size:
                piece = (file.read(PIECE_BYTES) + file.readline()).rpartition(b"\n")[0]
                if not piece:
                    return
                self.position = start + len(piece) + 1
                yield piece.decode(errors="replace").split("\n")
                file.seek(self.position)


def _render(reader: _Reader, media_type: str, *, live: bool) -> Iterator[bytes]:
    opening = b'{"content":['
    for lines in reader.pieces():
        if media_type == _TEXT:
            yield "\n".join([*lines, ""]).encode()
            continue
        messages = [{"timestamp": line[:_STAMP], "event": line[_STAMP + 1 :]} for line in lines]
        if media_type == _LINES:
            yield b"".join(dump(message) + b"\n" for message in messages)
        else:
            yield opening + dump(messages)[1:-1]
            opening = b","
    if media_type == _JSON:
        token = dump(str(reader.position) if live else None)
        yield opening.removeprefix(b",") + b'],"continuation_token":' + token + b"}"


@routes.get(INSTANCE + "/logs/{try_number}")
async def get_log(request: web.Request) -> web.StreamResponse:
    context, query = context_of(request), read_query(request, LogQuery)
    which, number = (
        instance_in_path(request, query),
        http.convert("try_number", request.match_info["try_number"], Int32),
    )
    tries = await listings.TRIES.rows(context.database.api, which | {"try_number": number})
    if not tries and not 0 < number <= (made := (await find_instance(request, which))["try_number"]):
        raise NotFoundError(f"{which['task_id']} has no try {number}; it has made {made}")
    path = context.settings.home / "logs" / log_path(tries[-1]["log"]) if tries else None
    accepted = request.headers.get("Accept", "")
    media_type = min((_JSON, _LINES, _TEXT), key=lambda kind: (accepted + _JSON + _LINES + _TEXT).index(kind))
    response = web.StreamResponse(
        headers={"Content-Type": f"{media_type}; charset=utf-8", "X-Content-Type-Options": "nosniff"}
    )
    await response.prepare(request)
    body = _render(_Reader(path, query), media_type, live=bool(tries) and tries[-1]["ended_at"] is None)
    with contextlib.suppress(ConnectionError):
        while chunk := await asyncio.to_thread(next, body, b""):
            await response.write(chunk)
    return response


class LinkQuery(Model):
    try_number: Int32 = 1


@routes.get(_LINK)
@routes.get(_LINK + r"/mapped/{map_index:\d+}")
async def follow_log_url(request: web.Request) -> NoReturn:
    """Where `ti.log_url` points."""
    which, number = instance_in_path(request, Indexed()), read_query(request, LinkQuery).try_number
    path = INSTANCE.format_map({name: quote(str(value), safe="") for name, value in which.items()})
    raise web.HTTPFound(f"{path}/logs/{number}?map_index={which['map_index']}")
