"""Has DAG files parsed, in the same way for a server, `slipstream check` and a local run."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Set
from datetime import UTC, datetime

from slipstream.common.capacity import capacity
from slipstream.common.errors import SlipstreamError
from slipstream.common.ids import job_id
from slipstream.core.dag.spec import DagSpec
from slipstream.core.settings import Settings
from slipstream.dag_processing.source import DagSource, File, Scan
from slipstream.protocol.jobs import Parsed, ParseJob, Problem, QueryResult

FROM_DISK = ""  # an empty snapshot id makes the runner read the files from disk
PARSES_AT_ONCE = capacity().processes(min(2 * capacity().cpus, 16))

Ask = Callable[[ParseJob], Awaitable[QueryResult]]


def new_query_id() -> str:
    return job_id(datetime.now(UTC), os.urandom(10))


async def parse(
    ask: Ask,
    settings: Settings,
    name: str,
    file: File,
    *,
    snapshot: str = FROM_DISK,
    content: bytes | None = None,
    inspects: bool = False,
) -> Parsed | Problem:
    """Execute one file in a runner. Given its `content`, the runner executes that and need not fetch it."""
    if file.problem:
        return Problem(cause=file.problem)
    job = ParseJob(
        id=new_query_id(),
        file=name,
        snapshot=snapshot,
        timeout=settings.parse_seconds,
        inspects=inspects,
        source=(file.digest, content) if file.digest and content else None,
    )
    result = await ask(job)
    assert isinstance(result, Parsed | Problem)
    return result


class Loader:
    """Loads only the files that it is asked for, each once. A server has a `DagProcessor` instead."""

    def __init__(self, source: DagSource, settings: Settings, ask: Ask, *, inspects: bool = False) -> None:
        """`inspects` is for `slipstream check`: the parses return diagnostics, and no task will run."""
        self.files: dict[str, File] = {}
        self.results: dict[str, Parsed | Problem] = {}
        self._source, self._settings, self._ask, self._inspects = source, settings, ask, inspects
        self._contents: dict[str, bytes] = {}
        self._candidates: list[str] | None = None
        self._slots = asyncio.Semaphore(PARSES_AT_ONCE)

    def add(self, scan: Scan) -> None:
        """A file that is known already stays as it was first read."""
        self.files = scan.files | self.files
        self._contents |= scan.contents

    def content(self, name: str) -> bytes:
        return self._contents.get(self.files[name].digest or "", b"")

    async def candidates(self) -> list[str]:
        """The files that a server would parse, in order. The first call scans the source."""
        if self._candidates is None:
            try:
                scan = await asyncio.to_thread(self._source.scan, {})
            except OSError as error:
                raise SlipstreamError(
                    f"cannot read the DAG folder {self._settings.dags}: {error.strerror}"
                ) from error
            self.add(scan)
            self._candidates = sorted(name for name, file in scan.files.items() if file.may_define_dags)
        return self._candidates

    async def mentioning(self, dag_ids: Set[str]) -> list[str]:
        """The candidates that have one of these ids in their text or as their name, as most DAG files do."""
        texts = {
            name: f"{name[:-3]} {self.content(name).decode(errors='replace')}"
            for name in await self.candidates()
        }
        return [name for name, text in texts.items() if not dag_ids.isdisjoint(re.findall(r"[\w.-]+", text))]

    async def load(self, names: Iterable[str]) -> None:
        await asyncio.gather(*(self._load(name) for name in names if name not in self.results))

    async def _load(self, name: str) -> None:
        # Later jobs fetch a pinned file from the database, which a check does not have.
        content = None if self._inspects else self.content(name)
        async with self._slots:
            self.results[name] = await parse(
                self._ask, self._settings, name, self.files[name], content=content, inspects=self._inspects
            )

    def definitions(self) -> dict[str, list[tuple[Parsed, DagSpec]]]:
        """What the files loaded so far define, by DAG id. A new server would keep the first of each id."""
        found: dict[str, list[tuple[Parsed, DagSpec]]] = {}
        for _, result in sorted(self.results.items()):
            if isinstance(result, Parsed):
                for spec in result.dags:
                    found.setdefault(spec.dag_id, []).append((result, spec))
        return found

    async def find(self, dag_id: str) -> list[tuple[Parsed, DagSpec]]:
        """Load the files that mention this id, and then others until one defines it."""
        await self.load(await self.mentioning({dag_id}))
        others = [name for name in await self.candidates() if name not in self.results]
        while others and dag_id not in self.definitions():
            await self.load(others[:PARSES_AT_ONCE])
            del others[:PARSES_AT_ONCE]
        return self.definitions().get(dag_id, [])
