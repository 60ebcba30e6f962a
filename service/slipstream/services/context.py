"""The `Context`, which bundles the settings, database and services that the scheduler and the actions use."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from slipstream.common.ids import job_id
from slipstream.core.settings import Settings
from slipstream.executors.base import Executor
from slipstream.protocol.calls import Call
from slipstream.protocol.jobs import QueryJob, QueryResult
from slipstream.services.secrets import Secrets
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.postgres.db import Database
from slipstream.store.postgres.events import Feed
from slipstream.store.tables.code import Versions


class Runner(Executor, Protocol):
    """The executor on the server's own host, which also parses files and evaluates custom timetables."""

    async def ask(self, job: QueryJob, on_call: Callable[[Call], None] | None = None) -> QueryResult: ...

    async def home(self) -> str:
        """The id of the home, as supervisor snapshots report it."""

    async def renew(self) -> None:
        """Replace a supervisor that an earlier installation left running.

        Call this only while no job is live.
        """


class WatchedFolder(Protocol):
    async def catch_up(self, name: str) -> None:
        """Return once the snapshot, and what is stored about this file, reflect the folder as it is now."""

    def awaits_new_packages(self, name: str) -> bool:
        """Whether packages have changed since the parse of this file that is stored."""


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(kw_only=True)
class Context:
    settings: Settings
    database: Database
    feed: Feed
    runner: Runner
    secrets: Secrets
    cipher: Cipher
    versions: Versions = field(default_factory=Versions)
    now: Callable[[], datetime] = utc_now
    folder: WatchedFolder | None = None  # while this server leads

    def new_job_id(self) -> str:
        return job_id(self.now(), os.urandom(10))
