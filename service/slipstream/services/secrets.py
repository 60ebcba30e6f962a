"""Variables and connections on the server: encrypting them, changing them, and knowing what to mask."""

import asyncio
import json
import os
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import chain, filterfalse
from typing import Literal, NamedTuple, NoReturn

import structlog

from slipstream.common import connections, limits
from slipstream.common.airflow_config import numbers_in_variables, secrets_of_variable
from slipstream.common.conf import check_note
from slipstream.common.errors import ConflictError, InvalidError, SlipstreamError
from slipstream.common.masking import Masker, is_number, maskable
from slipstream.common.words import storable
from slipstream.core import bulk_changes
from slipstream.protocol.calls import GetSetting, Reply, SetVariable
from slipstream.protocol.events import SCHEDULER, SETTING_TYPES, Change, Event, about
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.postgres.db import Connection, Database, Db, Pool, retry_on_outage
from slipstream.store.postgres.events import Feed, log_changes
from slipstream.store.tables import remembered_secrets
from slipstream.store.tables import secrets as stored
from slipstream.store.tables.remembered_secrets import FORGOTTEN, NOT_FORGOTTEN, REMEMBERED

log = structlog.get_logger()

Kind = Literal["variable", "connection"]
Forgetting = Literal["forgotten", "current", "unknown"]
_LEARNT_AT_ONCE = 200  # The event loop gets a turn after each batch of this many secrets.
_RECENT_SECONDS = 3600  # For this long, a secret that tasks keep using is not written again.


class WrongKeyError(ConflictError, ValueError):
    def __init__(self) -> None:
        super().__init__(
            "what is stored was encrypted with another key than this server's SLIPSTREAM_SECRET_KEY"
        )


class Secret(NamedTuple):
    text: str  # a variable's value, or a connection's fields as JSON
    description: str | None


class Secrets:
    def __init__(self, database: Database, cipher: Cipher, of_environment: Sequence[str]) -> None:
        self._database = database
        self._cipher = cipher
        self._of_environment = of_environment
        self._masker = Masker(of_environment)
        self._environments_numbers = numbers_in_variables(os.environ)
        # Variables' numbers are kept apart, so that dropping one does not read all secrets again.
        self._numbers: dict[str, set[str]] = {}  # by the variable's key
        self._number_masker = Masker()
        self._loading = asyncio.Lock()
        self._learnt_while_loading: list[str] | None = None
        self._last_remembered = 0  # the id of the newest remembered secret that has been read
        self._recent: set[str] = set()  # those that this server has lately remembered
        self._recent_since = time.monotonic()

    def seal(self, text: str) -> str:
        return self._cipher.seal(text)

    def unseal(self, text: str) -> str:
        if (opened := self._cipher.unseal(text)) is None:
            raise WrongKeyError
        return opened

    def fingerprint(self, text: str) -> str:
        return self._cipher.fingerprint(text)

    def mask(self, text: str) -> str:
        return self._number_masker.mask(self._masker.mask(text))

    def mask_if_any(self, text: str | None) -> str | None:
        return text and self.mask(text)

    def mask_json(self, text: str) -> str:
        return self._number_masker.mask_json(self._masker.mask_json(text))

    def found_in(self, data: bytes) -> set[str]:
        return self._masker.found_in(data) | self._number_masker.found_in(data)

    def opened(self, row: stored.Row) -> Secret:
        return Secret(self.unseal(row.sealed), row.description)

    async def load(self, db: Db) -> None:
        """Raises WrongKeyError unless all that is stored can be read."""
        async with self._loading:
            await self._load(db)

    async def _load(self, db: Db) -> None:
        self._learnt_while_loading = meanwhile = list[str]()
        try:
            # Variables and connections are read first, since a secret that is changed meanwhile moves from
            # them to the remembered secrets.
            settings = await stored.all_settings(db)
            remembered = await remembered_secrets.remembered_after(db, 0)
            known = chain(
                self._of_environment, self._secrets_of(settings), map(self.unseal, remembered.values())
            )
            self._masker = await asyncio.to_thread(Masker, known)
            self._masker.add(meanwhile)
            self._recent = set()  # one of them may have been forgotten
            await self._learn_numbers(list(self._numbers), settings)
        finally:
            self._learnt_while_loading = None
        self._last_remembered = max([self._last_remembered, *remembered])

    async def follow(self, feed: Feed) -> NoReturn:
        """Learn the variables and connections that other servers store, and let go of forgotten secrets."""
        arrived: list[Event] = []
        has_arrived = asyncio.Event()

        def receive(events: Sequence[Event]) -> None:
            arrived.extend(event for event in events if event.type in SETTING_TYPES or _is(event, FORGOTTEN))
            if arrived:
                has_arrived.set()

        with feed.subscribed(receive):
            while True:
                await has_arrived.wait()
                has_arrived.clear()
                events = arrived.copy()
                arrived.clear()
                try:
                    await retry_on_outage("read secrets", partial(self._learn, events))
                except WrongKeyError as error:
                    log.error(str(error))

    async def load_secrets_for_events(self, db: Db, events: Sequence[Event]) -> None:
        """The feed's `prepare` hook.

        It loads new secrets before any task is started or any change is announced.
        """
        if any(_is(event, REMEMBERED) for event in events):
            try:
                await self.learn_remembered(db)
            except WrongKeyError as error:
                log.error(str(error))

    async def learn_remembered(self, db: Db) -> None:
        """Load the secrets that any server has remembered so far."""
        if new := await remembered_secrets.remembered_after(db, self._last_remembered):
            await self._mask_also(await asyncio.to_thread(list, map(self.unseal, new.values())))
            self._last_remembered = max(self._last_remembered, *new)

    async def remember(self, secrets: Iterable[str]) -> None:
        """Make every server mask these secrets, for as long as anything that is stored contains them."""
        if time.monotonic() - self._recent_since > _RECENT_SECONDS:
            self._recent, self._recent_since = set(), time.monotonic()
        if new := set(maskable(secrets)) - self._recent:
            await self._mask_also(list(new))
            async with self._database.work.acquire() as connection, connection.transaction():
                await self._lock_for_writing(connection)
                await log_changes(connection, await self._store_remembered(connection, new))
            self._recent |= new

    async def remember_those_in(self, text: str) -> None:
        await self.remember(self._masker.found_in(text.encode()) - self._environments_numbers)

    async def forget(self, pool: Pool, value: str, actor: str) -> Forgetting:
        """Stop masking a remembered value on every server, unless it is a current secret."""
        bare = value.strip()
        async with pool.acquire() as connection, connection.transaction():
            await self._lock_for_writing(connection)
            await self.learn_remembered(connection)
            settings = await stored.all_settings(connection)
            numbers = (await asyncio.to_thread(self._numbers_of, settings)).values()
            current = chain(self._of_environment, self._secrets_of(settings), *numbers)
            # A secret is also masked without its surrounding spaces, so a user cannot tell that it has any.
            found = await asyncio.to_thread(self._masker.found_in, value.encode())
            fingerprints = [self.fingerprint(one) for one in {value, *found} if one.strip() == bare]
            result: Forgetting = "unknown"
            if bare in await asyncio.to_thread(set, map(str.strip, maskable(current))):
                result = "current"
            elif await remembered_secrets.forget(connection, fingerprints):
                result = "forgotten"
            change = FORGOTTEN if result == "forgotten" else NOT_FORGOTTEN
            await log_changes(connection, [change._replace(actor=actor)])
        if result == "forgotten":
            await self.load(pool)
        return result

    async def read(self, db: Db, kind: Kind, key: str) -> Secret | None:
        row = await stored.read_setting(db, kind, key) if storable(key) == key else None
        return self.opened(row) if row else None

    async def export(
        self, pool: Pool, kind: Kind, keys: Collection[str] | None, actor: str
    ) -> dict[str, Secret]:
        """Return unmasked values for a user, and record that in the audit log.

        With None for `keys`, return all.
        """
        found = await asyncio.to_thread(self._all_opened, await stored.read_settings(pool, kind, keys))
        subjects = ["*"] if keys is None else found
        await log_changes(pool, [about(kind, actor, bulk_changes.EXPORTED, subject) for subject in subjects])
        return found

    async def change(
        self, pool: Pool, kind: Kind, keys: Collection[str], actor: str, edit: bulk_changes.Edit[Secret]
    ) -> tuple[dict[str, Secret], dict[str, Secret]]:
        """Returns these settings as they were, and as `edit` left them."""
        async with pool.acquire() as connection, connection.transaction():
            await self._lock_for_writing(connection)
            rows = await stored.read_settings(connection, kind, [key for key in keys if storable(key) == key])
            before = await asyncio.to_thread(self._all_opened, rows)
            await asyncio.to_thread(edit, after := dict(before))
            replaced = [row for row in rows if after.get(row.key) != before[row.key]]
            rows = await asyncio.to_thread(self._sealed, kind, bulk_changes.written(before, after))
            present = await asyncio.to_thread(set, self._secrets_of(rows))
            former = await asyncio.to_thread(set, maskable(self._secrets_of(replaced))) - present
            await self._mask_also([*present, *former])
            await stored.write_settings(connection, rows)
            await stored.delete_settings(connection, kind, before.keys() - after.keys())
            noted = await self._store_remembered(connection, former)
            await log_changes(connection, [*noted, *bulk_changes.changes(kind, actor, before, after)])
        if kind == "variable":
            await self._learn_numbers([row.key for row in replaced], rows)
        return before, after

    async def answer(self, call: GetSetting | SetVariable) -> Reply:
        """Answer a task's call.

        For a change, the reply's text is the variable's key if the variable existed before.
        """
        try:
            if isinstance(call, GetSetting):
                found = await self.read(self._database.work, call.kind, call.key)
                return Reply(text=found.text if found else None)
            edit = partial(_as_asked, call)
            old, _ = await self.change(self._database.work, "variable", [call.key], SCHEDULER, edit)
            return Reply(text=call.key if old else None)
        except SlipstreamError as error:
            return Reply(refused=str(error))

    async def _lock_for_writing(self, connection: Connection) -> None:
        if sample := await stored.lock_for_writing(connection):
            self.unseal(sample)  # so that a database never holds values under two keys

    async def _store_remembered(self, connection: Connection, secrets: Collection[str]) -> list[Change]:
        """Store remembered secrets, and return the changes that the caller must log."""
        if not secrets:
            return []
        sealed = await asyncio.to_thread(lambda: {self.fingerprint(one): self.seal(one) for one in secrets})
        return [REMEMBERED] if await remembered_secrets.remember(connection, sealed) else []

    async def _learn(self, events: Sequence[Event]) -> None:
        if any(_is(event, FORGOTTEN) for event in events):
            await self.load(self._database.work)
        elif keys := changed_settings(events):
            rows = await stored.settings_named(self._database.work, keys)
            await self._mask_also(await asyncio.to_thread(list, self._secrets_of(rows)))
            await self._learn_numbers(keys, rows)

    async def _learn_numbers(self, keys: Iterable[str], rows: Iterable[stored.Row]) -> None:
        """Replace the masked numbers of the variables with these keys by the numbers in these rows."""
        new = await asyncio.to_thread(self._numbers_of, rows)
        old = {key: self._numbers.pop(key) for key in {*keys, *new} if key in self._numbers}
        self._numbers |= new
        if new != old:
            self._number_masker = Masker(chain.from_iterable(self._numbers.values()))

    async def _mask_also(self, secrets: Sequence[str]) -> None:
        for start in range(0, len(secrets), _LEARNT_AT_ONCE):
            self._masker.add(some := secrets[start : start + _LEARNT_AT_ONCE])
            if self._learnt_while_loading is not None:
                self._learnt_while_loading += some
            await asyncio.sleep(0)

    def _all_opened(self, rows: Iterable[stored.Row]) -> dict[str, Secret]:
        return {row.key: self.opened(row) for row in rows}

    def _sealed(self, kind: Kind, settings: dict[str, Secret]) -> list[stored.Row]:
        return [self._row(kind, key, setting) for key, setting in settings.items()]

    def _secrets_of(self, rows: Iterable[stored.Row]) -> Iterable[str]:
        """Yield the secrets in these rows, except variables' numbers, which are masked separately."""
        for row in rows:
            text = self.unseal(row.sealed)
            if row.kind == "variable":
                yield from filterfalse(is_number, secrets_of_variable(row.key, text))
            else:
                yield from connections.secrets_of(json.loads(text))

    def _numbers_of(self, rows: Iterable[stored.Row]) -> dict[str, set[str]]:
        return {
            row.key: numbers
            for row in rows
            if row.kind == "variable"
            and (numbers := set(filter(is_number, secrets_of_variable(row.key, self.unseal(row.sealed)))))
        }

    def _row(self, kind: Kind, key: str, setting: Secret) -> stored.Row:
        conn_type = json.loads(setting.text)["conn_type"] if kind == "connection" else None
        return stored.Row(kind, key, conn_type, setting.description, self.seal(setting.text))


def _is(event: Event, change: Change) -> bool:
    return event.type == change.type and event.state == change.state


def changed_settings(events: Iterable[Event]) -> set[str]:
    """The keys of the variables and connections that these events changed."""
    changes = (
        event for event in events if event.type in SETTING_TYPES and event.state != bulk_changes.EXPORTED
    )
    return {event.subject or "" for event in changes}


def checked(kind: Kind, key: str, setting: Secret) -> Secret:
    if not (0 < len(key) <= limits.SETTING_KEY_LENGTH and key.isprintable()):
        raise InvalidError("key", f"it must be printable text of 1 to {limits.SETTING_KEY_LENGTH} characters")
    check_length("value" if kind == "variable" else "body", len(setting.text))
    return setting


def check_length(field: str, length: int) -> None:
    if length > limits.SETTING_LENGTH:
        raise InvalidError(
            field,
            f"it is over the limit of {limits.SETTING_LENGTH:,} characters for a variable or connection;"
            " keep the data in a file",
        )


def _as_asked(call: SetVariable, variables: dict[str, Secret]) -> None:
    check_note("description", call.description)
    old = variables.pop(call.key, None)
    if call.value is not None:
        description = old.description if old and call.description is None else call.description
        variables[call.key] = checked("variable", call.key, Secret(call.value, description))
