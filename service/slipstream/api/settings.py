"""What the routes of variables and connections share."""

import json
from collections.abc import Collection
from io import StringIO
from typing import Any

from slipstream.api.http import Model, Name, Several
from slipstream.api.paging import Page
from slipstream.api.resources import Body, Resource
from slipstream.core.conf import TOO_DEEP
from slipstream.core.entries import Edit
from slipstream.core.errors import InvalidError
from slipstream.core.masking import MASK, is_sensitive, structure_of
from slipstream.core.roles import User
from slipstream.scheduler.context import Context
from slipstream.scheduler.secrets import Kind, Secrets, Setting, check_length
from slipstream.store.secrets import Row, setting_keys


def as_text(field: str, value: object, indent: int | None = None) -> str:
    """What is not text becomes JSON. Indented, that can be a thousand times the request's size."""
    if isinstance(value, str):
        return value
    text = StringIO()
    try:
        for piece in json.JSONEncoder(indent=indent).iterencode(value):
            text.write(piece)
            check_length(field, text.tell())
    except RecursionError:
        raise InvalidError(field, TOO_DEEP) from None
    return text.getvalue()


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


class ExportBody(Model):
    keys: Several[Name] | None = None  # all of them


class Settings(Resource[Body, Setting]):
    kind: Kind

    async def change(
        self, context: Context, actor: str, keys: Collection[str], edit: Edit[Setting]
    ) -> dict[str, Setting]:
        return (await context.secrets.change(context.database.api, self.kind, keys, actor, edit))[1]

    async def names(self, context: Context, beginning: str, limit: int) -> list[str]:
        return await setting_keys(context.database.api, self.kind, beginning, limit)

    async def read(self, context: Context, key: str) -> Setting:
        if setting := await context.secrets.read(context.database.api, self.kind, key):
            return setting
        raise await self.missing(context, key)

    async def read_page(self, context: Context, page: Page) -> tuple[list[tuple[str, Setting]], int]:
        return await page.show(lambda row: (row["key"], context.secrets.opened(Row(*row))))

    async def export(self, context: Context, user: User, body: ExportBody) -> dict[str, Setting]:
        found = await context.secrets.export(context.database.api, self.kind, body.keys, user.name)
        for key in body.keys or ():
            if key not in found:
                raise await self.missing(context, key)
        return found
