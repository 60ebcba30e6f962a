"""Loads the DAGs of a local run.

Unlike a server, it executes a file only when it needs a DAG that may be in that file.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from slipstream.common.capacity import capacity
from slipstream.common.errors import NotFoundError, SlipstreamError, did_you_mean
from slipstream.compat.evidence import shown
from slipstream.core.dag import dialects
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.dag_processing.folder import DagFolder
from slipstream.dag_processing.publish import Finding, Publisher
from slipstream.dag_processing.snapshots import store_snapshot
from slipstream.dag_processing.source import digest_of
from slipstream.devtools.local_run import spec_overrides
from slipstream.devtools.local_run.folders import Folder
from slipstream.devtools.local_run.reporter import Reporter
from slipstream.devtools.local_run.session import LocalRun
from slipstream.protocol.jobs import Parsed, ParseJob, Problem, Program
from slipstream.services.context import Context
from slipstream.store.tables import code, dags, pools

ACTOR = "trial"
_PARSES_AT_ONCE = capacity().processes(min(4 * capacity().cpus, 8))
_NAMED_AT_MOST = 10


class Catalogue:
    def __init__(self, context: Context, local_run: LocalRun, folder: Folder, reporter: Reporter) -> None:
        self._context, self._local_run, self._folder, self._reporter = context, local_run, folder, reporter
        self._pool = context.database.work
        self._results: dict[str, Parsed | Problem] = {}
        self._manifest: dict[str, str] = {}  # the files in the snapshot; any other is read from disk
        self._candidates: dict[str, bytes] | None = None
        self._published: set[str] = set()
        self._searching = asyncio.Lock()

    async def load_requested_dag(self) -> Dag:
        """Loads and publishes the DAG that the user asked to run."""
        request = self._local_run.request
        if request.file is None:
            assert request.dag_id
            parsed, spec = await self._search(request.dag_id)
        else:
            path = Path(request.file)
            name = str(path.relative_to(self._folder.path))
            parsed = await (self._describe(name) if request.hosted else self._parse_requested_file(name))
            spec = _chosen(parsed, request.dag_id)
        await self._publish(parsed, spec_overrides.as_requested(spec, request))
        return await dags.get_dag(self._pool, spec.dag_id)

    async def provide(self, dag_id: str) -> None:
        """Load a DAG that a task asks about, if the folder has it."""
        async with self._searching:
            if dag_id not in self._published:
                try:
                    await self._publish(*await self._search(dag_id))
                except NotFoundError as error:
                    self._reporter.show(str(error))

    async def _describe(self, name: str) -> Parsed:
        assert self._local_run.host
        await self._add_to_snapshot({})
        path = self._folder.path / name
        of_tasks = self._local_run.loading.process_environment.for_tasks(self._context.settings)
        ours = {name: of_tasks[name] for name in of_tasks if name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))}
        spec = await self._local_run.host.describe(
            _shown(path.read_bytes()) if path.is_file() else None, ours
        )
        return Parsed(dags=(spec,), program=Program(file=name, sources={}))

    async def _parse_requested_file(self, name: str) -> Parsed:
        try:
            content = (self._folder.path / name).read_bytes()
        except OSError as error:
            raise SlipstreamError(f"cannot read {self._folder.path / name}: {error.strerror}") from None
        await self._parse({name: content})
        result = self._results[name]
        if isinstance(result, Problem):
            self._reporter.show(*result.traceback.splitlines())
            raise SlipstreamError(f"{name} cannot be loaded: {_cause(name, result)}")
        return result

    async def _search(self, dag_id: str) -> tuple[Parsed, DagSpec]:
        """Finds a DAG by id, parsing first the files whose text contains the id, as most DAG files do."""
        files = await self._folder_files()
        likely = sorted(name for name in files if dag_id.encode() in files[name])
        others = sorted(files.keys() - {*likely})
        for names in (likely, others):
            for start in range(0, len(names), _PARSES_AT_ONCE):
                await self._parse({name: files[name] for name in names[start : start + _PARSES_AT_ONCE]})
                if found := self._parsed_dags().get(dag_id):
                    return found
        broken = [
            f"; {name} cannot be loaded: {_cause(name, result)}"
            for name in (*likely, *others)
            if isinstance(result := self._results[name], Problem)
        ]
        hint = did_you_mean(dag_id, self._parsed_dags())
        raise NotFoundError(f"there is no DAG {dag_id!r} in {self._folder.path}{''.join(broken[:3])}{hint}")

    def _parsed_dags(self) -> dict[str, tuple[Parsed, DagSpec]]:
        """The DAGs parsed so far, by id. As on a server, the first file that defines an id wins."""
        results = (self._results[name] for name in sorted(self._results, reverse=True))
        return {
            spec.dag_id: (each, spec) for each in results if isinstance(each, Parsed) for spec in each.dags
        }

    async def _folder_files(self) -> dict[str, bytes]:
        """The contents of the files that a server would parse, by name."""
        if self._candidates is None:
            try:
                files, contents = await asyncio.to_thread(DagFolder(self._context.settings).scan, {})
            except OSError as error:
                raise NotFoundError(
                    f"cannot read the DAG folder {self._folder.path}: {error.strerror}; name it with --dags"
                ) from None
            self._candidates = {
                name: contents[file.digest]
                for name, file in files.items()
                if file.may_define_dags and file.digest
            }
        return self._candidates

    async def _parse(self, files: dict[str, bytes]) -> None:
        context = self._context
        new = {name: content for name, content in files.items() if name not in self._results}
        snapshot, timeout = await self._add_to_snapshot(new), context.settings.parse_seconds
        jobs = [
            ParseJob(id=context.new_job_id(), file=name, snapshot=snapshot, timeout=timeout) for name in new
        ]
        for name, result in zip(new, await asyncio.gather(*map(context.runner.ask, jobs)), strict=True):
            assert isinstance(result, Parsed | Problem)
            self._results[name] = result

    async def _add_to_snapshot(self, files: dict[str, bytes]) -> str:
        self._manifest |= {name: digest_of(content) for name, content in files.items()}
        contents = {digest_of(content): content for content in files.values()}
        snapshot = await store_snapshot(self._context, self._manifest, contents)
        await code.set_snapshot(self._pool, snapshot)
        return snapshot

    async def _publish(self, parsed: Parsed, spec: DagSpec) -> None:
        spec = replace(
            spec_overrides.for_local_run(spec, self._local_run.retry_delay), dialect=await self._dialect(spec)
        )
        await self._add_pools(spec)
        # Each DAG is published under a file name of its own. Otherwise publishing a second DAG from the same
        # file would mark the first as stale.
        finding = Finding(replace(parsed, dags=(spec,)), 0)
        await Publisher(self._context).publish(
            {f"{parsed.program.file}:{spec.dag_id}": finding}, complete=True
        )
        self._published.add(spec.dag_id)

    async def _dialect(self, spec: DagSpec) -> Choice:
        setting, versions = self._context.settings.dialect, set[Dialect]()
        if not (spec.dialect or setting) and self._folder.is_known:
            versions = _versions_shown((await self._folder_files()).values())
        choice = dialects.choose(own=spec.dialect, setting=setting, before=None, folder=versions)
        # A local run never pauses a DAG over an uncertain dialect.
        return Choice(choice.dialect, choice.reason)

    async def _add_pools(self, spec: DagSpec) -> None:
        """Creates the pools that the DAG's tasks name, each with the smallest size that lets them run.

        A pool protects some resource, and its real size is not known here.
        """
        sizes = await pools.pool_sizes(self._pool)
        needed = {
            task.pool: pools.PoolEntry(task.pool_slots, None)
            for task in sorted(spec.tasks, key=lambda task: task.pool_slots)
            if task.pool != pools.DEFAULT_POOL and task.pool_slots > sizes.get(task.pool, 0)
        }
        if needed:
            async with self._pool.acquire() as connection:
                await pools.change_pools(
                    connection, ACTOR, list(needed), lambda stored: stored.update(needed)
                )
        for name, pool in needed.items():
            self._reporter.made_pool(name, pool.slots)


def _chosen(parsed: Parsed, dag_id: str | None) -> DagSpec:
    specs, file = {spec.dag_id: spec for spec in parsed.dags}, parsed.program.file
    if not specs:
        raise NotFoundError(f"{file} defines no DAG")
    if dag_id in specs or (dag_id is None and len(specs) == 1):
        return specs[dag_id or parsed.dags[0].dag_id]
    named = ", ".join(list(specs)[:_NAMED_AT_MOST]) + (", ..." if len(specs) > _NAMED_AT_MOST else "")
    if dag_id is None:
        raise SlipstreamError(f"{file} defines {len(specs)} DAGs; choose one with --dag: {named}")
    raise NotFoundError(f"{file} has no DAG {dag_id!r}, but {named}{did_you_mean(dag_id, specs)}")


def _cause(name: str, problem: Problem) -> str:
    return f"{problem.cause} ({problem.file or name}{f', line {problem.line}' if problem.line else ''})"


def _shown(source: bytes) -> Choice | None:
    with contextlib.suppress(SyntaxError, ValueError):
        return shown([source])
    return None


def _versions_shown(sources: Iterable[bytes]) -> set[Dialect]:
    """The Airflow versions that the files show, judged by imports so that no file has to be executed."""
    return {choice.dialect for choice in map(_shown, sources) if choice} - {Dialect.NATIVE}
