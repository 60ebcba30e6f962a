"""Does what the interpreter would do at exit, apart from tearing down every object."""

import atexit
import logging
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from slipstream.protocol.wire import THREAD_SECONDS

_LOG_HANDLERS: list[object] = logging._handlerList  # type: ignore[attr-defined]
_OWN_LOG_HANDLERS = list(_LOG_HANDLERS)
_finalize: Any = weakref.finalize


def forget_exit_handlers() -> None:
    """Drop a fork server's exit handlers.

    Otherwise each child would run them, and clean up what the other children still use.
    """
    atexit._clear()
    for finalizer in list(_finalize._registry):
        finalizer.atexit = False
    _finalize._registered_with_atexit = False


def has_exit_handlers() -> bool:
    return atexit._ncallbacks() > 0 or _LOG_HANDLERS != _OWN_LOG_HANDLERS


def shut_down(last_step: Callable[[], None] = lambda: None) -> None:
    """`last_step` is taken even if threads do not end in time, in which case this does not return."""
    if threading.active_count() > 1:
        _wait_for_threads(last_step)
    run_exit_handlers()
    last_step()


def run_exit_handlers() -> None:
    # The exit handler of `multiprocessing` would wait for processes that are not daemons. Airflow does not.
    if process := sys.modules.get("multiprocessing.process"):
        process._children -= {child for child in process._children if not child.daemon}  # type: ignore[attr-defined]
    if atexit._ncallbacks():
        atexit._run_exitfuncs()
    # These two may have been registered in the fork server, but they act only on what this process has made.
    if multiprocessing := sys.modules.get("multiprocessing.util"):
        multiprocessing._exit_function()
    if _LOG_HANDLERS != _OWN_LOG_HANDLERS:
        logging.shutdown()
    flush_output()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:  # noqa: SIM105
            stream.flush()  # type: ignore[union-attr]
        except Exception:  # the user's code may have closed or replaced it
            pass


def _wait_for_threads(last_step: Callable[[], None]) -> None:
    signal.signal(signal.SIGALRM, lambda *_: _exit_without_threads(last_step))
    signal.alarm(THREAD_SECONDS)
    threading._shutdown()  # type: ignore[attr-defined]
    signal.alarm(0)


def _exit_without_threads(last_step: Callable[[], None]) -> NoReturn:
    others = [one for one in threading.enumerate() if one is not threading.main_thread()]
    names = ", ".join(one.name for one in others if not one.daemon)
    try:
        print(
            f"Threads that still ran {THREAD_SECONDS} s after the task end with it: {names}", file=sys.stderr
        )
        run_exit_handlers()
        last_step()
    finally:
        os._exit(0)
