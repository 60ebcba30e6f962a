"""The routes of XComs."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, NotRequired, cast

import asyncpg
from msgspec import Meta, Raw
from msgspec.structs import replace
from orjson import Fragment

from slipstream.api.framework.etags import UNCONDITIONAL, ETag
from slipstream.api.framework.http import WITHOUT_NUL, Int32, JsonValue, Model
from slipstream.api.framework.paging import Counted, Page
from slipstream.api.framework.paths import INSTANCE, InstancePath, RunPath, check_exists, find_instance
from slipstream.api.framework.routing import Routes
from slipstream.api.runs.schemas import OfRun, of_run
from slipstream.common import limits, values
from slipstream.common.errors import ConflictError, InvalidError, NotFoundError
from slipstream.common.masking import MASK
from slipstream.core.access import Action, User
from slipstream.core.dag.mapping import sources
from slipstream.protocol.events import about
from slipstream.services.context import Context
from slipstream.store.engine import edits
from slipstream.store.postgres.db import Db
from slipstream.store.postgres.events import log_changes
from slipstream.store.reads import listings
from slipstream.store.tables import xcoms

routes = Routes()
XCOM = INSTANCE + "/xcomEntries/{xcom_key:.+}"
PREVIEW_BYTES, PREVIEWS_BYTES = 20_000, 1_000_000


class XComEntry(OfRun):
    run_id: str
    task_id: str
    task_display_name: str
    map_index: int
    key: str
    timestamp: datetime


class XComResponse(XComEntry):
    value: JsonValue


def _show(context: Context, row: asyncpg.Record) -> XComEntry:
    return {
        **of_run(row),
        "run_id": row["run_id"],
        "task_id": row["task_id"],
        "task_display_name": row["task_id"],
        "map_index": row["map_index"],
        "key": context.secrets.mask(row["key"]),
        "timestamp": row["at"],
    }


async def _learn_secrets(context: Context) -> None:
    """Loads new secrets to mask.

    Call it after reading values, since another server may have just stored one.
    """
    await context.secrets.learn_remembered(context.database.api)


def _shown_value(context: Context, stored: str, *, stringify: bool = False) -> Fragment:
    plain = context.secrets.mask_json(values.plain(stored))
    # This uses the standard library, since orjson would turn a huge integer into a float.
    return Fragment(json.dumps(str(json.loads(plain))) if stringify else plain)


async def returned_by(context: Context, run: asyncpg.Record, task_ids: Sequence[str]) -> dict[str, Fragment]:
    """The tasks' results as they are shown, for a row of `listings.RUNS`."""
    db = context.database.api
    tasks = (await context.versions.get(db, run["version"])).graph.tasks
    (found,) = (await xcoms.return_values(db, [run["id"]], task_ids, tasks)).values()
    await _learn_secrets(context)
    return {name: await asyncio.to_thread(_shown_value, context, stored) for name, stored in found.items()}


class XComList(Counted):
    xcom_entries: list[XComEntry]


@routes.get(INSTANCE + "/xcomEntries", Action.READ_DAGS)
async def list_xcoms(context: Context, path: RunPath, page: Annotated[Page, listings.XCOMS]) -> XComList:
    shown, total = await page.show(partial(_show, context))
    if not shown:
        await check_exists(context, path.dag_id, path.dag_run_id)
    return {"xcom_entries": shown, "total_entries": total}


class XComPreview(XComEntry):
    size: int
    value: NotRequired[JsonValue]


class XComPreviewList(Counted):
    xcom_entries: list[XComPreview]


@routes.get(INSTANCE + "/xcomPreviews", Action.READ_DAGS)
async def list_xcom_previews(
    context: Context, path: RunPath, page: Annotated[Page, listings.XCOMS]
) -> XComPreviewList:
    """XComs with their stored sizes in bytes, and the values of up to 20 kB, to 1 MB in all."""
    rows, total = await page.read()
    if not rows:
        await check_exists(context, path.dag_id, path.dag_run_id)
    by_key = {(row["instance"], row["key"]): row for row in rows}
    found = await xcoms.read_small_xcoms(context.database.api, list(by_key), PREVIEW_BYTES, PREVIEWS_BYTES)
    await _learn_secrets(context)

    def show(key: tuple[int, str]) -> XComPreview:
        size, stored = found[key]
        preview = cast(XComPreview, {**_show(context, by_key[key]), "size": size})
        if stored is not None:
            preview["value"] = _shown_value(context, stored)
        return preview

    shown = await asyncio.to_thread(lambda: [show(key) for key in by_key if key in found])
    return {"xcom_entries": shown, "total_entries": total}


@routes.get(XCOM, Action.READ_DAGS)
async def get_xcom(
    context: Context,
    path: InstancePath,
    xcom_key: str,
    stringify: bool = False,
    deserialize: bool = False,
    etag: ETag = UNCONDITIONAL,
) -> XComResponse:
    """The value is plain JSON whatever `deserialize` says, since the server loads no user's class."""
    pool = context.database.api
    for row in await listings.XCOMS.rows(pool, path.filters | {"xcom_key": xcom_key}):
        if (stored := await xcoms.read_xcom(pool, row["instance"], xcom_key)) is not None:
            await _learn_secrets(context)
            await asyncio.to_thread(etag.announce, stored)
            value = await asyncio.to_thread(_shown_value, context, stored, stringify=stringify)
            return {**_show(context, row), "value": value}
    await find_instance(context, path)
    raise _missing(path, xcom_key)


def _missing(path: InstancePath, key: str) -> NotFoundError:
    return NotFoundError(f"{path.task_id} has no XCom {key!r} in this run")


class XComChange(Model, kw_only=True):
    value: Raw
    map_index: Int32 | None = None

    def stored(self) -> str:
        try:
            return values.encode(json.loads(bytes(self.value)))
        except (ValueError, RecursionError) as error:
            raise InvalidError("value", str(error)) from None

    def of(self, path: InstancePath) -> InstancePath:
        return path if self.map_index is None else replace(path, map_index=self.map_index)


class NewXCom(XComChange, kw_only=True):
    key: Annotated[str, Meta(min_length=1, max_length=limits.XCOM_KEY_LENGTH, pattern=WITHOUT_NUL)]


async def _write(
    context: Context,
    user: User,
    path: InstancePath,
    key: str,
    verb: str,
    write: Callable[[Db, int], Awaitable[bool]],
) -> bool:
    instance = await find_instance(context, path)
    tasks = (await context.versions.get(context.database.api, instance["version"])).spec.tasks
    mapped_over = (name for task in tasks if task.expansion for name in sources(task.expansion.length))
    if key == "return_value" and path.task_id in mapped_over:
        raise ConflictError(
            f"other tasks are mapped over this value; clear {path.task_id} to have it made anew"
        )
    async with context.database.api.acquire() as connection, connection.transaction():
        if written := await write(connection, instance["id"]):
            change = about("xcom", user.name, verb, context.secrets.mask(key))
            await log_changes(connection, [edits.of_instance(change, instance)])
    return written


async def _require(db: Db, etag: ETag, instance: int, key: str) -> None:
    if etag.has_if_match and (stored := await xcoms.lock_xcom(db, instance, key)) is not None:
        await asyncio.to_thread(etag.require, f"the XCom {key!r}", stored)


@routes.post(INSTANCE + "/xcomEntries", Action.EDIT_XCOMS, status=201)
async def add_xcom(
    context: Context, user: User, etag: ETag, path: InstancePath, body: NewXCom
) -> XComResponse:
    path = body.of(path)
    write = partial(xcoms.add_xcom, key=body.key, value=await asyncio.to_thread(body.stored))
    if not await _write(context, user, path, body.key, "created", write):
        raise ConflictError(f"{path.task_id} has an XCom {body.key!r} in this run already")
    return await get_xcom(context, path, body.key, etag=etag)


@routes.patch(XCOM, Action.EDIT_XCOMS)
async def change_xcom(
    context: Context, user: User, etag: ETag, path: InstancePath, xcom_key: str, body: XComChange
) -> XComResponse:
    path, value = body.of(path), await asyncio.to_thread(body.stored)

    async def write(db: Db, instance: int) -> bool:
        await _require(db, etag, instance, xcom_key)
        if MASK in value and (old := await xcoms.read_xcom(db, instance, xcom_key)):
            plain = await asyncio.to_thread(values.plain, old)
            if await asyncio.to_thread(context.secrets.mask_json, plain) != plain:
                raise InvalidError("value", f"{MASK} would take a secret's place; send the real value there")
        return await xcoms.set_xcom(db, instance, xcom_key, value)

    if not await _write(context, user, path, xcom_key, "changed", write):
        raise _missing(path, xcom_key)
    return await get_xcom(context, path, xcom_key, etag=etag)


@routes.delete(XCOM, Action.EDIT_XCOMS)
async def delete_xcom(context: Context, user: User, etag: ETag, path: InstancePath, xcom_key: str) -> None:
    async def write(db: Db, instance: int) -> bool:
        await _require(db, etag, instance, xcom_key)
        return await xcoms.delete_xcom(db, instance, xcom_key)

    if not await _write(context, user, path, xcom_key, "deleted", write):
        raise _missing(path, xcom_key)
