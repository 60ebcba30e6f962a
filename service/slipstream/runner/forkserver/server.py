"""A parent: it forks when told to, and says how each child ended."""

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import select
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

from slipstream import compat
from slipstream.protocol import wire
from slipstream.protocol.jobs import Job, TaskJob
from slipstream.runner import processes
from slipstream.runner.forkserver import libraries, memory
from slipstream.runner.forkserver.forking import fork_single_thread
from slipstream.runner.forkserver.task_warm_up import rehearse
from slipstream.runner.job import shutdown
from slipstream.runner.job.channel import RunnerChannel
from slipstream.runner.job.child import run_job
from slipstream.runner.job.connection import Connection
from slipstream.runner.job.workspace import Workspace
from slipstream.runner.parse.observation import Observation
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.runtime import execution, masking
from slipstream.sdk.runtime.channel import connect


def open_workspace(fd: int, dags: str, cache: str) -> Workspace:
    channel = RunnerChannel(Connection(fd), dags, cache)
    connect(channel)
    masking.listeners.append(channel.hide)
    compat.install()
    return Workspace(channel)


def serve_one_job(workspace: Workspace) -> NoReturn:
    """In spawn mode, where this process is a new interpreter."""
    leave = os._exit  # a parse replaces it
    workspace.import_log.start()
    shutdown.forget_exit_handlers()
    job = workspace.channel.line.receive()
    assert isinstance(job, Job)
    run_job(workspace, job)
    leave(0)


def serve_as_root(workspace: Workspace, spawn_command: list[str]) -> NoReturn:
    leave = os._exit  # a parse replaces it
    channel = workspace.channel
    inherited: list[object] = []  # to free what an ancestor has left would copy its pages
    try:
        # Each pass is one generation: only a new child comes back from `_fork_on_request`.
        while True:
            request, hot_pages = _fork_on_request(workspace)
            if request.spawns:
                os.set_inheritable(channel.line.fd, True)
                os.execv(spawn_command[0], spawn_command)
            if request.spare:
                hot_pages.copy_ahead()
            order = channel.line.receive()
            if isinstance(order, wire.Warm):
                _warm(workspace, order)
                inherited += (request, hot_pages, order)
            else:
                assert isinstance(order, Job)
                run_job(workspace, order)
                if isinstance(order, TaskJob):
                    hot_pages.learn()
                leave(0)
    except BaseException:
        traceback.print_exc()
    finally:
        leave(1)


def _warm(workspace: Workspace, order: wire.Warm) -> None:
    """If this fails, the parent dies and the root serves its jobs, each of which then shows the error."""
    rehearse()  # first, since a file or a library may put code of its own into every task
    _preload(workspace, order.preload)
    if order.program:
        workspace.import_log.start()
        workspace.pin(order.program, None)
        keep = Workspace.keep_cacheable_file if order.program.cacheable else _keep_if_still_cacheable
        for dag in keep(workspace, order.program.file):
            execution.warm(dag)
        unsafe = workspace.import_log.unsafe_modules()
        workspace.preloaded.verify([name for name in unsafe if not libraries.is_local(name)])


def _preload(workspace: Workspace, modules: Sequence[str]) -> None:
    """An import cannot be undone. So if one goes wrong this process dies, and its successor leaves it out."""
    for name in modules:
        try:
            workspace.preloaded.add(name)
        except BaseException:
            workspace.channel.line.send(wire.CannotPreload(module=name))
            raise


def _keep_if_still_cacheable(workspace: Workspace, file: str) -> list[DAG]:
    """Its settings may differ from those of its parse, and lead it down another path."""
    with Observation(workspace) as seen:
        dags = seen.collect(file)
    if not seen.is_repeatable:
        raise RuntimeError("with its present settings the file must be executed for each job")
    return workspace.keep(dags, seen.settings)


def _get_ready_to_fork(workspace: Workspace) -> memory.HotPages:
    if threading.active_count() > 1:
        raise RuntimeError("a process that runs threads cannot be forked safely")
    sys.stdout.flush()
    sys.stderr.flush()
    workspace.preloaded.take_stock()
    workspace.import_log.start()
    shutdown.forget_exit_handlers()
    gc.disable()
    memory.release()
    gc.freeze()
    memory.gather()
    return memory.HotPages(workspace.channel.line.fd)


def _fork_on_request(workspace: Workspace) -> tuple[wire.Fork, memory.HotPages]:
    """Returns in each child, whose line then leads to a socket of its own.

    After each fork the parent too must copy the pages that it touches. So this loop calls the C modules
    directly, past the enum conversions of `signal` and `socket`.
    """
    line, hot_pages = workspace.channel.line, _get_ready_to_fork(workspace)
    on_child_exit = _signal.getsignal(_signal.SIGCHLD)
    wakeups, waker = processes.wake_on_child_exit()
    poll = select.poll()
    poll.register(line.fd, select.POLLIN)
    poll.register(wakeups, select.POLLIN)
    while True:
        while request := line.take():
            if isinstance(request, wire.ImportAhead):
                _preload(workspace, request.modules)
                hot_pages = _get_ready_to_fork(workspace)
                continue
            assert isinstance(request, wire.Fork)
            ours, theirs = _socket.socketpair()
            output, their_output = os.pipe()
            if not (pid := fork_single_thread()):
                _signal.set_wakeup_fd(-1)
                _signal.signal(_signal.SIGCHLD, on_child_exit)
                os.setsid()
                theirs.setblocking(True)  # whatever default timeout a library has set
                os.dup2(theirs.fileno(), line.fd, inheritable=False)
                os.dup2(their_output, 1)
                os.dup2(their_output, 2)
                for fd in (wakeups, waker, ours.detach(), theirs.detach(), output, their_output):
                    os.close(fd)
                line.forget()
                return request, hot_pages
            theirs.close()
            os.close(their_output)
            line.hand_over(wire.frame(wire.Forked(pid=pid)), ours.fileno(), output)
            ours.close()
            os.close(output)
        for fd, _ in poll.poll():
            if fd == line.fd:
                line.fill()
            else:
                os.read(wakeups, 256)
                for death in processes.reap():
                    line.send(death)
