"""Wires the scheduler for one run, and follows that run to its end."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

import structlog
from msgspec.structs import replace

from slipstream.cli import keys
from slipstream.cli.own_log import set_up_logging
from slipstream.cli.trial.catalogue import ACTOR, Catalogue
from slipstream.cli.trial.places import folder_of
from slipstream.cli.trial.runner import TrialRunner
from slipstream.cli.trial.session import Trial
from slipstream.cli.trial.story import Story
from slipstream.cli.wiring import connected, scheduling
from slipstream.core.conf import check_text
from slipstream.core.dag import Dag
from slipstream.core.dates import parse_when
from slipstream.core.dialects import Dialect
from slipstream.core.errors import SlipstreamError, first_of
from slipstream.core.events import Event
from slipstream.core.jobs import PullXComs
from slipstream.core.settings import IMPORT_PATH_VARIABLE
from slipstream.core.trials import Kind, Report, Request
from slipstream.scheduler.context import Context
from slipstream.scheduler.secrets import Setting
from slipstream.scheduler.trigger import Trigger, trigger
from slipstream.store import trials, xcoms

_LOOK_SECONDS = 0.05
_STOP_SECONDS = 8  # the supervisor kills a task that has not ended 5 s after TERM


async def run(trial: Trial, home: Path, url: str, stops: list[int]) -> Report | None:
    """None if it was stopped. Signals are added to `stops` as they arrive."""
    set_up_logging()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    request = trial.request
    file = Path(request.file) if request.file else None
    folder = folder_of(file, trial.dags)
    settings = trial.loading.settings(
        dags=folder.path,
        home=home,
        parallelism=trial.parallelism,
        use_job_schedule=False,
    )
    _let_files_import_from([*filter(None, [file and file.parent, trial.dags]), *request.import_path])
    story = Story(trial, home / "logs", stops)
    async with connected(settings, url, keys.Key(None, home, False), trial.loading.surroundings) as context:
        catalogue = Catalogue(context, trial, folder, story)
        context.runner = runner = TrialRunner(context.runner, catalogue, story, request, trial.host)
        try:
            async with scheduling(context, lambda: _prepare(context, catalogue, request, story)):
                try:
                    await _follow(context, story, lambda: _is_stopped(trial, stops))
                finally:
                    await _stop_jobs(runner, stops)
        except* SlipstreamError as errors:
            raise first_of(errors) from None
        return None if stops else await _report(context, trial, runner)


def _let_files_import_from(folders: Sequence[Path | str]) -> None:
    os.environ[IMPORT_PATH_VARIABLE] = os.pathsep.join(map(os.path.abspath, folders))


async def _prepare(context: Context, catalogue: Catalogue, request: Request, story: Story) -> None:
    await _store(context, "variable", request)
    await _store(context, "connection", request)
    dag = await catalogue.load_subject()
    story.begin(dag)
    await trials.start_now(context.database.work, await trigger(context, dag, _trigger(request, dag), ACTOR))


async def _store(context: Context, kind: Kind, request: Request) -> None:
    if given := {each.key: Setting(each.text, None) for each in request.settings if each.kind == kind}:
        await context.secrets.change(
            context.database.work, kind, given, ACTOR, lambda kept: kept.update(given)
        )


def _trigger(request: Request, dag: Dag) -> Trigger:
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
    return Trigger(
        run_id=request.run_id,
        interval=request.interval,
        logical_date=logical_date,
        undated=request.undated,
        run_after=run_after,
        conf=request.conf,
    )


def _is_stopped(trial: Trial, stops: list[int]) -> bool:
    if not stops and trial.host and trial.host.has_left:
        stops.append(signal.SIGPIPE)
    return bool(stops)


async def _follow(context: Context, story: Story, is_stopped: Callable[[], bool]) -> None:
    """Until no run and no callback is left."""
    may_be_over = asyncio.Event()

    def receive(events: Sequence[Event]) -> None:
        story.tell(events)
        if any(event.type in ("run", "callback", "attempt") for event in events) and story.has_ended:
            may_be_over.set()

    with context.feed.subscribed(receive):
        while not is_stopped():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(may_be_over.wait(), _LOOK_SECONDS)
            story.read_logs()
            if may_be_over.is_set():
                may_be_over.clear()
                if not await trials.is_busy(context.database.work):
                    return


async def _stop_jobs(runner: TrialRunner, stops: list[int]) -> None:
    """Tasks get the time to clean up, unless another signal comes."""
    runner.stop_all("the run was interrupted")
    seen, deadline = max(len(stops), 1), asyncio.get_running_loop().time() + _STOP_SECONDS
    while runner.has_jobs and len(stops) <= seen and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_SECONDS)


async def _report(context: Context, trial: Trial, runner: TrialRunner) -> Report:
    pool, index = context.database.api, trial.request.map_index
    account, *triggered = await trials.accounts(pool)
    if index is not None:
        chosen = tuple(each for each in account.instances if each.row.map_index == index)
        if not chosen:
            raise SlipstreamError(f"{trial.request.only_task} has no instance with the map index {index}")
        account = replace(account, instances=chosen)
    everything = PullXComs(dag_id=account.run.dag_id, run_id=account.run.run_id, task_ids=None, key=None)
    return Report(
        account=account,
        triggered=tuple(triggered),
        xcoms=await xcoms.pull_xcoms(pool, everything) if trial.host else (),
        writes=tuple(runner.writes),
    )
