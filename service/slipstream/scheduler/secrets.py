"""Variables and connections on the server: encrypting them, changing them, and knowing what to mask."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal, NamedTuple, NoReturn

import structlog
from cryptography.fernet import Fernet, InvalidToken

from slipstream.core import connections
from slipstream.core.airflow_config import secrets_of_variable
from slipstream.core.errors import ConflictError, InvalidError, SlipstreamError
from slipstream.core.events import SCHEDULER, SETTING_TYPES, Event, about
from slipstream.core.jobs import GetSetting, Reply, SetVariable
from slipstream.core.masking import Masker
from slipstream.store import secrets as stored
from slipstream.store.db import Database, Db, Pool, patiently, storable
from slipstream.store.events import Feed, log_changes

log = structlog.get_logger()

Kind = Literal["variable", "connection"]
LONGEST_KEY = 250
LONGEST_VALUE = 1 << 20
_FORMER_SECRETS = 1000  # stay masked, since XComs may still hold them


class WrongKeyError(ConflictError, ValueError):
    def __init__(self) -> None:
        super().__init__(
            "what is stored was encrypted with another key than this server's SLIPSTREAM_SECRET_KEY"
        )


class Setting(NamedTuple):
    text: str  # a variable's value, or a connection's fields as JSON
    description: str | None


Edit = Callable[[Setting | None], Setting | None]


class Secrets:
    def __init__(self, database: Database, cipher: Fernet, of_environment: Sequence[str]) -> None:
        self._database = database
        self._cipher = cipher
        self._of_environment = of_environment
        self._masker = Masker(of_environment)
        self._room = 0  # how many secrets the masker may hold before it starts afresh

    def seal(self, text: str) -> str:
        return self._cipher.encrypt(text.encode()).decode()

    def unseal(self, text: str) -> str:
        try:
            return self._cipher.decrypt(text).decode()
        except InvalidToken:
            raise WrongKeyError from None

    def mask(self, text: str) -> str:
        return self._masker.mask(text)

    def mask_json(self, text: str) -> str:
        return self._masker.mask_json(text)

    def found_in(self, data: bytes) -> set[str]:
        return self._masker.found_in(data)

    def opened(self, row: stored.Row) -> Setting:
        return Setting(self.unseal(row.sealed), row.description)

    async def load(self, db: Db) -> None:
        """Raises WrongKeyError unless all that is stored can be read."""
        self._masker = Masker([*self._of_environment, *self._secrets_of(await stored.all_settings(db))])
        self._room = len(self._masker) + _FORMER_SECRETS

    async def follow(self, feed: Feed) -> NoReturn:
        """Learn the secrets that other servers store."""
        changed: set[str] = set()
        news = asyncio.Event()

        def receive(events: Sequence[Event]) -> None:
            changed.update(event.subject or "" for event in events if event.type in SETTING_TYPES)
            if changed:
                news.set()

        with feed.subscribed(receive):
            while True:
                await news.wait()
                news.clear()
                keys = list(changed)
                changed.clear()
                try:
                    await patiently("read secrets", partial(self._learn, keys))
                except WrongKeyError as error:
                    log.error(str(error))

    async def read(self, db: Db, kind: Kind, key: str) -> Setting | None:
        row = await stored.read_setting(db, kind, key) if storable(key) == key else None
        return self.opened(row) if row else None

    async def change(
        self, pool: Pool, kind: Kind, key: str, actor: str, edit: Edit
    ) -> tuple[Setting | None, Setting | None]:
        """Replace a setting with what `edit` makes of it, where None is none. Returns the old and the new."""
        async with pool.acquire() as connection, connection.transaction():
            if sample := await stored.take_turn_to_write(connection):
                self.unseal(sample)  # so that a database never holds values under two keys
            old = await self.read(connection, kind, key)
            new = edit(old)
            if new != old:
                if new is None:
                    await stored.delete_setting(connection, kind, key)
                else:
                    row = self._row(kind, key, new)
                    self._masker.add(self._secrets_of([row]))
                    await stored.write_setting(connection, row)
                verb = "created" if old is None else "deleted" if new is None else "changed"
                await log_changes(connection, [about(kind, actor, verb, key)])
        return old, new

    async def answer(self, call: GetSetting | SetVariable) -> Reply:
        """To a change, the reply's text is the variable's key if it existed before."""
        try:
            if isinstance(call, GetSetting):
                found = await self.read(self._database.work, call.kind, call.key)
                return Reply(text=found.text if found else None)
            edit = partial(_as_asked, call)
            old, _ = await self.change(self._database.work, "variable", call.key, SCHEDULER, edit)
            return Reply(text=call.key if old else None)
        except SlipstreamError as error:
            return Reply(refused=str(error))

    async def _learn(self, keys: list[str]) -> None:
        if len(self._masker) > self._room:
            await self.load(self._database.work)
        else:
            self._masker.add(self._secrets_of(await stored.settings_named(self._database.work, keys)))

    def _secrets_of(self, rows: Iterable[stored.Row]) -> Iterable[str]:
        for row in rows:
            text = self.unseal(row.sealed)
            if row.kind == "variable":
                yield from secrets_of_variable(row.key, text)
            else:
                yield from connections.secrets_of(json.loads(text))

    def _row(self, kind: Kind, key: str, setting: Setting) -> stored.Row:
        if not (0 < len(key) <= LONGEST_KEY and key.isprintable()):
            raise InvalidError("key", f"it must be printable text of 1 to {LONGEST_KEY} characters")
        if len(setting.text) > LONGEST_VALUE:
            field = "value" if kind == "variable" else "body"
            raise InvalidError(field, f"it is over the limit of {LONGEST_VALUE:,} characters for a {kind}")
        conn_type = json.loads(setting.text)["conn_type"] if kind == "connection" else None
        return stored.Row(kind, key, conn_type, setting.description, self.seal(setting.text))


def _as_asked(call: SetVariable, old: Setting | None) -> Setting | None:
    if call.value is None:
        return None
    return Setting(call.value, old.description if old and call.description is None else call.description)
