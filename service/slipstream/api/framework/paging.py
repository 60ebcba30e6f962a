"""Pagination of lists, by offset or by cursor."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar

import asyncpg
import msgspec
from msgspec import Meta, Struct

from slipstream.api.framework.http import Int64
from slipstream.common import limits
from slipstream.common.errors import InvalidError
from slipstream.store.postgres.db import Db
from slipstream.store.reads.list_queries import Listing

T = TypeVar("T")
Limit = Annotated[int, Meta(ge=0, le=limits.PAGE_LENGTH)]
_Cursor = Annotated[
    str, Meta(description="Empty for the first page, and then a `next_cursor` or `previous_cursor`.")
]


class Counted(TypedDict):
    total_entries: int


class Paginated(TypedDict):
    """With a cursor there is no total, and `next_cursor` is null only on the last page."""

    total_entries: int | None
    next_cursor: str | None
    previous_cursor: str | None


class Rows(NamedTuple):
    rows: list[asyncpg.Record]
    total: int


class _CursorPosition(Struct, array_like=True):
    order_by: list[str]
    backwards: bool
    values: tuple[object, ...]

    def as_cursor(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode()


@dataclass
class Page:
    db: Db
    listing: Listing
    filters: dict[str, Any]
    limit: int
    order_by: Sequence[str] = ()
    offset: int = 0
    cursor: str | None = None

    def __post_init__(self) -> None:
        self.order_by = [*dict.fromkeys(name for names in self.order_by for name in names.split(","))]
        if unknown := [name for name in self.order_by if name.removeprefix("-") not in self.listing.orders]:
            offered = ", ".join(self.listing.orders)
            raise InvalidError("order_by", f"cannot order by {unknown[0]!r}; use {offered}")

    async def read(self) -> Rows:
        rows = await self.listing.rows(self.db, self.filters, self.order_by, self.limit, self.offset)
        if len(rows) < self.limit and (rows or not self.offset):
            return Rows(rows, self.offset + len(rows))
        return Rows(rows, await self.listing.count(self.db, self.filters))

    async def show(self, shape: Callable[[asyncpg.Record], T]) -> tuple[list[T], int]:
        rows, total = await self.read()
        return [shape(row) for row in rows], total

    async def read_paginated(self) -> tuple[list[asyncpg.Record], Paginated]:
        """Reads the page and its pagination fields, for listings that support cursors."""
        if self.cursor is None:
            rows, total = await self.read()
            return rows, {"total_entries": total, "next_cursor": None, "previous_cursor": None}
        if self.offset or not self.limit:
            raise InvalidError("cursor", "it takes a limit above 0, and no offset")
        order = list(self.order_by)
        try:
            start = _CursorPosition(order, False, ())
            if self.cursor:
                start = msgspec.msgpack.decode(base64.urlsafe_b64decode(self.cursor), type=_CursorPosition)
            if start.order_by != order:
                raise InvalidError("cursor", "it was given for another order_by")
            rows = await self.listing.rows_after(
                self.db, self.filters, order, self.limit + 1, start.values, backwards=start.backwards
            )
        except (ValueError, RecursionError, msgspec.DecodeError, asyncpg.DataError):
            raise InvalidError("cursor", "it is not one that this list gave") from None
        rows, more = rows[: self.limit], len(rows) > self.limit

        def beside(row: int, *, backwards: bool) -> str | None:
            return _CursorPosition(order, backwards, self.listing.place_of(rows[row], order)).as_cursor()

        onward = beside(-1, backwards=start.backwards) if more else None
        back = beside(0, backwards=not start.backwards) if rows and start.values else None
        if start.backwards:
            return rows[::-1], {"total_entries": None, "next_cursor": back, "previous_cursor": onward}
        return rows, {"total_entries": None, "next_cursor": onward, "previous_cursor": back}


@cache
def paging_parameters(*, has_cursors: bool) -> dict[str, Any]:
    by_offset = {"limit": Limit, "offset": Int64, "order_by": list[str]}
    return by_offset | {"cursor": _Cursor} if has_cursors else by_offset
