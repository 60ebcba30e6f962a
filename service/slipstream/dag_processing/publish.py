"""Writes what parses found: versions, dialects, who owns a DAG id, and import errors."""

from collections.abc import Mapping
from typing import NamedTuple

import asyncpg
import structlog
from msgspec.structs import replace

from slipstream.core.dag import dialects
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Choice, Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.core.versions import MOVING_START, fingerprint
from slipstream.dag_processing.publish_rules import id_taken, is_scheduled, reason_to_pause, versions_shown
from slipstream.protocol.events import SCHEDULER, Change
from slipstream.protocol.jobs import Parsed, Problem
from slipstream.services.context import Context
from slipstream.store.encryption.encrypted_parses import sealed_problem, sealed_version
from slipstream.store.engine import leadership
from slipstream.store.postgres.db import Connection, Db, Session, is_outage
from slipstream.store.postgres.events import log_changes
from slipstream.store.tables import asset_catalogue, dags
from slipstream.store.tables.code import program_of

log = structlog.get_logger()


class Finding(NamedTuple):
    result: Parsed | Problem | None  # None: the file is gone, or no longer mentions DAGs
    seconds: float


class Publisher:
    def __init__(self, context: Context, leader: Session | None = None) -> None:
        """With a `leader`, it writes only for as long as that session leads."""
        self._context, self._leader = context, leader
        self._shown: dict[str, set[Dialect]] = {}  # the Airflow versions that each file's DAGs indicate
        self._unsettled: set[str] = set()  # files with a DAG whose dialect awaits the rest of the scan
        self._displaced: set[str] = set()  # files with a DAG id that another file owns
        self._logged: dict[str, str] = {}

    async def publish(self, findings: Mapping[str, Finding], *, complete: bool) -> set[str]:
        """Store the results, and return the files worth parsing again.

        `complete` means that no other file awaits its parse.
        """
        for file, (result, _) in findings.items():
            self._unsettled.discard(file)
            self._displaced.discard(file)
            if not isinstance(result, Problem):
                self._shown[file] = versions_shown(result.dags if result else ())
        again = self._displaced.copy() if await self._write(findings, complete) else set()
        return again | self._unsettled if complete else again

    async def _write(self, findings: Mapping[str, Finding], complete: bool) -> bool:
        """Store the results, and return whether a DAG id has become free."""
        try:
            async with self._context.database.work.acquire() as connection, connection.transaction():
                changes = await self._write_files(connection, findings, complete)
                if self._leader:
                    await leadership.check_lead(connection, self._leader)
                await log_changes(connection, changes)
            return any(change.state == "removed" for change in changes)
        except (asyncpg.PostgresError, ValueError) as error:
            if is_outage(error):
                raise
            if len(findings) > 1:
                return any(
                    [await self._write({file: found}, complete) for file, found in sorted(findings.items())]
                )
            refused = Problem(cause=f"the database cannot store what it defines: {error.args[0]}")
            pool = self._context.database.work
            await log_changes(pool, await self._set_error(pool, next(iter(findings)), refused))
            return False

    async def _write_files(
        self, connection: Connection, findings: Mapping[str, Finding], complete: bool
    ) -> list[Change]:
        changes = []
        # Removed DAGs are retired first, so that a DAG which moves to another file finds its id free.
        for file, (result, _) in findings.items():
            if not isinstance(result, Problem):
                keep = [spec.dag_id for spec in result.dags] if result else []
                retired = await dags.retire_dags(connection, file, keep)
                changes += [Change("dag", SCHEDULER, dag_id, "removed") for dag_id in retired]
        folder = set[Dialect]().union(*self._shown.values())
        for file, (result, seconds) in sorted(findings.items()):
            problem = result if isinstance(result, Problem) else None
            if isinstance(result, Parsed):
                known = {
                    dag.dag_id: dag
                    for dag in await dags.dags_named(connection, [s.dag_id for s in result.dags])
                }
                for spec in result.dags:
                    old = known.get(spec.dag_id)
                    if old and old.file != file and not old.is_stale:
                        self._displaced.add(file)
                        problem = id_taken(spec, file, old.file)
                    else:
                        changes += await self._save(connection, spec, result, seconds, old, folder, complete)
            changes += await self._set_error(connection, file, problem)
        return changes

    async def _save(
        self,
        connection: Connection,
        spec: DagSpec,
        parsed: Parsed,
        seconds: float,
        old: Dag | None,
        folder: set[Dialect],
        complete: bool,
    ) -> list[Change]:
        setting = self._context.settings.dialect
        before = old.dialect if old and old.dialect_settled else None
        choice = dialects.choose(own=spec.dialect, setting=setting, before=before, folder=folder)
        settled = complete or bool(spec.dialect or setting or before)
        if not settled:
            self._unsettled.add(parsed.program.file)
        old_program = old and await program_of(connection, old.version)
        if old and old_program and old_program.sources == parsed.program.sources:
            if old.spec.start_date != spec.start_date or MOVING_START in old.spec.warnings:
                spec = replace(spec, warnings=(*spec.warnings, MOVING_START))
            if before is choice.dialect:
                choice = Choice(before, old.dialect_reason)
        starts_paused = spec.paused_upon_creation
        sealed, identity = sealed_version(self._context.cipher, spec, fingerprint(spec, parsed.program))
        definition = dags.Definition(
            spec=sealed,
            program=parsed.program,
            fingerprint=identity,
            dialect=choice.dialect,
            dialect_reason=choice.reason,
            dialect_settled=settled,
            starts_paused=is_scheduled(spec, choice.dialect) if starts_paused is None else starts_paused,
            pause_reason=reason_to_pause(spec, choice, before),
            parse_seconds=seconds,
        )
        version = await dags.save_definition(connection, definition)
        if old and old.version == version and old_program != parsed.program:
            await self._context.versions.update_hints(connection, version, parsed.program)
        unchanged = old is not None and (
            (old.version, old.spec, old.dialect, old.dialect_settled, old.is_stale)
            == (version, replace(spec, tasks=()), choice.dialect, settled, False)
        )
        if unchanged:
            return []
        if old or spec.asset_uses:
            await asset_catalogue.declare(connection, spec.dag_id, spec.asset_uses)
        states = ["updated" if old else "added"] + (["paused"] if old and definition.pause_reason else [])
        return [Change("dag", SCHEDULER, spec.dag_id, state) for state in states]

    async def _set_error(self, db: Db, file: str, problem: Problem | None) -> list[Change]:
        problem = problem and sealed_problem(self._context.cipher, problem)
        changes = await dags.set_import_error(db, file, problem)
        if problem is None:
            self._logged.pop(file, None)
        elif self._logged.get(file) != problem.cause:
            self._logged[file] = problem.cause
            log.warning("import error", file=problem.file or file, line=problem.line, cause=problem.cause)
        return changes
