"""What the routes of variables, connections and pools share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Generic, TypeVar

from slipstream.api.framework.etags import ETag
from slipstream.api.framework.http import Model, UpdateMask
from slipstream.common.errors import ConflictError, NotFoundError, did_you_mean
from slipstream.core.access import User
from slipstream.core.bulk_changes import Edit
from slipstream.services.context import Context

Body = TypeVar("Body", bound=Model)
Entry = TypeVar("Entry")
_NAMES_COMPARED = 1000  # this bounds the search for a "did you mean" suggestion, which runs on the event loop


class _MissingError(Exception):
    """Ends the transaction, before a similar name is looked for."""


class Resource(ABC, Generic[Body, Entry]):
    """One kind of named thing, which requests give as a `Body` and the server keeps as an `Entry`."""

    kind: str

    @abstractmethod
    def key_of(self, body: Body) -> str: ...

    @abstractmethod
    def made(self, context: Context, key: str, body: Body, old: Entry | None) -> Entry:
        """Builds a complete entry from the body, to replace `old` if there is one."""

    @abstractmethod
    def patched(
        self, context: Context, key: str, body: Body, old: Entry, update_mask: UpdateMask
    ) -> Entry: ...

    @abstractmethod
    async def change(
        self, context: Context, actor: str, keys: Collection[str], edit: Edit[Entry]
    ) -> dict[str, Entry]:
        """Applies `edit` to the entries with these keys in one transaction, and returns the entries that
        remain.
        """

    @abstractmethod
    async def names(self, context: Context, beginning: str, limit: int) -> list[str]:
        """Lists stored names, with those that start with `beginning` first."""

    async def missing(self, context: Context, key: str) -> NotFoundError:
        known = await self.names(context, key[: len(key) // 2], _NAMES_COMPARED)
        return NotFoundError(f"there is no {self.kind} {key!r}{did_you_mean(key, known)}")

    async def create(self, context: Context, user: User, etag: ETag, body: Body) -> tuple[str, Entry]:
        key = self.key_of(body)

        def add(entries: dict[str, Entry]) -> None:
            if key in entries:
                raise ConflictError(f"there is a {self.kind} {key!r} already")
            entries[key] = self.made(context, key, body, None)

        etag.announce(entry := (await self.change(context, user.name, [key], add))[key])
        return key, entry

    async def update(
        self, context: Context, user: User, etag: ETag, key: str, body: Body, update_mask: UpdateMask
    ) -> Entry:
        def patch(entries: dict[str, Entry]) -> None:
            entries[key] = self.patched(context, key, body, entries[key], update_mask)

        etag.announce(entry := (await self._change_existing(context, user, etag, key, patch))[key])
        return entry

    async def delete(self, context: Context, user: User, etag: ETag, key: str) -> None:
        await self._change_existing(context, user, etag, key, dict.clear)

    async def _change_existing(
        self, context: Context, user: User, etag: ETag, key: str, edit: Edit[Entry]
    ) -> dict[str, Entry]:
        def if_there(entries: dict[str, Entry]) -> None:
            if key not in entries:
                raise _MissingError
            etag.require(f"the {self.kind} {key!r}", entries[key])
            edit(entries)

        try:
            return await self.change(context, user.name, [key], if_there)
        except _MissingError:
            raise await self.missing(context, key) from None
