"""Starts the scheduler for a local run, and follows that run to its end."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

import structlog
from msgspec.structs import replace

from slipstream.actions.trigger import ManualRunRequest, trigger
from slipstream.common.conf import check_text
from slipstream.common.dates import parse_when
from slipstream.common.errors import SlipstreamError, first_of
from slipstream.core.access import Role, User
from slipstream.core.dag.dag import Dag
from slipstream.core.dag.dialects import Dialect
from slipstream.core.settings import IMPORT_PATH_VARIABLE
from slipstream.devtools.local_run.dag_loading import ACTOR, Catalogue
from slipstream.devtools.local_run.inputs import LocalRun
from slipstream.devtools.local_run.observing_executor import LocalRunRunner
from slipstream.devtools.local_run.reporter import Reporter
from slipstream.devtools.target import USUAL_FOLDER, Target
from slipstream.protocol.calls import PullXComs
from slipstream.protocol.events import Event
from slipstream.protocol.local_runs import Kind, Report, Request
from slipstream.scheduler.service import Mode
from slipstream.server import keys
from slipstream.server.logging_setup import set_up_logging
from slipstream.server.wiring import connected, scheduling
from slipstream.services.context import Context
from slipstream.services.secrets import Secret
from slipstream.store.reads import local_runs
from slipstream.store.tables import xcoms

_USER = User(ACTOR, Role.OPERATOR)
_POLL_SECONDS = 0.05
_STOP_SECONDS = 8  # the supervisor kills a task that has not ended 5 s after TERM


async def run(local_run: LocalRun, home: Path, url: str, stops: list[int]) -> Report | None:
    """Returns the run's report, or None if it was interrupted.

    Signals are added to `stops` as they arrive.
    """
    set_up_logging()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    request = local_run.request
    file = Path(request.file) if request.file else None
    dags = local_run.dags or USUAL_FOLDER
    target = Target.of(file or dags, dags)
    settings = local_run.loading.settings(
        dags=target.folder,
        home=home,
        parallelism=local_run.parallelism,
        use_job_schedule=False,
    )
    _let_files_import_from([*filter(None, [file and file.parent, local_run.dags]), *request.import_path])
    reporter = Reporter(local_run, home / "logs", stops)
    async with connected(
        settings, url, keys.Key(None, home, False), local_run.loading.process_environment
    ) as context:
        catalogue = Catalogue(context, local_run, target, reporter)
        context.runner = runner = LocalRunRunner(context.runner, catalogue, reporter, request, local_run.host)
        mode = Mode(
            source=None,  # the catalogue loads each DAG when it is needed
            has_rivals=False,
            does_housekeeping=False,
            before_leading=lambda: _prepare(context, catalogue, request, reporter),
        )
        try:
            async with scheduling(context, mode):
                try:
                    await _follow(context, reporter, lambda: _is_stopped(local_run, stops))
                finally:
                    await _stop_jobs(runner, stops)
        except* SlipstreamError as errors:
            raise first_of(errors) from None
        return None if stops else await _report(context, local_run, runner)


def _let_files_import_from(folders: Sequence[Path | str]) -> None:
    os.environ[IMPORT_PATH_VARIABLE] = os.pathsep.join(map(os.path.abspath, folders))


async def _prepare(context: Context, catalogue: Catalogue, request: Request, reporter: Reporter) -> None:
    await _store(context, "variable", request)
    await _store(context, "connection", request)
    dag = await catalogue.load_requested_dag()
    reporter.begin(dag)
    triggered = await trigger(context, _USER, dag, _trigger(request, dag))
    await local_runs.start_now(context.database.work, triggered.key)


async def _store(context: Context, kind: Kind, request: Request) -> None:
    if given := {each.key: Secret(each.text, None) for each in request.settings if each.kind == kind}:
        await context.secrets.change(
            context.database.work, kind, given, ACTOR, lambda kept: kept.update(given)
        )


def _trigger(request: Request, dag: Dag) -> ManualRunRequest:
    logical_date, run_after = request.logical_date, request.run_after
    if request.first_argument and dag.dialect is Dialect.AIRFLOW3:
        run_after = request.first_argument
    elif request.first_argument:
        logical_date = logical_date or request.first_argument
    if request.typed_date:
        try:
            logical_date = parse_when(request.typed_date, dag.spec.timezone)
        except ValueError as error:
            raise SlipstreamError(str(error)) from None
    check_text("conf", request.conf)
    return ManualRunRequest(
        run_id=request.run_id,
        interval=request.interval,
        logical_date=logical_date,
        undated=request.undated,
        run_after=run_after,
        conf=request.conf,
    )


def _is_stopped(local_run: LocalRun, stops: list[int]) -> bool:
    if not stops and local_run.host and local_run.host.has_left:
        stops.append(signal.SIGPIPE)
    return bool(stops)


async def _follow(context: Context, reporter: Reporter, is_stopped: Callable[[], bool]) -> None:
    """Reports progress until no run and no callback is left, or the local run is interrupted."""
    may_be_over = asyncio.Event()

    def receive(events: Sequence[Event]) -> None:
        reporter.show_events(events)
        if any(event.type in ("run", "callback", "attempt") for event in events) and reporter.has_ended:
            may_be_over.set()

    with context.feed.subscribed(receive):
        while not is_stopped():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(may_be_over.wait(), _POLL_SECONDS)
            reporter.read_logs()
            if may_be_over.is_set():
                may_be_over.clear()
                if not await local_runs.is_busy(context.database.work):
                    return


async def _stop_jobs(runner: LocalRunRunner, stops: list[int]) -> None:
    """Stops the running tasks and gives them time to clean up, unless another signal arrives."""
    runner.stop_all("the run was interrupted")
    seen, deadline = max(len(stops), 1), asyncio.get_running_loop().time() + _STOP_SECONDS
    while runner.has_jobs and len(stops) <= seen and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)


async def _report(context: Context, local_run: LocalRun, runner: LocalRunRunner) -> Report:
    pool, index = context.database.api, local_run.request.map_index
    account, *triggered = await local_runs.accounts(pool)
    if index is not None:
        chosen = tuple(each for each in account.instances if each.row.map_index == index)
        if not chosen:
            raise SlipstreamError(f"{local_run.request.only_task} has no instance with the map index {index}")
        account = replace(account, instances=chosen)
    everything = PullXComs(dag_id=account.run.dag_id, run_id=account.run.run_id, task_ids=None, key=None)
    return Report(
        account=account,
        triggered=tuple(triggered),
        xcoms=await xcoms.pull_xcoms(pool, everything) if local_run.host else (),
        writes=tuple(runner.writes),
    )
