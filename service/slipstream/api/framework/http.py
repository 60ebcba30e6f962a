"""Reading requests and writing responses."""

import asyncio
import codecs
import operator
import re
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from functools import cache, partial, reduce
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec
import orjson
from aiohttp import web
from msgspec import Meta, Raw, Struct

from slipstream.common import conf, limits
from slipstream.common.dates import parse_when
from slipstream.common.errors import InvalidError
from slipstream.core.access import User
from slipstream.protocol.events import Event
from slipstream.services.context import Context
from slipstream.store.tables.tokens import Login

T = TypeVar("T")
CONTEXT = web.AppKey("context", Context)
USER = web.RequestKey("user", User)
LOGIN = web.RequestKey("login", Login)

JSON, LINES, TEXT = "application/json", "application/x-ndjson", "text/plain"
LAST_LINE = "application/vnd.slipstream.last-line+json"  # of a stream of lines, for clients that read JSON
_QUICK_BYTES = 1 << 16

WITHOUT_NUL = r"^[^\x00]*$"
Name = Annotated[str, Meta(max_length=1000, pattern=WITHOUT_NUL)]
Note = Annotated[str, Meta(max_length=limits.NOTE_LENGTH, pattern=WITHOUT_NUL)]
# Bounded, since the event loop iterates over it.
Several = Annotated[list[T], Meta(max_length=limits.LIST_LENGTH)]
UpdateMask = list[str] | None
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, Meta(ge=0, le=2**63 - 1)]
NULL: Raw = msgspec.field(default_factory=lambda: Raw(b"null"))  # a schema cannot show a Raw default
# JSON that is passed on as it is stored.
JsonValue = Annotated[orjson.Fragment, Meta(extra_json_schema={"description": "Any JSON value."})]
JsonObject = Annotated[
    orjson.Fragment, Meta(extra_json_schema={"type": "object", "additionalProperties": True})
]
RawObject = Annotated[Raw, Meta(extra_json_schema={"type": ["object", "null"], "additionalProperties": True})]
_NOTATION = {
    "`int` <=": "a whole number up to",
    "`int` >=": "a whole number from",
    "`int`": "a whole number",
    "`str` matching regex " + repr(WITHOUT_NUL): "text without NUL",
    "`str` of length <=": "text of a length up to",
    "`array` of length <=": "a list of a length up to",
    "`str`": "text",
    "`bool`": "true or false",
}


class Model(Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt field is refused, since ignoring it would give a wrong answer."""


def respond(body: object, status: int = 200) -> web.Response:
    return web.Response(body=dump(body), status=status, content_type="application/json")


def dump(body: object) -> bytes:
    return orjson.dumps(body, option=orjson.OPT_UTC_Z)


def preferred(request: web.Request, *offered: str) -> str:
    """The media type that comes first in the request's Accept, or else the first one offered."""
    return min(offered, key=(request.headers.get("Accept", "") + "".join(offered)).index)


def context_of(request: web.Request) -> Context:
    return request.app[CONTEXT]


def follow_events(app: web.Application, receive: Callable[[Sequence[Event]], None]) -> None:
    """Subscribes `receive` to the event feed for as long as the application runs."""

    async def subscribed(_: web.Application) -> AsyncIterator[None]:
        with app[CONTEXT].feed.subscribed(receive):
            yield

    app.cleanup_ctx.append(subscribed)


def _without_notation(problem: str) -> str:
    """Rewrites msgspec's error message, replacing its type notation with words."""
    for notation, words in _NOTATION.items():
        problem = problem.replace(notation, words)
    return problem[0].lower() + problem[1:]


def _invalid(error: msgspec.ValidationError, whole: str) -> InvalidError:
    problem, _, path = str(error).partition(" - at `$")
    named = re.search(r"field `(.*)`", problem)
    field = ".".join(filter(None, [path.strip("`."), named and named[1]]))
    return InvalidError(field or whole, _without_notation(problem))


async def read_body(request: web.Request, model: type[T]) -> T:
    try:
        return msgspec.json.decode((await request.read()).removeprefix(codecs.BOM_UTF8) or b"{}", type=model)
    except web.HTTPRequestEntityTooLarge:
        raise web.HTTPRequestEntityTooLarge(
            limits.REQUEST_BYTES,
            0,
            text=f"body: it is over the limit of {limits.REQUEST_BYTES // limits.MB} MB;"
            " split it, or pass the address of the data",
        ) from None
    except msgspec.ValidationError as error:
        raise _invalid(error, "body") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidError("body", str(error)) from None
    except RecursionError:
        raise InvalidError("body", conf.TOO_DEEP) from None


def convert(name: str, value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidError(name, _without_notation(str(error).partition(" - at `$")[0])) from None


@cache
def as_read(kind: Any) -> Any:
    """The type with which a request parameter is read: never None, and with integers that fit in Postgres."""
    if get_origin(kind) in (Union, UnionType):
        kind = reduce(operator.or_, (choice for choice in get_args(kind) if choice is not NoneType))
    return {int: Int32, list[int]: list[Int32]}.get(kind, kind)


def read_parameter(name: str, texts: list[str], kind: Any) -> Any:
    kind = as_read(kind)
    if kind is datetime:
        # An offset's + arrives as a space unless it was escaped.
        return read_date(name, re.sub(r"(?<=:\d\d) (?=\d\d:\d\d$)", "+", texts[0]), "UTC")
    return convert(name, texts if get_origin(kind) is list else texts[0], kind)


def read_date(field: str, text: str, zone: str, *, end: bool = False) -> datetime:
    try:
        return parse_when(text, zone, end=end)
    except ValueError as error:
        raise InvalidError(field, str(error)) from None


async def in_thread_if_large(size: int, work: Callable[[], T]) -> T:
    """Runs `work` on `size` bytes of JSON: in a thread if it is large enough to block the event loop."""
    return work() if size <= _QUICK_BYTES else await asyncio.to_thread(work)


async def read_conf(field: str, raw: Raw) -> str | None:
    """The JSON text as it was sent, so that no number or key order changes."""
    try:
        text = bytes(raw).decode()
    except UnicodeDecodeError as error:
        raise InvalidError(field, str(error)) from None
    if text == "null":
        return None
    await in_thread_if_large(len(text), partial(conf.check_text, field, text))
    return text


def fields_to_apply(body: Struct, update_mask: UpdateMask) -> set[str]:
    """The fields that a PATCH sent, limited to those in its update mask if it has one."""
    given = {name for name in body.__struct_fields__ if getattr(body, name) is not msgspec.UNSET}
    mask = {name for names in update_mask or () for name in names.split(",")}
    if unknown := mask.difference(body.__struct_fields__):
        raise InvalidError(
            "update_mask", f"{min(unknown)} cannot be changed; use {', '.join(body.__struct_fields__)}"
        )
    return given & mask if mask else given
