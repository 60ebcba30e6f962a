"""A process that does one job, or several tasks of a run that shares its processes."""

import faulthandler
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from slipstream.common.words import storable
from slipstream.protocol import wire
from slipstream.protocol.calls import AskToDetach
from slipstream.protocol.jobs import (
    CallbackJob,
    ConnectionJob,
    Job,
    Outcome,
    ParseJob,
    Problem,
    QueryJob,
    Result,
    TaskJob,
    TimetableJob,
    WatchJob,
    file_of,
)
from slipstream.runner import processes
from slipstream.runner.forkserver import libraries
from slipstream.runner.forkserver.import_log import preload_list
from slipstream.runner.job import shutdown
from slipstream.runner.job.connection import Connection
from slipstream.runner.job.process_reuse import Baseline
from slipstream.runner.job.workspace import PreloadedTooEarlyError, Workspace
from slipstream.runner.parse.load import load
from slipstream.runner.parse.problems import problem_of
from slipstream.sdk import execution
from slipstream.sdk.runtime import interruptions, masking

_DESCRIPTORS_CLOSED_EARLY = 256  # any above these close a moment later, with the process
_DETACHED_PROGRAM = os.path.join(os.path.dirname(__file__), "detached.py")
_NEEDS_OWN_IMPORTS = "The DAG file has changed sys.path, or a variable that a preloaded library reads"


def run_job(workspace: Workspace, job: Job) -> None:
    """Returns when the process has nothing left to do but exit."""
    processes.become_subreaper()
    gc.enable()
    workspace.preloaded.reset_after_fork()
    if _declines(workspace):
        return
    try:
        if isinstance(job, TaskJob) and job.task.shares_process:
            _attempt_many(workspace, job)
        elif isinstance(job, (TaskJob, CallbackJob)):
            _attempt(workspace, job, None)
        else:
            _run_query(workspace, job)
    except PreloadedTooEarlyError:
        shutdown.flush_output()
        workspace.channel.connection.send(wire.Outdated(reason=_NEEDS_OWN_IMPORTS))


def _declines(workspace: Workspace) -> bool:
    if declined := workspace.reason_to_decline():
        workspace.channel.connection.send(declined)
    return declined is not None


def _attempt_many(workspace: Workspace, job: TaskJob) -> None:
    baseline = Baseline()
    while _attempt(workspace, job, baseline):
        workspace.forget_code()
        if not isinstance(message := workspace.channel.connection.receive(), TaskJob) or _declines(workspace):
            shutdown.shut_down()
            return
        job = message


def _attempt(workspace: Workspace, job: TaskJob | CallbackJob, baseline: Baseline | None) -> bool:
    """Run one attempt.

    Returns True if the process stays for another task, which requires a baseline to restore.
    """
    pid, connection = os.getpid(), workspace.channel.connection
    connection.job_pid = pid
    workspace.channel.reports_callbacks = job.reports_callbacks
    outcome, callbacks = _execute(workspace, job)
    if os.getpid() != pid:  # the user's code forked, and its child has returned here
        shutdown.flush_output()
        os._exit(outcome.state == "failed")
    if outcome.error:
        outcome = replace(outcome, error=masking.known.mask(storable(outcome.error), shortened=True))
    imported = _late_imports(workspace) if job.code.program.preloads_late_imports else ()
    report = wire.Report(result=outcome, callbacks_follow=callbacks is not None, imported=imported)
    has_exit_work = not _has_no_threads_or_children() or shutdown.has_exit_handlers()
    if may_linger := bool(callbacks) or outcome.state == "failed" or has_exit_work:
        connection.send(report)
    if callbacks:
        callbacks()
    if (
        baseline
        and outcome.state != "failed"
        and os.getpid() == pid
        and _has_no_threads_or_children()
        and baseline.restore()
    ):
        shutdown.flush_output()
        connection.send(replace(report, stays=True))
        return True
    if may_linger:
        connection.send(wire.Leaving(was_interrupted=interruptions.was_interrupted))
    if may_linger and outcome.state == "success" and isinstance(job, TaskJob) and not job.task.watching:
        shutdown.shut_down(partial(_detach_if_parent, connection))
    else:
        shutdown.shut_down()
    if not may_linger:
        # The rest of the exit has no visible effect, so the next task need not wait for it.
        os.closerange(connection.fd + 1, _DESCRIPTORS_CLOSED_EARLY)
        connection.send(replace(report, spent=_has_no_threads_or_children()))
    return False


def _detach_if_parent(connection: Connection) -> None:
    """Let the processes that a successful task has left live on. It does not return if they do.

    Executing another program frees the task's memory, threads, files and locks, as an exit would.
    """
    if not (processes.LINUX and os.getpid() == connection.job_pid and processes.has_children()):
        return
    if refused := connection.call(AskToDetach()).refused:
        os.write(2, f"What the task has left running may not live on: {refused}\n".encode())
        return
    os.set_inheritable(connection.fd, True)
    arguments = [_DETACHED_PROGRAM, str(connection.fd), wire.frame(wire.Detached()).hex()]
    environment = {**os.environ, processes.DETACHED_VARIABLE: processes.OWN_TAG}
    os.execve(sys.executable, [sys.executable, "-I", "-S", *arguments], environment)


def _late_imports(workspace: Workspace) -> tuple[str, ...]:
    """The libraries that the task has had to import, and that its fork server could import instead."""
    log = workspace.import_log
    return preload_list(filter(libraries.library_of, log.preloadable())) if log.imports else ()


def _execute(workspace: Workspace, job: TaskJob | CallbackJob) -> tuple[Outcome, Callable[[], None] | None]:
    try:
        dag = workspace.load(job.code, job.run.dag_id, job.run)
    except PreloadedTooEarlyError:
        raise
    except BaseException as error:
        problem = problem_of(error, workspace.sources, job.code.program.file)
        print(problem.traceback, file=sys.stderr)
        return Outcome(state="failed", error=problem.cause), None
    if isinstance(job, CallbackJob):
        return execution.run_callbacks(dag, job), None
    outcome, callbacks = execution.execute(dag, job)
    return replace(outcome, callbacks_done=callbacks is None), callbacks


def _run_query(workspace: Workspace, job: QueryJob) -> None:
    pid = os.getpid()
    _dump_stack_when_stopped()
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
        frame = _report_of(result)
    except PreloadedTooEarlyError:
        raise
    except BaseException as error:
        frame = _report_of(problem_of(error, workspace.sources, file_of(job)))
    shutdown.flush_output()
    if os.getpid() == pid:
        workspace.channel.connection.send_frame(frame)
        if shutdown.has_exit_handlers():  # or each parse would leave its libraries' temporary folders behind
            shutdown.run_exit_handlers()


def _report_of(result: Result) -> bytes:
    return wire.frame(
        wire.Report(result=result, spent=_has_no_threads_or_children() and not shutdown.has_exit_handlers())
    )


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
    from slipstream.runner.job.connection_test import try_connection

    return try_connection(job)


def _dump_stack_when_stopped() -> None:
    """Dump the stack on SIGTERM or `os._exit`.

    The supervisor reads the file and line number from the dump, which works even while C code is running.
    """
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    exit_now = os._exit

    def dump_and_exit(status: int) -> NoReturn:
        faulthandler.dump_traceback(2, all_threads=False)
        exit_now(status)

    os._exit = dump_and_exit


def _has_no_threads_or_children() -> bool:
    return processes.LINUX and threading.active_count() == 1 and not processes.has_children()
