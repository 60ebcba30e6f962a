"""The imports that providers make only inside a task. It notes them, and its parent makes them too."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import FrameType

from slipstream.runner.libraries import is_installed, is_setting
from slipstream.runner.numerics import NUMERICS
from slipstream.runner.sources import Sources
from slipstream.sdk.providers import manager

_PROVIDERS = "airflow.providers."
# Tasks also use these without a hook. Nothing has to be set up before they are imported.
_DRIVERS = frozenset(
    {"MySQLdb", "boto3", "botocore", "psycopg", "psycopg2", "pymysql", "requests", "sqlalchemy"}
)


class LateImports:
    """A finder that finds nothing. It costs a task that imports nothing no time."""

    def __init__(self, sources: Sources) -> None:
        self.with_numerics = False
        self._sources = sources
        self._noted: dict[str, None] = {}
        self._environment: dict[str, str] = {}

    def watch(self) -> None:
        """From now on, in this process and in its children."""
        self._noted.clear()
        self._environment = _environment()
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if (
            _is_wanted(name)
            or (self.with_numerics and name in NUMERICS)
            or self._is_for_provider(sys._getframe(1))
        ):
            self._noted[name] = None

    def of_task(self) -> tuple[str, ...]:
        """None if the parent could get something else for them: they read the environment, or users' code."""
        loaded = tuple(name for name in list(self._noted) if sys.modules.get(name))
        if loaded and _environment() == self._environment and all(map(is_installed, loaded)):
            return loaded
        return ()

    def _is_for_provider(self, frame: FrameType | None) -> bool:
        while frame:
            if _is_wanted(str(frame.f_globals.get("__name__"))):
                return True
            file = frame.f_code.co_filename
            if file.startswith("/") and self._sources.name_of(file) is not None:
                return False
            frame = frame.f_back
        return False


def import_ahead(names: Sequence[str]) -> None:
    """In a parent. Raises if that leaves it with a socket, which its children could not share."""
    sockets = _count_sockets()
    for name in names:
        import_module(name)
    if any(name.startswith(_PROVIDERS) and _is_wanted(name) for name in names):
        manager.hooks()
        manager.config_defaults()
    if _count_sockets() > sockets:
        raise RuntimeError("a process that holds a socket cannot be forked safely")


def _is_wanted(module: str) -> bool:
    if module.startswith(_PROVIDERS):
        return not module.startswith(f"{_PROVIDERS}standard")
    return module.partition(".")[0] in _DRIVERS


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not is_setting(name)}


def _count_sockets() -> int:
    count = 0
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # the one that listed the folder is closed by now
            count += stat.S_ISSOCK(os.fstat(int(name)).st_mode)
    return count
