"""Supervises a query job: a parse, a timetable query, a connection test or an asset's watchers."""

import os
import re
import time

from msgspec.structs import replace

from slipstream.common.masking import MaskedStream
from slipstream.protocol.jobs import (
    Call,
    Parsed,
    ParseJob,
    Problem,
    QueryJob,
    Result,
    WatchJob,
    file_of,
)
from slipstream.protocol.wire import (
    FromProcess,
    Report,
)
from slipstream.runner.supervisor.fork_servers import ForkServerPool
from slipstream.runner.supervisor.jobs import Running, ServerConnection
from slipstream.runner.supervisor.output import Tail
from slipstream.runner.supervisor.process import Connection, Process

_PARSE_EXIT_SECONDS = 2
_OUTAGE_SECONDS = 1  # a call that takes longer has waited for the database
_TAIL_CHARACTERS = 4000
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)  # as faulthandler writes it


class Query(Running):
    """A job whose result only the server that asked wants. All but an asset's watchers have a time limit."""

    order: QueryJob

    def __init__(self, server_connection: ServerConnection, pool: ForkServerPool, job: QueryJob) -> None:
        super().__init__(server_connection, pool, job)
        self._tail = Tail(MaskedStream(pool.masker, self.masker))
        self._asked = 0.0
        if isinstance(job, ParseJob) and job.inspects:
            pool.note_parse(("slipstream.runner.inspection.warm_up",))

    def moved_in(self, process: Process) -> None:
        super().moved_in(process)
        self._start_clock()

    def receive(self, line: Connection, message: FromProcess) -> None:
        if isinstance(message, Call):  # a database outage is not the file's fault
            self._asked = time.monotonic()
            self._limit(None, "")
        super().receive(line, message)

    def answered(self) -> None:
        if not self._process:  # its parent has asked, while it warms up
            return
        if (waited := time.monotonic() - self._asked) > _OUTAGE_SECONDS:
            self._began += waited
        self._start_clock()

    def write(self, output: bytes) -> None:
        self._tail.write(output)

    def _start_clock(self) -> None:
        if not isinstance(self.order, WatchJob) and not self._report:
            self._limit_own_time(self.order.timeout, f"it did not finish within {self.order.timeout:g} s")

    def _reported(self, report: Report) -> None:
        """The process exits by itself, unless an exit handler hangs."""
        self._loop.set_timer(self, _PARSE_EXIT_SECONDS, self._kill)

    def _failure(self, how: str) -> Result:
        """A process that is stopped or crashes dumps its stack, innermost frame first."""
        file = file_of(self.order)
        folder = os.fsdecode(self._pool.hello.dags) + "/"
        for escaped, line in _DUMPED_FRAME.findall(self._tail.text()):
            path = escaped.encode().decode("unicode_escape", "replace")
            if path.startswith(folder):
                return Problem(cause=self._stopped or how, file=path.removeprefix(folder), line=int(line))
        return Problem(cause=self._stopped or how, file=file)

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
