"""A process that does one job, or several tasks of a run that shares its processes."""

import atexit
import faulthandler
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from slipstream.core import wire
from slipstream.core.jobs import (
    CallbackJob,
    ConnectionJob,
    InquiryJob,
    Job,
    Outcome,
    ParseJob,
    Problem,
    Result,
    TaskJob,
    TimetableJob,
    WatchJob,
    file_of,
)
from slipstream.core.words import storable
from slipstream.runner import processes
from slipstream.runner.parse import load
from slipstream.runner.problems import problem_of
from slipstream.runner.reuse import Baseline
from slipstream.runner.workspace import Workspace
from slipstream.sdk import execution, interruptions, masking

_DESCRIPTORS_CLOSED_EARLY = 256  # any above these close a moment later, with the process
_LOG_HANDLERS: list[object] = logging._handlerList  # type: ignore[attr-defined]
_OWN_LOG_HANDLERS = list(_LOG_HANDLERS)


def run_job(workspace: Workspace, job: Job) -> None:
    """Returns when the process has nothing left to do but exit."""
    processes.adopt_orphans()
    gc.enable()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if _declines(workspace):
        return
    if isinstance(job, TaskJob) and job.task.shares_process:
        _attempt_many(workspace, job)
    elif isinstance(job, (TaskJob, CallbackJob)):
        _attempt(workspace, job, None)
    else:
        _inquire(workspace, job)


def _declines(workspace: Workspace) -> bool:
    if is_outdated := workspace.is_outdated():
        workspace.channel.line.send(wire.Outdated())
    return is_outdated


def _attempt_many(workspace: Workspace, job: TaskJob) -> None:
    baseline = Baseline()
    while _attempt(workspace, job, baseline):
        workspace.forget_code()
        if not isinstance(order := workspace.channel.line.receive(), TaskJob) or _declines(workspace):
            _wind_down()
            return
        job = order


def _attempt(workspace: Workspace, job: TaskJob | CallbackJob, baseline: Baseline | None) -> bool:
    """True if the process stays for another task, which it does only with a baseline to go back to."""
    pid, line = os.getpid(), workspace.channel.line
    outcome, callbacks = _execute(workspace, job)
    if os.getpid() != pid:  # the user's code forked, and the copy has found its way back here
        _flush()
        os._exit(outcome.state == "failed")
    if outcome.error:
        outcome = replace(outcome, error=masking.known.mask(storable(outcome.error), shortened=True))
    imported = workspace.late_imports.of_task()
    report = wire.Report(result=outcome, callbacks_follow=callbacks is not None, imported=imported)
    if may_linger := bool(callbacks) or outcome.state == "failed" or not _is_alone():
        line.send(report)
    if callbacks:
        callbacks()
    if baseline and outcome.state != "failed" and os.getpid() == pid and _is_alone() and baseline.restore():
        _flush()
        line.send(replace(report, stays=True))
        return True
    if may_linger and interruptions.was_interrupted:  # its threads may still be at the work that was to stop
        line.send(wire.Leaving())
    _wind_down()
    if not may_linger:
        # What is left of the exit cannot be told from being gone, so the next task need not wait for it.
        os.closerange(line.fd + 1, _DESCRIPTORS_CLOSED_EARLY)
        line.send(replace(report, spent=_is_alone()))
    return False


def _execute(workspace: Workspace, job: TaskJob | CallbackJob) -> tuple[Outcome, Callable[[], None] | None]:
    try:
        dag = workspace.load(job.code, job.run.dag_id)
    except BaseException as error:
        problem = problem_of(error, workspace.sources, job.code.program.file)
        print(problem.traceback, file=sys.stderr)
        return Outcome(state="failed", error=problem.cause), None
    if isinstance(job, CallbackJob):
        return execution.run_callbacks(dag, job), None
    outcome, callbacks = execution.execute(dag, job)
    return replace(outcome, callbacks_done=callbacks is None), callbacks


def _inquire(workspace: Workspace, job: InquiryJob) -> None:
    pid = os.getpid()
    _dump_stack_when_cut_short()
    result: Result
    try:
        match job:
            case ParseJob():
                result = _inspect(workspace, job) if job.inspects else load(workspace, job)[0]
            case TimetableJob():
                result = _plan(workspace, job)
            case WatchJob():
                result = _watch(workspace, job)
            case ConnectionJob():
                result = _try_connection(job)
        frame = wire.frame(wire.Report(result=result, spent=_is_alone()))
    except BaseException as error:
        problem = problem_of(error, workspace.sources, file_of(job))
        frame = wire.frame(wire.Report(result=problem, spent=_is_alone()))
    _flush()
    if os.getpid() == pid:
        workspace.channel.line.send_frame(frame)


def _inspect(workspace: Workspace, job: ParseJob) -> Result:
    from slipstream.runner.inspection import inspect

    return inspect(workspace, job)


def _plan(workspace: Workspace, job: TimetableJob) -> Result:
    from slipstream.core.timetables import answer
    from slipstream.sdk.timetables import as_core

    return answer(as_core(workspace.load(job.code, job.dag_id)), job.question)


def _watch(workspace: Workspace, job: WatchJob) -> Result:
    from slipstream.sdk.assets.watchers import watch

    watch(workspace.load(job.code, job.dag_id), job)
    return Problem(cause="its watchers have ended", file=job.code.program.file)


def _try_connection(job: ConnectionJob) -> Result:
    from slipstream.runner.connection_test import try_connection

    return try_connection(job)


def _dump_stack_when_cut_short() -> None:
    """The supervisor takes the line from the dump, which works even while C code is running."""
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    leave = os._exit

    def dump_and_leave(status: int) -> NoReturn:
        faulthandler.dump_traceback(2, all_threads=False)
        leave(status)

    os._exit = dump_and_leave


def _is_alone() -> bool:
    return processes.LINUX and threading.active_count() == 1 and not processes.has_children()


def _wind_down() -> None:
    """What the interpreter does at its exit, short of tearing down every object."""
    if threading.active_count() > 1:
        threading._shutdown()  # type: ignore[attr-defined]
    if atexit._ncallbacks() > 1 or _LOG_HANDLERS != _OWN_LOG_HANDLERS:  # the one is `logging.shutdown`
        atexit._run_exitfuncs()
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:  # noqa: SIM105
            stream.flush()  # type: ignore[union-attr]
        except Exception:  # the user's code may have closed or replaced it
            pass
