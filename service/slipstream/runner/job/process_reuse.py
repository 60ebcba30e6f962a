"""Restores a process's state between tasks, for a DAG with `reuse_process`."""

import _signal  # type: ignore[import-not-found]
import logging
import os
import sys
import time
from contextlib import suppress

from slipstream.runner.forkserver.import_log import raw_environment
from slipstream.sdk.runtime import interruptions, shared_mutations
from slipstream.sdk.templating import rendering

_SIGNALS = sorted(_signal.valid_signals())


class Baseline:
    """The state of the process before its first task."""

    def __init__(self) -> None:
        self._environment = raw_environment().copy()
        self._settings = _settings()

    def restore(self) -> bool:
        """Undo a task's changes. Returns False if a change remains that could affect the next task."""
        rendering.undo_nested_rendering()
        for name, _ in raw_environment().items() ^ self._environment.items():
            if name in self._environment:
                os.environb[name] = self._environment[name]
            else:
                os.environb.pop(name)
            if name == b"TZ":
                time.tzset()
        if storage := sys.modules.get("slipstream.sdk.storage"):
            storage.forget_connections()
        with suppress(OSError, AttributeError):  # the working directory is gone, or the standard streams are
            return (
                shared_mutations.end_watch()
                and not interruptions.was_interrupted
                and _settings() == self._settings
            )
        return False


def _settings() -> tuple[object, ...]:
    os.umask(umask := os.umask(0))
    return (
        (os.getcwd(), umask, os.geteuid()),
        (
            sys.stdout,
            sys.stderr,
            sys.stdout.closed,
            sys.stderr.closed,
            os.fstat(1).st_ino,
            os.fstat(2).st_ino,
        ),
        (list(logging.root.handlers), logging.root.level, logging.root.manager.disable),
        [
            handler
            for logger in logging.root.manager.loggerDict.values()
            for handler in getattr(logger, "handlers", ())
            if not isinstance(handler, logging.NullHandler)  # libraries add those as they load
        ],
        os.listdir("/dev/fd"),  # what is left open may hold a lock or a transaction
        (list(map(_signal.getsignal, _SIGNALS)), _signal.getitimer(_signal.ITIMER_REAL)),
    )
