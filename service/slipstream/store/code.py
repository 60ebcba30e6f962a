"""Code by content, and the DAG versions made from it."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec

from slipstream.core.graph import Graph
from slipstream.core.jobs import Program
from slipstream.core.spec import DagSpec
from slipstream.store.db import Db

CACHED_TASKS = 50_000


async def missing_digests(db: Db, digests: Collection[str]) -> set[str]:
    rows = await db.fetch(
        "SELECT * FROM unnest($1::text[]) wanted WHERE NOT EXISTS (SELECT FROM code WHERE digest = wanted)",
        list(digests),
    )
    return {row["wanted"] for row in rows}


async def save_code(db: Db, contents: Mapping[str, bytes]) -> None:
    await db.execute(
        "INSERT INTO code SELECT * FROM unnest($1::text[], $2::bytea[]) ON CONFLICT DO NOTHING",
        list(contents),
        list(contents.values()),
    )


async def read_code(db: Db, digest: str) -> bytes | None:
    content: bytes | None = await db.fetchval("SELECT content FROM code WHERE digest = $1", digest)
    return content


async def set_snapshot(db: Db, digest: str) -> None:
    await db.execute(
        "INSERT INTO folder (snapshot) VALUES ($1) ON CONFLICT (only_row) DO UPDATE SET snapshot = $1", digest
    )


async def current_snapshot(db: Db) -> str:
    digest: str = await db.fetchval("SELECT snapshot FROM folder")
    return digest


async def program_of(db: Db, version: int) -> Program:
    return msgspec.json.decode(
        await db.fetchval("SELECT program FROM dag_version WHERE id = $1", version), type=Program
    )


class Version(NamedTuple):
    spec: DagSpec
    graph: Graph
    program: Program


class Versions:
    """Versions never change, so those used most recently are kept decoded."""

    def __init__(self) -> None:
        self._cache: OrderedDict[int, Version] = OrderedDict()
        self._tasks = 0

    async def get(self, db: Db, key: int) -> Version:
        return (await self.get_many(db, [key]))[key]

    async def get_many(self, db: Db, keys: Iterable[int]) -> dict[int, Version]:
        wanted = set(keys)
        found = {key: self._cache[key] for key in wanted if key in self._cache}
        if missing := list(wanted - found.keys()):
            for row in await db.fetch(
                "SELECT id, spec, program FROM dag_version WHERE id = ANY($1)", missing
            ):
                spec = msgspec.json.decode(row["spec"], type=DagSpec)
                program = msgspec.json.decode(row["program"], type=Program)
                found[row["id"]] = Version(spec, Graph(spec.tasks), program)
        for key, version in found.items():
            if key not in self._cache:
                self._cache[key] = version
                self._tasks += len(version.spec.tasks) + 1
            self._cache.move_to_end(key)
        while self._tasks > CACHED_TASKS and len(self._cache) > 1:
            self._tasks -= len(self._cache.popitem(last=False)[1].spec.tasks) + 1
        return found
