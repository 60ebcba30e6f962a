"""Loads the DAGs of a local run.

Unlike a server, it executes a file only when it needs a DAG that may be in that file.
"""

import asyncio
import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from slipstream.common.errors import NotFoundError, SlipstreamError, did_you_mean
from slipstream.compat.dialect_inference import shown
from slipstream.core.dag import dialects
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.dag_processing.folder import DagFolder
from slipstream.dag_processing.loader import Loader
from slipstream.dag_processing.publish import Finding, Publisher
from slipstream.dag_processing.publish_rules import id_taken
from slipstream.dag_processing.snapshots import store_snapshot
from slipstream.devtools.local_run import spec_overrides
from slipstream.devtools.local_run.inputs import LocalRun
from slipstream.devtools.local_run.reporter import Reporter
from slipstream.devtools.target import Target
from slipstream.protocol.jobs import Parsed, Problem, Program
from slipstream.services.context import Context
from slipstream.store.tables import code, dags, pools

ACTOR = "trial"
_NAMED_AT_MOST = 10


class Catalogue:
    def __init__(self, context: Context, local_run: LocalRun, target: Target, reporter: Reporter) -> None:
        self._context, self._local_run, self._target, self._reporter = context, local_run, target, reporter
        self._pool = context.database.work
        self._folder = DagFolder(context.settings)
        self._loader = Loader(self._folder, context.settings, context.runner.ask)
        self._pinned: dict[str, str] = {}  # the files in the snapshot; any other is read from disk
        self._published: set[str] = set()
        self._searching = asyncio.Lock()

    async def load_requested_dag(self) -> Dag:
        """Loads and publishes the DAG that the user asked to run."""
        request = self._local_run.request
        if request.file is None:
            assert request.dag_id
            parsed, spec = await self._search(request.dag_id)
        else:
            name = self._target.part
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
                except SlipstreamError as error:
                    self._reporter.show(str(error))

    async def _describe(self, name: str) -> Parsed:
        assert self._local_run.host
        path = self._target.folder / name
        of_tasks = self._local_run.loading.process_environment.for_tasks(self._context.settings)
        ours = {name: of_tasks[name] for name in of_tasks if name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))}
        spec = await self._local_run.host.describe(
            _shown(path.read_bytes()) if path.is_file() else None, ours
        )
        return Parsed(dags=(spec,), program=Program(file=name, sources={}))

    async def _parse_requested_file(self, name: str) -> Parsed:
        try:
            self._loader.add(self._folder.scan_one(name))
        except FileNotFoundError as error:
            raise SlipstreamError(f"cannot read {self._target.folder / name}: {error.strerror}") from None
        await self._loader.load([name])
        result = self._loader.results[name]
        if isinstance(result, Problem):
            self._reporter.show(*result.traceback.splitlines())
            raise SlipstreamError(_failure(name, result))
        return result

    async def _search(self, dag_id: str) -> tuple[Parsed, DagSpec]:
        try:
            found = await self._loader.find(dag_id)
        except SlipstreamError as error:
            raise NotFoundError(f"{error}; name it with --dags") from None
        if not found:
            results = self._loader.results
            names = dict.fromkeys([*await self._loader.mentioning({dag_id}), *sorted(results)])
            broken = [
                f"; {_failure(name, each)}" for name in names if isinstance(each := results[name], Problem)
            ]
            hint = "".join(broken[:3]) + did_you_mean(dag_id, self._loader.definitions())
            raise NotFoundError(f"there is no DAG {dag_id!r} in {self._target.folder}{hint}")
        (owner, spec), *duplicates = found
        for parsed, duplicate in duplicates:
            self._reporter.show(
                f"Warning: {id_taken(duplicate, parsed.program.file, owner.program.file).cause}."
            )
        return owner, spec

    async def _store(self, program: Program) -> None:
        self._pinned |= program.sources
        contents = {digest: self._loader.content(name) for name, digest in program.sources.items()}
        await code.set_snapshot(self._pool, await store_snapshot(self._context, self._pinned, contents))

    async def _publish(self, parsed: Parsed, spec: DagSpec) -> None:
        spec = replace(
            spec_overrides.for_local_run(spec, self._local_run.retry_delay), dialect=await self._dialect(spec)
        )
        await self._add_pools(spec)
        await self._store(parsed.program)
        # Each DAG is published under a file name of its own. Otherwise publishing a second DAG from the same
        # file would mark the first as stale.
        finding = Finding(replace(parsed, dags=(spec,)), 0)
        await Publisher(self._context).publish(
            {f"{parsed.program.file}:{spec.dag_id}": finding}, complete=True
        )
        self._published.add(spec.dag_id)

    async def _dialect(self, spec: DagSpec) -> Choice:
        setting, versions = self._context.settings.dialect, set[Dialect]()
        if not (spec.dialect or setting) and not self._target.alone:
            versions = _versions_shown(map(self._loader.content, await self._loader.candidates()))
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


def _failure(name: str, problem: Problem) -> str:
    line = f", line {problem.line}" if problem.line else ""
    return f"{name} cannot be loaded: {problem.cause} ({problem.file or name}{line})"


def _shown(source: bytes) -> Choice | None:
    with contextlib.suppress(SyntaxError, ValueError):
        return shown([source])
    return None


def _versions_shown(sources: Iterable[bytes]) -> set[Dialect]:
    """The Airflow versions that the files show, judged by imports so that no file has to be executed."""
    return {choice.dialect for choice in map(_shown, sources) if choice} - {Dialect.NATIVE}
