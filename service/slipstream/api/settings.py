"""What the routes of variables and connections share."""

import json
from collections.abc import Callable
from typing import Any

from aiohttp import web

from slipstream.api import http
from slipstream.api.http import USER, context_of, respond
from slipstream.core.errors import ConflictError, InvalidError, NotFoundError
from slipstream.core.masking import MASK, is_sensitive, structure_of
from slipstream.scheduler.secrets import Edit, Kind, Secrets, Setting
from slipstream.store.querying import Listing
from slipstream.store.secrets import Row


def shown(secrets: Secrets, text: str, *, sensitive: bool) -> str:
    """Text with no secret in it stays exactly as it is."""
    structure = structure_of(text)
    if structure is None:
        return MASK if sensitive else secrets.mask(text)
    try:
        masked = _masked(secrets, structure, sensitive)
    except RecursionError:
        return MASK
    return text if masked == structure else json.dumps(masked, ensure_ascii=False)


def _masked(secrets: Secrets, value: Any, sensitive: bool) -> Any:
    if isinstance(value, dict):
        return {key: _masked(secrets, item, sensitive or is_sensitive(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(secrets, item, sensitive) for item in value]
    if isinstance(value, str):
        return shown(secrets, value, sensitive=sensitive)
    return MASK if sensitive and value is not None and not isinstance(value, bool) else value


def restored(field: str, new: str, old: str | None, as_shown: str | None) -> str:
    """`new`, in which whatever was sent back still masked is as it was."""
    if old is None or as_shown is None or old == as_shown or MASK not in new:
        if new == MASK and old is None:
            raise InvalidError(field, f"{MASK} stands for a masked value, and there is none to keep")
        return new
    if new in (as_shown, MASK):
        return old
    structures = [structure_of(text) for text in (new, old, as_shown)]
    if any(structure is None for structure in structures):
        if as_shown == MASK:
            return new
        raise _unplaceable(field)
    return json.dumps(_merged(field, *structures), ensure_ascii=False)


def _merged(field: str, new: Any, old: Any, as_shown: Any) -> Any:
    if new == as_shown:
        return old
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: _merged(field, item, old.get(key), as_shown.get(key)) for key, item in new.items()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [_merged(field, *items) for items in zip(new, old, as_shown, strict=True)]
    if isinstance(new, str) and isinstance(old, str):
        return restored(field, new, old, as_shown)
    if f'"{MASK}"' in json.dumps(new):
        raise _unplaceable(field)
    return new


def _unplaceable(field: str) -> InvalidError:
    return InvalidError(field, f"it holds {MASK} where no masked value was; send the real value there")


class Resource:
    """One kind of setting. `show` makes the answer for one of them."""

    def __init__(self, kind: Kind, listing: Listing, show: Callable[[Secrets, str, Setting], object]) -> None:
        self._kind, self._listing, self._show = kind, listing, show

    async def list(self, request: web.Request) -> web.StreamResponse:
        secrets = context_of(request).secrets
        return await http.respond_with_page(
            request,
            self._listing,
            f"{self._kind}s",
            lambda row: self._show(secrets, row["key"], secrets.opened(Row(*row))),
        )

    async def get(self, request: web.Request) -> web.StreamResponse:
        context, key = context_of(request), request.match_info["key"]
        setting = self._existing(key, await context.secrets.read(context.database.api, self._kind, key))
        return respond(self._show(context.secrets, key, setting))

    async def create(self, request: web.Request, key: str, setting: Setting) -> web.StreamResponse:
        def add(old: Setting | None) -> Setting:
            if old:
                raise ConflictError(f"there is a {self._kind} {key!r} already")
            return setting

        await self._change(request, key, add)
        return respond(self._show(context_of(request).secrets, key, setting), 201)

    async def update(self, request: web.Request, edit: Callable[[Setting], Setting]) -> web.StreamResponse:
        key = request.match_info["key"]
        new = await self._change(request, key, lambda old: edit(self._existing(key, old)))
        return respond(self._show(context_of(request).secrets, key, self._existing(key, new)))

    async def delete(self, request: web.Request) -> web.StreamResponse:
        key = request.match_info["key"]

        def remove(old: Setting | None) -> None:
            self._existing(key, old)

        await self._change(request, key, remove)
        return web.Response(status=204)

    async def _change(self, request: web.Request, key: str, edit: Edit) -> Setting | None:
        context = context_of(request)
        return (
            await context.secrets.change(context.database.api, self._kind, key, request[USER].name, edit)
        )[1]

    def _existing(self, key: str, setting: Setting | None) -> Setting:
        if setting is None:
            raise NotFoundError(f"there is no {self._kind} {key!r}")
        return setting
