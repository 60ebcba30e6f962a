"""The main loop of a fork server: it forks on request, and reports how each child ended."""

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
from slipstream.runner.forkserver.task_warm_up import run_sample_task
from slipstream.runner.job import shutdown
from slipstream.runner.job.channel import RunnerChannel
from slipstream.runner.job.child import run_job
from slipstream.runner.job.connection import Connection
from slipstream.runner.job.workspace import Workspace, is_surely_cacheable
from slipstream.runner.parse.observation import Observation
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.parsing.warming import warm
from slipstream.sdk.runtime import masking
from slipstream.sdk.runtime.channel import connect


def open_workspace(fd: int, dags: str, cache: str) -> Workspace:
    channel = RunnerChannel(Connection(fd), dags, cache)
    connect(channel)
    masking.listeners.append(channel.hide)
    compat.install()
    return Workspace(channel)


def serve_one_job(workspace: Workspace) -> NoReturn:
    """Run one job and exit. This is used in spawn mode, where each job gets a new interpreter."""
    exit_now = os._exit  # a parse replaces it
    workspace.import_log.start()
    shutdown.forget_exit_handlers()
    job = workspace.channel.connection.receive()
    assert isinstance(job, Job)
    run_job(workspace, job)
    exit_now(0)


def serve_as_root(workspace: Workspace, spawn_command: list[str]) -> NoReturn:
    exit_now = os._exit  # a parse replaces it
    channel = workspace.channel
    inherited: list[object] = []  # Keeps inherited objects alive, since freeing them would copy their pages
    try:
        # Each pass is one generation: only a new child comes back from `_fork_on_request`.
        while True:
            request, hot_pages = _fork_on_request(workspace)
            if request.spawns:
                os.set_inheritable(channel.connection.fd, True)
                os.execv(spawn_command[0], spawn_command)
            if request.spare:
                hot_pages.copy_ahead()
            message = channel.connection.receive()
            if isinstance(message, wire.Warm):
                _warm(workspace, message)
                inherited += (request, hot_pages, message)
            else:
                assert isinstance(message, Job)
                run_job(workspace, message)
                if isinstance(message, TaskJob):
                    hot_pages.learn()
                exit_now(0)
    except BaseException:
        traceback.print_exc()
    finally:
        exit_now(1)


def _warm(workspace: Workspace, message: wire.Warm) -> None:
    """Turn this process into a warm fork server.

    If that fails, the process exits and the root fork server takes its jobs, each of which then shows the
    error.
    """
    run_sample_task()  # first, since a file or a library may put code of its own into every task
    _preload(workspace, message.preload)
    if message.program:
        workspace.import_log.start()
        workspace.pin(message.program, None)
        is_sure = is_surely_cacheable(message.program)
        keep = Workspace.keep_cacheable_file if is_sure else _keep_if_still_cacheable
        for dag in keep(workspace, message.program.file):
            warm(dag)
        unsafe = workspace.import_log.unsafe_modules()
        workspace.preloaded.verify([name for name in unsafe if not libraries.is_local(name)])


def _preload(workspace: Workspace, modules: Sequence[str]) -> None:
    """Import the modules.

    An import cannot be undone, so if one fails this process exits, and the next fork server leaves that
    module out.
    """
    for name in modules:
        try:
            workspace.preloaded.add(name)
        except BaseException:
            workspace.channel.connection.send(wire.CannotPreload(module=name))
            raise


def _keep_if_still_cacheable(workspace: Workspace, file: str) -> list[DAG]:
    """Execute the file, and check again that it is cacheable.

    The installed packages, or the variables and connections that it reads, may have changed since the parse
    and lead it down another path.
    """
    with Observation(workspace) as seen:
        dags = seen.collect(file)
    if not seen.is_repeatable:
        raise RuntimeError("the file is no longer cacheable, and must be executed for each job")
    return workspace.keep(dags, seen.secrets)


def _get_ready_to_fork(workspace: Workspace) -> memory.HotPages:
    if threading.active_count() > 1:
        raise RuntimeError("a process that runs threads cannot be forked safely")
    sys.stdout.flush()
    sys.stderr.flush()
    workspace.preloaded.record_modules()
    workspace.import_log.start()
    shutdown.forget_exit_handlers()
    gc.disable()
    memory.release()
    gc.freeze()
    memory.gather()
    return memory.HotPages(workspace.channel.connection.fd)


def _fork_on_request(workspace: Workspace) -> tuple[wire.Fork, memory.HotPages]:
    """Fork on each request. Returns only in a child, whose connection then uses a socket of its own.

    After each fork the fork server too must copy the pages that it touches. So this loop calls the C modules
    directly, which avoids the enum conversions of `signal` and `socket`.
    """
    connection, hot_pages = workspace.channel.connection, _get_ready_to_fork(workspace)
    on_child_exit = _signal.getsignal(_signal.SIGCHLD)
    wakeups, waker = processes.wake_on_child_exit()
    poll = select.poll()
    poll.register(connection.fd, select.POLLIN)
    poll.register(wakeups, select.POLLIN)
    while True:
        while request := connection.take():
            if isinstance(request, wire.ImportAhead):
                _preload(workspace, request.modules)
                hot_pages = _get_ready_to_fork(workspace)
                continue
            assert isinstance(request, wire.Fork)
            ours, theirs = _socket.socketpair()
            output, their_output = os.pipe()
            if not (pid := os.fork()):
                _signal.set_wakeup_fd(-1)
                _signal.signal(_signal.SIGCHLD, on_child_exit)
                os.setsid()
                theirs.setblocking(True)  # whatever default timeout a library has set
                os.dup2(theirs.fileno(), connection.fd, inheritable=False)
                os.dup2(their_output, 1)
                os.dup2(their_output, 2)
                for fd in (wakeups, waker, ours.detach(), theirs.detach(), output, their_output):
                    os.close(fd)
                connection.discard_buffered()
                return request, hot_pages
            theirs.close()
            os.close(their_output)
            connection.send_with_descriptors(wire.frame(wire.Forked(pid=pid)), ours.fileno(), output)
            ours.close()
            os.close(output)
        for fd, _ in poll.poll():
            if fd == connection.fd:
                connection.fill()
            else:
                os.read(wakeups, 256)
                for exit_info in processes.reap():
                    connection.send(exit_info)
