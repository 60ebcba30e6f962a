"""Imports libraries in a fork server, and resets their state in each forked child."""

import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib import import_module

from slipstream.runner.forkserver import libraries
from slipstream.runner.forkserver.import_log import ImportLog


class NotForkSafeError(Exception):
    """This process holds state that its children must not share."""


class Preloaded:
    """What a fork server holds beyond the SDK. Its children inherit this object."""

    def __init__(self, log: ImportLog) -> None:
        self._log = log
        self._modules_of_root = frozenset(sys.modules)
        self.modules: set[str] = set()
        self.has_optional_libraries = False
        self._resets: list[Callable[[], None]] = []
        self._file_versions: dict[str, int | None] = {}

    def add(self, name: str) -> None:
        """Import a module if it is still listed.

        The parse that named it is only a hint, since the installation or the table may have changed.
        """
        if libraries.is_listed(name):
            self._log.start()
            import_module(name)
            self.verify(self._log.unsafe_modules())

    def verify(self, unsafe: Sequence[str]) -> None:
        """`unsafe` are those of the modules just imported that must not be shared."""
        if unsafe:
            raise NotForkSafeError(f"{unsafe[0]} is not in the table of fork-safe libraries")
        if threading.active_count() > 1:
            raise NotForkSafeError("an import has left a thread running")
        if _count_sockets() > 1:  # one socket is the connection to the supervisor
            raise NotForkSafeError("an import has left a socket open")

    def record_modules(self) -> None:
        """Called before the first fork, and again whenever modules have been added."""
        self.modules = sys.modules.keys() - self._modules_of_root
        held = {library for name in self.modules if (library := libraries.library_of(name))}
        self.has_optional_libraries = any(map(libraries.is_optional_library, self.modules))
        self._resets = [library.after_fork for library in held if library.after_fork]
        for path in _editable_files(self.modules):
            self._file_versions.setdefault(path, _changed_at(path))

    def reset_after_fork(self) -> None:
        for reset in self._resets:
            reset()

    def changed_file(self) -> str | None:
        """A file that the fork server has read, and that has changed since."""
        return next((path for path, seen in self._file_versions.items() if _changed_at(path) != seen), None)


def _editable_files(modules: Iterable[str]) -> Iterable[str]:
    """Installing a package replaces all fork servers, but these files may change without an installer."""
    for name in modules:
        if libraries.library_of(name) is libraries.USERS_LIBRARIES:
            yield from filter(None, [getattr(sys.modules[name], "__dict__", {}).get("__file__")])
        elif name == "slipstream.sdk.configuration" and (config := os.environ.get("AIRFLOW_CONFIG")):
            yield config


def _changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None


def _count_sockets() -> int:
    count = 0
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the descriptor that listed the folder is closed by now
            count += descriptor > 2 and stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    return count
