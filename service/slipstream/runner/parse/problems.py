"""Turns an exception into a `Problem` that shows the DAG author's own file, line and frames."""

from traceback import StackSummary, TracebackException

from slipstream.common.words import storable
from slipstream.protocol.jobs import Problem
from slipstream.runner.job.sources import PACKAGE, Sources
from slipstream.sdk.runtime.masking import mask

_LONGEST_CAUSE = 2_000
_LONGEST_TRACEBACK = 20_000


def problem_of(error: BaseException, sources: Sources, file: str | None) -> Problem:
    """The problem is attributed to `file` if no frame of the traceback is in the DAG folder."""
    summary = TracebackException.from_exception(error)
    _drop_our_frames(summary)
    places = [(frame.filename, frame.lineno) for frame in summary.stack]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    own = [(name, line) for path, line in places if path[:1] == "/" and (name := sources.name_of(path))]
    late_line = getattr(error, "lineno", None)  # the SDK sets it on errors that it finds after the file ran
    file, line = own[-1] if own else (file, late_line if isinstance(late_line, int) else None)
    if isinstance(error, SystemExit):
        cause = f"it called sys.exit({'' if error.code is None else repr(error.code)})"
    else:
        text = error.msg if isinstance(error, SyntaxError) else str(summary)
        cause = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return Problem(
        cause=storable(mask(cause)[:_LONGEST_CAUSE]),
        file=file and storable(file),
        line=line,
        traceback=storable(mask("".join(summary.format()))[-_LONGEST_TRACEBACK:]),
    )


def _drop_our_frames(summary: TracebackException) -> None:
    chain = [summary]
    for link in chain:
        ours = (PACKAGE, "<frozen importlib")
        link.stack = StackSummary.from_list([f for f in link.stack if not f.filename.startswith(ours)])
        chain += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
