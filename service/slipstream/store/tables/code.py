"""The folder's current snapshot, and DAG versions."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from slipstream.core.dag.graph import Graph
from slipstream.core.dag.spec import DagSpec
from slipstream.protocol.jobs import Program
from slipstream.store.postgres.db import Db, to_json

CACHED_TASKS = 50_000
CACHED_EXTRA_VERSIONS = 200  # beyond one for each DAG, or every edit would add to the server's memory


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
    """A cache of the most recently used versions, decoded.

    This is safe because only a version's hints ever change.
    """

    def __init__(self) -> None:
        self._cache: OrderedDict[int, Version] = OrderedDict()
        self._tasks = 0
        self._of_dag = Counter[str]()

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
                self._of_dag[version.spec.dag_id] += 1
            self._cache.move_to_end(key)
        while len(self._cache) > 1 and self._is_too_full():
            spec = self._cache.popitem(last=False)[1].spec
            self._tasks -= len(spec.tasks) + 1
            self._of_dag[spec.dag_id] -= 1
            if not self._of_dag[spec.dag_id]:
                del self._of_dag[spec.dag_id]
        return found

    async def update_hints(self, db: Db, key: int, program: Program) -> None:
        """Other servers and active runs may keep using the old hints.

        That can only cost speed, since a runner checks again that a file is cacheable if the packages,
        variables or connections may have changed.
        """
        await db.execute("UPDATE dag_version SET program = $2 WHERE id = $1", key, to_json(program))
        if key in self._cache:
            self._cache[key] = self._cache[key]._replace(program=program)

    def _is_too_full(self) -> bool:
        return self._tasks > CACHED_TASKS or len(self._cache) - len(self._of_dag) > CACHED_EXTRA_VERSIONS
