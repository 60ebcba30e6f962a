"""Writes Slipstream's own lines to a task's log, and formats a task's errors."""

import os
import sys
from traceback import TracebackException

import slipstream
from slipstream.common import limits
from slipstream.common.words import storable

_OWN_CODE = os.path.dirname(slipstream.__file__) + os.sep, "<frozen runpy>"


def report(error: BaseException) -> str:
    """Print the traceback to the log, without Slipstream's frames, and return a short summary."""
    trace = _without_own_frames(error)
    say("".join(trace.format()).rstrip("\n"))
    headline = ": ".join(filter(None, [type(error).__name__, str(trace)]))
    notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    return storable(headline + notes)[: limits.ERROR_LENGTH]


def format_traceback(error: BaseException) -> str:
    return "".join(_without_own_frames(error).format())


def _without_own_frames(error: BaseException) -> TracebackException:
    trace = TracebackException.from_exception(error)
    pending = [trace]
    while pending:
        each = pending.pop()
        each.stack[:] = [frame for frame in each.stack if not frame.filename.startswith(_OWN_CODE)]
        pending += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
    return trace


def say(text: str) -> None:
    """Write a line to the task's log, after all that the task has printed.

    This avoids `logging`, which costs far more in a newly forked process.
    """
    try:
        sys.stdout.flush()
        print(storable(text), file=sys.stderr, flush=True)
    except (OSError, ValueError, AttributeError):
        pass  # the task closed or replaced the streams, and its outcome must still be reported
