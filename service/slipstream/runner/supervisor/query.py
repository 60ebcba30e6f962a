"""Supervises a query job: a parse, a timetable query, a connection test or an asset's watchers."""

import os
import re
import time

from msgspec.structs import replace

from slipstream.common.masking import MaskedStream
from slipstream.protocol.calls import Call
from slipstream.protocol.jobs import Parsed, ParseJob, Problem, QueryJob, Result, WatchJob, file_of
from slipstream.protocol.wire import FromProcess, Report
from slipstream.runner.supervisor.fork_servers import ForkServerPool
from slipstream.runner.supervisor.jobs import RunningJob, Supervisor
from slipstream.runner.supervisor.output import Tail
from slipstream.runner.supervisor.process import Connection, Process

_PARSE_EXIT_SECONDS = 2
_OUTAGE_SECONDS = 1  # a call that takes longer has waited for the database
_TAIL_CHARACTERS = 4000
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)  # as faulthandler writes it


class Query(RunningJob):
    """A job whose result goes only to the server that sent it.

    All query jobs have a time limit, except for an asset's watchers.
    """

    request: QueryJob

    def __init__(self, supervisor: Supervisor, pool: ForkServerPool, job: QueryJob) -> None:
        super().__init__(supervisor, pool, job)
        self._tail = Tail(MaskedStream(pool.masker, self.masker))
        self._call_sent_at = 0.0
        if isinstance(job, ParseJob) and job.inspects:
            pool.note_parse(("slipstream.runner.inspection",))

    def process_assigned(self, process: Process) -> None:
        super().process_assigned(process)
        self._start_clock()

    def receive(self, connection: Connection, message: FromProcess) -> None:
        # The time limit is paused during a call, since a database outage is not the file's fault.
        if isinstance(message, Call):
            self._call_sent_at = time.monotonic()
            self._set_time_limit(None, "")
        super().receive(connection, message)

    def answered(self) -> None:
        if not self._process:  # the call came from its fork server, which is warming up
            return
        if (waited := time.monotonic() - self._call_sent_at) > _OUTAGE_SECONDS:
            self._began += waited
        self._start_clock()

    def write(self, output: bytes) -> None:
        self._tail.write(output)

    def _start_clock(self) -> None:
        if not isinstance(self.request, WatchJob) and not self._report:
            self._set_time_limit_without_cpu_wait(
                self.request.timeout, f"it did not finish within {self.request.timeout:g} s"
            )

    def _reported(self, report: Report) -> None:
        """The process exits by itself, unless an exit handler hangs."""
        self._loop.set_timer(self, _PARSE_EXIT_SECONDS, self._kill)

    def _failure(self, how: str) -> Result:
        """Finds the file and line in the stack dump of a stopped or crashed process (innermost first)."""
        file = file_of(self.request)
        folder = os.fsdecode(self._pool.hello.dags) + "/"
        for escaped, line in _DUMPED_FRAME.findall(self._tail.text()):
            path = escaped.encode().decode("unicode_escape", "replace")
            if path.startswith(folder):
                return Problem(cause=self._stop_reason or how, file=path.removeprefix(folder), line=int(line))
        return Problem(cause=self._stop_reason or how, file=file)

    def _complete(self, result: Result) -> Result:
        if isinstance(result, Parsed):
            self._pool.note_parse(result.program.preload)
        if not isinstance(result, Problem):
            return result
        result = replace(result, cause=self._mask(result.cause), traceback=self._mask(result.traceback))
        if not (output := self._tail.text()):
            return result
        lines = [line for line in output.splitlines() if not _is_our_frame(line)]
        shown = "\n".join(lines)[-_TAIL_CHARACTERS:]
        return replace(result, traceback=f"{result.traceback}\nIts last output:\n{shown}".lstrip())


def _is_our_frame(line: str) -> bool:
    frame = _DUMPED_FRAME.match(line)
    return bool(frame and ("/slipstream/runner/" in frame[1] or frame[1].startswith("<frozen ")))
