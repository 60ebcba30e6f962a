"""The routes that report how much is stored and that delete old history."""

import asyncio
import contextlib
import time
from collections import Counter
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import msgspec
from aiohttp import web
from msgspec import Meta, field

from slipstream.actions.cleaning import STEPS, Place, clean_some, pause_afterwards
from slipstream.api.framework import http
from slipstream.api.framework.http import CONTEXT, Model, Name, Several
from slipstream.api.framework.routing import Routes
from slipstream.common.errors import InvalidError
from slipstream.core.access import Action, User
from slipstream.core.retention import ITEMS, KINDS, Cleaning, Item, Kind
from slipstream.protocol.events import about
from slipstream.scheduler.retention import days_kept
from slipstream.services.context import Context
from slipstream.store.maintenance.sizes import Sizes, read_sizes
from slipstream.store.postgres.db import OUTAGES, Pool
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import dags

routes = Routes()

REQUEST_SECONDS = 2
SIZES_GOOD_FOR_SECONDS = 60


class RecentSizes:
    """Caches the storage sizes and refreshes them in the background, so that the health probe never waits."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._due = pool, 0.0
        self._sizes: Sizes | None = None
        self._reading: asyncio.Task[None] | None = None

    def get(self) -> Sizes | None:
        if time.monotonic() >= self._due and (not self._reading or self._reading.done()):
            self._reading = asyncio.create_task(self._read())
        return self._sizes

    async def _read(self) -> None:
        with contextlib.suppress(*OUTAGES):
            self._sizes = await read_sizes(self._pool)
            self._due = time.monotonic() + SIZES_GOOD_FOR_SECONDS


SIZES = web.AppKey("sizes", RecentSizes)


def set_up(app: web.Application) -> None:
    app[SIZES] = RecentSizes(app[CONTEXT].database.api)


class Storage(TypedDict):
    bytes: Sizes
    days_kept: dict[str, int | None]


@routes.get("/api/v2/storage", Action.READ_SERVER)
async def get_storage(context: Context) -> Storage:
    """The sizes of the tables and the logs, and how long this server keeps each kind; null is for ever."""
    kept = {str(kind): days for kind, days in days_kept(context.settings).items()}
    return {"bytes": await read_sizes(context.database.api), "days_kept": kept}


class CleanBody(Model):
    before: Name
    dry_run: bool = True
    kinds: Annotated[Several[Kind], Meta(min_length=1)] | None = None
    dag_ids: Annotated[Several[Name], Meta(min_length=1)] | None = None
    exclude_dag_ids: Several[Name] = field(default_factory=list)
    cursor: Annotated[str, Meta(max_length=10_000)] | None = None


class Cleaned(TypedDict):
    before: datetime
    counts: dict[str, int]
    cursor: str | None


@routes.post("/api/v2/storage/clean", Action.CLEAN_HISTORY)
async def clean(context: Context, user: User, body: CleanBody) -> Cleaned:
    """Counts or deletes old history for about two seconds. To go on, send the same again with the answer's
    `before` and `cursor`, until that is null."""
    cleaning, counts = await _read_cleaning(context, body), Counter[Item]()
    place: Place | None = _read_cursor(body.cursor, cleaning)
    if not cleaning.dry_run:
        await log_changes(context.database.api, [about("history", user.name, "cleaned", _in_words(cleaning))])
    deadline = time.monotonic() + REQUEST_SECONDS
    while place:
        async with pause_afterwards(1):
            place = await clean_some(context, user, cleaning, place, counts)
        if time.monotonic() > deadline:
            break
    return {
        "before": cleaning.before,
        "counts": {item: counts[item] for item in ITEMS},
        "cursor": msgspec.json.encode(place).hex() if place else None,
    }


async def _read_cleaning(context: Context, body: CleanBody) -> Cleaning:
    cleaning = Cleaning(
        before=min(http.read_date("before", body.before, "UTC"), context.now()).astimezone(UTC),
        kinds=frozenset(body.kinds or KINDS),
        dry_run=body.dry_run,
        dag_ids=body.dag_ids,
        exclude_dag_ids=body.exclude_dag_ids,
    )
    if cleaning.is_of_all_dags:
        return cleaning
    by_dag = {step.kind for step in STEPS if step.is_by_dag}
    if whole := set(body.kinds or ()) - by_dag:
        raise InvalidError("kinds", f"{min(whole)} can be cleaned only for all DAGs at once")
    named = {*(body.dag_ids or ()), *body.exclude_dag_ids}
    if unknown := named - {dag.dag_id for dag in await dags.dags_named(context.database.api, named)}:
        # A mistyped exclusion would protect nothing.
        raise await dags.no_such_dag(context.database.api, min(unknown))
    return msgspec.structs.replace(cleaning, kinds=cleaning.kinds & by_dag)


def _read_cursor(cursor: str | None, cleaning: Cleaning) -> Place:
    with contextlib.suppress(ValueError, msgspec.DecodeError):
        place = msgspec.json.decode(bytes.fromhex(cursor), type=Place) if cursor else Place()
        is_chosen = place.dag_id is None or (
            place.dag_id in (cleaning.dag_ids or [place.dag_id])
            and place.dag_id not in cleaning.exclude_dag_ids
        )
        if 0 <= place.step < len(STEPS) and 0 <= place.key < 2**63 and is_chosen:
            return place
    raise InvalidError("cursor", "it is not from an answer to this request")


def _in_words(cleaning: Cleaning) -> str:
    words = (
        f"{', '.join(kind for kind in KINDS if kind in cleaning.kinds)} before {cleaning.before.isoformat()}"
    )
    if cleaning.dag_ids:
        words += f" of {', '.join(cleaning.dag_ids)}"
    return f"{words} except of {', '.join(cleaning.exclude_dag_ids)}" if cleaning.exclude_dag_ids else words
