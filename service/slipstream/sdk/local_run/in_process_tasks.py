"""Hosts a local run: the engine runs in a subprocess, and this process runs the tasks that it sends.

That way tasks see the caller's mocks and stop at its breakpoints, as they do in Airflow.
"""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from bdb import BdbQuit
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from msgspec.structs import replace

from slipstream.core.timetables import answer
from slipstream.protocol import local_runs, wire
from slipstream.protocol.calls import Call, PullXComs, Reply
from slipstream.protocol.jobs import CallbackJob, Problem, Result, TaskJob, TimetableJob
from slipstream.sdk import execution
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.exceptions import AirflowException, AirflowTaskTerminated
from slipstream.sdk.parsing.describe import describe
from slipstream.sdk.runtime import channel, masking
from slipstream.sdk.runtime.instances import active_contexts
from slipstream.sdk.runtime.offline_channel import Offline
from slipstream.sdk.runtime.reporting import report
from slipstream.sdk.timetables import as_core

_READ_BYTES = 1 << 20
_ENGINE = sys.executable, "-P", "-m", "slipstream.devtools.local_run"


class LocalRunHost(Offline):
    """Hosts one local run. While the run lasts, this object is the process's channel."""

    _connection: socket.socket

    def __init__(self, dag: DAG, earlier: Offline | None = None) -> None:
        """`earlier` has the XComs of the run's tasks that are not part of this local run."""
        super().__init__()
        self._dag, self._earlier = dag, earlier
        self._frames = wire.Frames(local_runs.TO_HOST)
        # Messages that arrived while a call was waiting for its reply.
        self._backlog: deque[local_runs.ToHost] = deque()
        self._call_lock = threading.Lock()
        self._job_id, self._serial = "", 0
        self.last_error: BaseException | None = None

    def run(self, request: local_runs.Request, environment: Mapping[str, str]) -> local_runs.Report:
        self._connection, theirs = socket.socketpair()
        with _environment_restored(), self._connection:
            os.environ.update(environment)
            for secret in request.settings:
                os.environ.pop(secret.overriding_variable, None)
            with theirs:
                # The engine gets its own session, so it learns of Ctrl-C only when the connection closes.
                engine = subprocess.Popen(
                    [*_ENGINE, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            before = channel.current()
            channel.connect(self)
            try:
                self._connection.setblocking(True)  # whatever default timeout a library has set
                self._connection.sendall(wire.frame(request))
                return self._serve()
            finally:
                channel.connect(before)
                active_contexts.clear()
                with contextlib.suppress(OSError):
                    self._connection.shutdown(socket.SHUT_RDWR)  # a task's fork may hold a copy
                engine.wait()

    def call(self, call: Call) -> Reply:
        reply = self._ask(call)
        if self._earlier and isinstance(call, PullXComs):
            return replace(reply, xcoms=reply.xcoms + self._earlier.call(call).xcoms)
        return reply

    def _ask(self, call: Call) -> Reply:
        with self._call_lock:
            self._serial += 1
            self._connection.sendall(
                wire.frame(wire.Asked(serial=self._serial, job_id=self._job_id, call=call))
            )
            while True:
                message = self._receive()
                if not isinstance(message, wire.Answered):
                    self._backlog.append(message)
                # A reply with another serial belongs to a call that a timeout interrupted.
                elif message.serial == self._serial:
                    return message.reply

    def _serve(self) -> local_runs.Report:
        while True:
            match message := self._backlog.popleft() if self._backlog else self._receive():
                case local_runs.Report():
                    return message
                case local_runs.Refusal():
                    raise AirflowException(message.cause)
                case local_runs.Describe():
                    os.environ.update(message.environment)
                    spec = describe(self._dag, self._dag.fileloc, message.shown)
                    self._connection.sendall(wire.frame(local_runs.Described(spec=spec)))
                case TaskJob() | CallbackJob() | TimetableJob():
                    self._job_id = message.id
                    with _environment_restored(), _output_of_a_task():
                        result = self._run(message)
                    self._connection.sendall(wire.frame(wire.Ended(job_id=message.id, result=result)))

    def _receive(self) -> local_runs.ToHost:
        while True:
            while (message := self._frames.take()) is None:
                if not (data := self._connection.recv(_READ_BYTES)):
                    raise AirflowException("Slipstream's engine ended before the run did")
                self._frames.feed(data)
            if not isinstance(message, local_runs.Say):
                return message
            print(message.line, flush=True)

    def _run(self, job: local_runs.HostedJob) -> Result:
        if isinstance(job, CallbackJob):
            return execution.run_callbacks(self._dag, job)
        if isinstance(job, TimetableJob):
            try:
                return answer(as_core(self._dag), job.question)
            except Exception as error:
                return Problem(cause=report(error))
        outcome, callbacks = execution.execute(self._dag, job, self._failed)
        if callbacks:
            callbacks()
        return replace(outcome, callbacks_done=True, error=masking.mask(outcome.error))

    def _failed(self, error: BaseException) -> None:
        """Record a task's error.

        Ctrl-C, quitting the debugger and SIGTERM are meant for the whole process, so they are raised again
        instead of counting as one task's failure.
        """
        if isinstance(error, KeyboardInterrupt | BdbQuit):
            raise error
        if isinstance(error, AirflowTaskTerminated):
            signal.raise_signal(signal.SIGTERM)
        self.last_error = error


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


class _Masked:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(masking.known.mask(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _output_of_a_task() -> Iterator[None]:
    """Mask a task's output and show its logs from INFO up.

    A handler is added only if the caller has set none up.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(_Masked(sys.stdout)))
        stack.enter_context(contextlib.redirect_stderr(_Masked(sys.stderr)))
        root = logging.getLogger()
        stack.callback(root.setLevel, root.level)
        root.setLevel(min(root.level, logging.INFO))
        if not root.handlers:
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
            root.addHandler(handler)
            stack.callback(root.removeHandler, handler)
        yield
