"""What the routes of variables and connections share."""

import json
from collections.abc import Collection
from io import StringIO
from typing import Annotated

from msgspec import Meta

from slipstream.api.admin.shared import Body, Resource
from slipstream.api.framework.etags import ETag
from slipstream.api.framework.http import Model, Name, Several
from slipstream.api.framework.paging import Page
from slipstream.common.conf import TOO_DEEP
from slipstream.common.errors import InvalidError
from slipstream.core.access import User
from slipstream.core.bulk_changes import Edit
from slipstream.services.context import Context
from slipstream.services.secrets import Kind, Secret, check_length
from slipstream.store.tables.secrets import Row, setting_keys


def as_text(field: str, value: object, indent: int | None = None) -> str:
    """Returns a string unchanged, and any other value as JSON. The length is checked while encoding, since
    indented JSON can be a thousand times the request's size.
    """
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


Verbatim = Annotated[
    bool, Meta(description="Store each *** as it is, and not the secret that it may stand for.")
]


class ExportBody(Model):
    keys: Several[Name] | None = None  # None means all of them


class SecretResource(Resource[Body, Secret]):
    kind: Kind

    async def change(
        self, context: Context, actor: str, keys: Collection[str], edit: Edit[Secret]
    ) -> dict[str, Secret]:
        return (await context.secrets.change(context.database.api, self.kind, keys, actor, edit))[1]

    async def names(self, context: Context, beginning: str, limit: int) -> list[str]:
        return await setting_keys(context.database.api, self.kind, beginning, limit)

    async def read(self, context: Context, etag: ETag, key: str) -> Secret:
        if secret := await context.secrets.read(context.database.api, self.kind, key):
            etag.announce(secret)
            return secret
        raise await self.missing(context, key)

    async def read_page(self, context: Context, page: Page) -> tuple[list[tuple[str, Secret]], int]:
        return await page.show(lambda row: (row["key"], context.secrets.opened(Row(*row))))

    async def export(self, context: Context, user: User, etag: ETag, body: ExportBody) -> dict[str, Secret]:
        found = await context.secrets.export(context.database.api, self.kind, body.keys, user.name)
        for key in body.keys or ():
            if key not in found:
                raise await self.missing(context, key)
        if body.keys and len(found) == 1:
            etag.announce(*found.values())
        return found
