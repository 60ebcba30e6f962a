"""Creates the temporary home and database of a local run, and removes them however the run ends."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvloop

from slipstream.devtools.local_run.inputs import LocalRun
from slipstream.protocol.local_runs import Report
from slipstream.runner import processes
from slipstream.store.cluster.scratch import scratch_cluster

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_POLL_SECONDS = 0.002


def run_locally(local_run: LocalRun) -> Report:
    """Performs the local run. If a signal interrupts it, exits with 128 plus the signal's number."""
    stops: list[int] = []
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, lambda number, _: stops.append(number))
    with (
        tempfile.TemporaryDirectory(prefix="slipstream-run-") as home,
        _leaving_no_process(home),
        contextlib.ExitStack() as stack,
    ):
        with ThreadPoolExecutor(1) as thread:
            cluster = thread.submit(stack.enter_context, scratch_cluster(Path(home)))
            from slipstream.devtools.local_run import engine  # this import takes about as long as initdb

        url = cluster.result()
        report = None if stops else uvloop.run(engine.run(local_run, Path(home), url, stops))
    if report is None:
        raise SystemExit(128 + stops[0])
    return report


@contextlib.contextmanager
def _leaving_no_process(home: str) -> Iterator[None]:
    """Kills all processes that the local run started, on exit.

    They would not end by themselves: the supervisor is designed to outlive a server, and its processes have
    sessions of their own.
    """

    def children() -> set[int]:
        return {child.pid for child in processes.Table().children(os.getpid())}

    inherited = children()  # children from before, as from a shell's process substitution
    processes.become_subreaper()
    cleanup = _start_cleanup_process(home)
    try:
        yield
    finally:
        while left := children() - inherited:
            processes.kill_trees(left)
            time.sleep(_POLL_SECONDS)
            list(processes.reap())
        cleanup.communicate()


def _start_cleanup_process(home: str) -> subprocess.Popen[bytes]:
    """Starts a shell that cleans up if this process gets SIGKILL. The shell waits for its pipe to close.

    On any other exit, it is killed before that happens.
    """
    cleanup = (sys.executable, "-P", "-m", "slipstream.devtools.local_run.cleanup", home)
    return subprocess.Popen(
        ("/bin/sh", "-c", 'read -r _; exec "$@"', "cleanup", *cleanup),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
