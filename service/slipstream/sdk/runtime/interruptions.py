"""Turning signals into exceptions inside a task."""

# `signal` wraps it in conversions that dirty many memory pages
import _signal  # type: ignore[import-not-found]
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from slipstream.sdk.exceptions import AirflowTaskTerminated, AirflowTaskTimeout
from slipstream.sdk.runtime import channel
from slipstream.sdk.runtime.instances import TaskInstance
from slipstream.sdk.runtime.reporting import report

if TYPE_CHECKING:
    from slipstream.sdk.authoring.operator import BaseOperator

was_interrupted = False  # whether a stop or a timeout has interrupted this process's task
_postponed_signals: list[int] | None = None  # the signals that arrived inside `unstoppable`


def _call_on_kill(task: "BaseOperator") -> None:
    global was_interrupted
    was_interrupted = True
    try:
        task.on_kill()
    except Exception as error:
        report(error)


@contextmanager
def stoppable(ti: TaskInstance) -> Iterator[None]:
    """SIGTERM calls `on_kill`, and then fails the task."""
    pid = os.getpid()

    def stop(number: int, _frame: object) -> None:
        if os.getpid() != pid:  # a worker that the task forked, and is now ending
            os._exit(1)
        if _postponed_signals is not None:
            _postponed_signals.append(number)
            return
        _call_on_kill(ti.task)
        raise AirflowTaskTerminated("the task received SIGTERM")

    before = _signal.signal(_signal.SIGTERM, stop)
    try:
        yield
    finally:
        _signal.signal(_signal.SIGTERM, before)


@contextmanager
def unstoppable() -> Iterator[None]:
    """Postpone SIGTERM until the end of the block.

    The signal is not blocked, because child processes would inherit that.
    """
    global _postponed_signals
    # Signal handlers run only in the main thread.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    came: list[int] = []
    _postponed_signals = came
    try:
        yield
    finally:
        _postponed_signals = None
        if came:
            signal.raise_signal(came[0])


@contextmanager
def time_limited(task: "BaseOperator", seconds: float) -> Iterator[None]:
    def expire(*_: object) -> NoReturn:
        raise AirflowTaskTimeout(f"the task ran for longer than its execution_timeout of {seconds:g} s")

    channel.current().set_deadline(seconds)
    before = signal.signal(signal.SIGALRM, expire)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except AirflowTaskTimeout:
        _call_on_kill(task)
        raise
    finally:
        signal.signal(signal.SIGALRM, before)
        # A new deadline, for `post_execute` and for storing the result.
        channel.current().set_deadline(seconds)
