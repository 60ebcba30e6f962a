"""Lists that can be filtered, ordered and paged. Only values come from requests, and never SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import asyncpg

from slipstream.store.postgres.db import Db

BUNDLE = "dags-folder"


class Filter(NamedTuple):
    type: Any  # of its value
    sql: str  # with $ for the value


class Tally(NamedTuple):
    """A quicker way to count, for when no filters but these are used."""

    filters: frozenset[str]
    sql: str  # up to its WHERE


class Scope(NamedTuple):
    """Filters that must all match the same row of another table."""

    filters: frozenset[str]
    sql: str  # with {} for their conditions


class _Key(NamedTuple):
    sql: str
    descending: bool


@dataclass(frozen=True, kw_only=True)
class Listing:
    columns: str
    source: str
    details: str = ""  # joins that only the columns need, and so only the page pays for
    filters: Mapping[str, Filter]
    orders: Mapping[str, str]
    identity: str  # ends every order, so that pages neither repeat nor miss a row
    scopes: Sequence[Scope] = ()
    tallies: Sequence[Tally] = ()
    has_cursors: bool = False
    page_size: int = 50

    def _where(self, values: Mapping[str, object]) -> str:
        each = {name: f"({self.filters[name].sql})".replace("$", f"${n}") for n, name in enumerate(values, 1)}
        scoped = [
            scope.sql.format(" AND ".join(within))
            for scope in self.scopes
            if (within := [each.pop(name) for name in values if name in scope.filters])
        ]
        return " AND ".join([*each.values(), *scoped]) or "true"

    def _keys(self, order_by: Sequence[str]) -> list[_Key]:
        keys = [_Key(self.orders[name.removeprefix("-")], name[0] == "-") for name in order_by]
        for count, key in enumerate(keys, 1):
            if key.sql == self.identity:
                return keys[:count]
        return [*keys, _Key(self.identity, bool(keys) and keys[0].descending)]

    async def rows(
        self,
        db: Db,
        values: Mapping[str, object],
        order_by: Sequence[str] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> list[asyncpg.Record]:
        return await self._select(
            db, self._where(values), [*values.values()], self._keys(order_by), limit, offset
        )

    async def rows_after(
        self,
        db: Db,
        values: Mapping[str, object],
        order_by: Sequence[str],
        limit: int,
        place: Sequence[object],
        *,
        backwards: bool,
    ) -> list[asyncpg.Record]:
        """Return the rows after a position from `place_of`, nearest first.

        An empty position means the start.
        """
        keys = [_Key(key.sql, key.descending != backwards) for key in self._keys(order_by)]
        arguments, where = [*values.values()], self._where(values)
        if place:
            where += f" AND ({_beyond(list(zip(keys, place, strict=True)), arguments)})"
        return await self._select(db, where, arguments, keys, limit, 0, [key.sql for key in keys])

    def place_of(self, row: asyncpg.Record, order_by: Sequence[str]) -> tuple[object, ...]:
        """Return the position of a row that `rows_after` returned."""
        return row[-len(self._keys(order_by)) :]

    async def _select(
        self,
        db: Db,
        where: str,
        arguments: list[object],
        keys: Sequence[_Key],
        limit: int | None,
        offset: int,
        more: Sequence[str] = (),
    ) -> list[asyncpg.Record]:
        return await db.fetch(
            f"""
            SELECT {self.columns} {"".join(f", {sql} AS key_{n}" for n, sql in enumerate(more))}
            FROM {self.source} {self.details} WHERE {where}
            ORDER BY {", ".join(key.sql + " DESC" * key.descending for key in keys)}
            LIMIT ${len(arguments) + 1} OFFSET ${len(arguments) + 2}
            """,
            *(*arguments, limit, offset),
        )

    async def count(self, db: Db, values: Mapping[str, object]) -> int:
        quick = (tally.sql for tally in self.tallies if tally.filters.issuperset(values))
        counting = next(quick, f"SELECT count(*) FROM {self.source}")
        count: int | None = await db.fetchval(f"{counting} WHERE {self._where(values)}", *values.values())
        return count or 0


def _beyond(place: Sequence[tuple[_Key, object]], arguments: list[object]) -> str:
    """The condition for coming after a place in an order, in which NULL is the greatest value."""
    ((sql, descending), value), *rest = place
    if value is None and rest:
        tied = f"{sql} IS NULL AND ({_beyond(rest, arguments)})"
        return f"{sql} IS NOT NULL OR {tied}" if descending else tied
    arguments.append(value)
    further, bound = "<" if descending else ">", f"${len(arguments)}"
    if not rest:
        return f"{sql} {further} {bound}"
    beyond = f"{sql} {further}= {bound} AND ({sql} {further} {bound} OR ({_beyond(rest, arguments)}))"
    return beyond if descending else f"{beyond} OR {sql} IS NULL"


def ranges(kind: type, **columns: str) -> dict[str, Filter]:
    comparisons = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}
    return {
        f"{name}_{suffix}": Filter(kind, f"{column} {comparison} $")
        for name, column in columns.items()
        for suffix, comparison in comparisons.items()
    }


def like(column: str) -> Filter:
    """As in Airflow, a part of the text, in which % and _ are wildcards, | separates choices and ~ is all."""
    choices = "SELECT '%' || trim(part) || '%' FROM string_to_table($, '|') part WHERE trim(part) <> ''"
    return Filter(str, f"$ IN ('', '~') OR {column} ILIKE ANY(ARRAY({choices}))")


def _prefixed(column: str) -> Filter:
    choices = "SELECT trim(part) FROM string_to_table($, '|') part WHERE trim(part) <> ''"
    return Filter(str, f"$ IN ('', '~') OR {column} ^@ ANY(ARRAY({choices}))")


def patterns(**columns: str) -> dict[str, Filter]:
    """Airflow's two ways to search a column: `name_pattern` and `name_prefix_pattern`."""
    return {
        f"{name}_{suffix}": search(column)
        for name, column in columns.items()
        for suffix, search in (("pattern", like), ("prefix_pattern", _prefixed))
    }


def bundled() -> dict[str, Filter]:
    """Airflow can have several bundles of DAG files. Here there is one, with no version."""
    return {"bundle_name": Filter(str, f"$ = '{BUNDLE}'"), "bundle_version": Filter(str, "$::text IS NULL")}
