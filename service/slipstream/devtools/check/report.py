"""Builds the report of `slipstream check` from the loaded files: each DAG's dialect and next runs, and the
findings.
"""

import asyncio
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from slipstream.actions.next_runs import next_runs
from slipstream.cli.support.options import Loading
from slipstream.core.dag import dialects
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import DIALECT_DEFAULTS, Choice, Dialect
from slipstream.core.dag.spec import DagSpec
from slipstream.core.settings import PLUGINS, Settings
from slipstream.core.timetables import in_words
from slipstream.core.timetables.schedules import Continuous, Never, Once, Plan, Question, Tick
from slipstream.dag_processing import publish_rules
from slipstream.dag_processing.folder import DagFolder
from slipstream.dag_processing.loader import Loader
from slipstream.dag_processing.source import File
from slipstream.devtools.check import failures
from slipstream.devtools.check.runner import CheckRunner, runner_for
from slipstream.devtools.target import Target
from slipstream.protocol.diagnostics import Diagnostic, Kind, Severity
from slipstream.protocol.jobs import Problem, Program
from slipstream.services import timetables


class NextRun(Struct, frozen=True, kw_only=True):
    starts_at: datetime
    covers_from: datetime
    covers_to: datetime
    logical_date: datetime
    is_due: bool  # it starts as soon as the DAG is unpaused


class CheckedDag(Struct, frozen=True, kw_only=True):
    dag_id: str
    file: str
    line: int | None
    tasks: int
    dialect: Dialect
    dialect_reason: str
    schedule: str
    timezone: str
    catchup: bool
    next_runs: list[NextRun]


class Report(Struct, frozen=True, kw_only=True):
    """The result of a check. All file paths in it are absolute."""

    files: int
    dags: list[CheckedDag]
    findings: list[Diagnostic]


class _TimetableError(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


async def examine(target: Target, loading: Loading, runs: int) -> Report:
    async with runner_for(target.folder, loading) as runner:
        settings = runner.settings
        loader = Loader(DagFolder(settings, deep=not target.alone), settings, runner.parse, inspects=True)
        asked = [name for name in await loader.candidates() if target.covers(name)]
        await loader.load(asked)
        if target.part and not target.alone:
            await loader.load(await _related_files(loader, settings))
        examination = _Examination(runner, loader, runs)
        dags = [dag for found in await asyncio.gather(*map(examination.of_file, asked)) for dag in found]
    findings = examination.findings if asked else [_nothing_to_load(target, loader.files)]
    findings = [replace(each, file=_path_of(each.file, settings)) for each in findings]
    return Report(files=len(asked), dags=dags, findings=sorted(findings, key=lambda f: (f.file, f.line or 0)))


def _specs(loader: Loader) -> list[DagSpec]:
    return [spec for found in loader.definitions().values() for _, spec in found]


async def _related_files(loader: Loader, settings: Settings) -> list[str]:
    """The folder's files that may decide the loaded files' dialect, or define one of their DAG ids."""
    specs = _specs(loader)
    if not settings.dialect and any(spec.dialect is None for spec in specs):
        return await loader.candidates()
    return await loader.mentioning({spec.dag_id for spec in specs})


def _nothing_to_load(target: Target, files: dict[str, File]) -> Diagnostic:
    file = files.get(target.part)
    if file and file.ignored:
        severity, why, fix = (
            Severity.NOTE,
            "an .airflowignore file excludes it",
            "To load it, remove that rule.",
        )
    elif (target.folder / target.part).is_dir():
        severity, why = Severity.ERROR, "none of its files is a DAG file"
        fix = "Name the folder that holds them. A DAG file mentions airflow or slipstream, and dag or asset."
    else:
        severity, why = Severity.ERROR, "it is no DAG file"
        fix = "A DAG file ends in .py, is not hidden, and mentions airflow or slipstream, and dag or asset."
    message = f"the server would load nothing here: {why}"
    return Diagnostic(severity=severity, kind=Kind.NOT_LOADED, file=target.part, message=message, fix=fix)


def _path_of(name: str, settings: Settings) -> str:
    root, _, rest = name.partition("/")
    return os.path.normpath(f"{settings.plugins}/{rest}" if root == PLUGINS else settings.dags / name)


class _Examination:
    """Evaluates the loaded DAGs as a server would on seeing them for the first time."""

    def __init__(self, runner: CheckRunner, loader: Loader, runs: int) -> None:
        self.findings: list[Diagnostic] = []
        self._runner, self._settings, self._results, self._runs = (
            runner,
            runner.settings,
            loader.results,
            runs,
        )
        self._now = datetime.now(UTC)
        self._shown = publish_rules.versions_shown(_specs(loader))
        self._definitions = loader.definitions()

    async def of_file(self, name: str) -> list[CheckedDag]:
        result, lacked = self._results[name], self._runner.lacked.get(name, [])
        if isinstance(result, Problem):
            self.findings += failures.of_problem(name, result, lacked)
            return []
        self.findings += failures.of_defaults(name, lacked)
        diagnostics: dict[str | None, list[Diagnostic]] = {}
        for diagnostic in result.diagnostics:
            diagnostics.setdefault(diagnostic.dag_id, []).append(diagnostic)
        # A problem in a module that many files import is reported only once.
        self.findings += [
            diagnostic for diagnostic in diagnostics.get(None, ()) if diagnostic not in self.findings
        ]
        return [
            await self._of_dag(spec, result.program, diagnostics.get(spec.dag_id, [])) for spec in result.dags
        ]

    async def _of_dag(self, spec: DagSpec, program: Program, diagnostics: list[Diagnostic]) -> CheckedDag:
        choice = dialects.choose(
            own=spec.dialect, setting=self._settings.dialect, before=None, folder=self._shown
        )
        dag = _new_dag(spec, program.file, choice)
        self.findings += self._dag_diagnostics(dag, choice)
        adjusted = [each for diagnostic in diagnostics if (each := _adjusted(diagnostic, dag))]
        # Only a DAG's first diagnostic about runs without a logical date is reported.
        first_undated = next((each for each in adjusted if each.kind is Kind.UNDATED_RUN), None)
        self.findings += (
            each for each in adjusted if each.kind is not Kind.UNDATED_RUN or each is first_undated
        )
        return CheckedDag(
            dag_id=spec.dag_id,
            file=_path_of(dag.file, self._settings),
            line=spec.line,
            tasks=len(spec.tasks),
            dialect=choice.dialect,
            dialect_reason=choice.reason,
            schedule=_schedule_in_words(dag, self._settings),
            timezone=spec.timezone,
            catchup=dag.catchup(self._settings),
            next_runs=[self._shown_run(tick) for tick in await self._next_runs(dag, program)],
        )

    def _dag_diagnostics(self, dag: Dag, choice: Choice) -> Iterator[Diagnostic]:
        spec, warning = dag.spec, partial(_diagnostic, dag, Severity.WARNING)
        owner, *duplicates = (parsed.program.file for parsed, _ in self._definitions[dag.dag_id])
        if duplicates:
            taken = publish_rules.id_taken(
                spec, duplicates[0] if dag.file == owner else dag.file, owner
            ).cause
            fix = "Give one of them another id. The server keeps the DAG that it loaded first."
            yield _diagnostic(dag, Severity.ERROR, Kind.DUPLICATE_DAG, taken, fix)
        if publish_rules.reason_to_pause(spec, choice, None):
            yield warning(
                Kind.DIALECT,
                f"{choice.reason}, so the server pauses it",
                'Give it dialect="airflow2" or dialect="airflow3", or use the --dialect setting.',
            )
        if dag.reads_empty_interval(self._settings):
            yield warning(
                Kind.ZERO_WIDTH_INTERVAL,
                "its tasks read data_interval_start and data_interval_end, but the two are equal, "
                "so a load between them selects nothing",
                "Give its schedule as a CronDataIntervalTimetable or a DeltaDataIntervalTimetable.",
            )
        for text in spec.warnings:
            if choice.dialect is not Dialect.AIRFLOW2 and text.endswith("which the airflow2 dialect needs"):
                continue  # the parse did not know the dialect yet
            yield warning(
                Kind.DEFINITION,
                text,
                "The DAG still loads. Correct this, or remove what has no effect.",
            )

    async def _next_runs(self, dag: Dag, program: Program) -> list[Tick]:
        async def ask(question: Question) -> Plan:
            if timetables.is_custom(dag):
                answer = await self._runner.ask_timetable(program, dag.dag_id, question)
            else:
                answer = timetables.ask_built_in(dag, self._settings, question)
            if isinstance(answer, Problem):
                raise _TimetableError(answer)
            return answer

        if isinstance(dag.schedule, Never):
            return []
        room = 1 if isinstance(dag.schedule, Continuous) else self._runs
        try:
            plan = await ask(dag.question(self._settings, self._now, room))
            return await next_runs(ask, dag, plan, self._runs)
        except _TimetableError as error:
            problem = error.problem
            message, fix = (
                f"its timetable failed: {problem.cause}",
                "Until that is corrected, no run is scheduled.",
            )
            diagnostic = _diagnostic(dag, Severity.ERROR, Kind.SCHEDULE, message, fix)
            if problem.file and problem.line:
                diagnostic = replace(diagnostic, file=problem.file, line=problem.line)
            self.findings.append(replace(diagnostic, traceback=problem.traceback or None))
            return []

    def _shown_run(self, tick: Tick) -> NextRun:
        return NextRun(
            starts_at=tick.run_after,
            covers_from=tick.start,
            covers_to=tick.end,
            logical_date=tick.start,
            is_due=tick.run_after <= self._now,
        )


def _new_dag(spec: DagSpec, file: str, choice: Choice) -> Dag:
    return Dag(
        dag_id=spec.dag_id,
        file=file,
        version=0,
        spec=spec,
        dialect=choice.dialect,
        dialect_reason=choice.reason,
        dialect_settled=True,
        is_paused=True,
        pause_reason=None,
        is_stale=False,
        last_tick=None,
        next_tick=None,
        planned_under=None,
        ticked_under=None,
        skip_due_at=None,
        schedule_error=None,
    )


def _diagnostic(dag: Dag, severity: Severity, kind: Kind, message: str, fix: str) -> Diagnostic:
    return Diagnostic(
        severity=severity,
        kind=kind,
        file=dag.file,
        line=dag.spec.line,
        dag_id=dag.dag_id,
        message=message,
        fix=fix,
    )


def _adjusted(diagnostic: Diagnostic, dag: Dag) -> Diagnostic | None:
    """Adjusts a diagnostic's severity, or drops it, by the DAG's schedule and dialect.

    The parse cannot do this, since one file alone may not show the dialect.
    """
    is_timed, follows_assets = not isinstance(dag.schedule, Never), dag.spec.assets is not None
    match diagnostic.kind:
        case Kind.MOVING_START_DATE if isinstance(dag.schedule, Never | Once):
            return None
        # Each manual trigger may supply the param.
        case Kind.UNDEFINED_PARAM if not (is_timed or follows_assets):
            return replace(diagnostic, severity=Severity.WARNING)
        case Kind.UNDATED_RUN if not DIALECT_DEFAULTS[dag.dialect].undated_runs or (
            is_timed and not follows_assets
        ):
            return None
        case Kind.UNDATED_RUN if follows_assets:
            return replace(
                diagnostic,
                severity=Severity.ERROR,
                message=f"{diagnostic.message}, and runs that assets start have none",
            )
        case Kind.UNDATED_RUN:
            message = f"{diagnostic.message}, and a trigger need not give one"
            return replace(
                diagnostic, severity=Severity.NOTE, message=message
            )  # a triggering DAG often supplies a date
    return diagnostic


def _schedule_in_words(dag: Dag, settings: Settings) -> str:
    if isinstance(dag.schedule, Never):
        return "When its assets are updated" if dag.spec.assets else in_words(dag.schedule)
    also = ", and when its assets are updated" if dag.spec.assets else ""
    return f"{in_words(dag.schedule)}{also}; catchup is {'on' if dag.catchup(settings) else 'off'}"
