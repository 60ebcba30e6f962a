"""Finds the installed modules that a parent may import ahead of a DAG file."""

import ast
import importlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from slipstream.runner.pure import is_transparent
from slipstream.runner.purity import Purity, places_of
from slipstream.runner.sources import PACKAGE

_INSTALLED = (
    PACKAGE,
    *(f"{path}/" for path in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.USER_SITE) if path),
)
_CANNOT_BE_SHARED = frozenset({"socket.connect", "sqlite3.connect"})
_bootstrap: Any = importlib._bootstrap


def lies_installed(path: str) -> bool:
    return path.startswith(_INSTALLED)


def is_installed(module: str) -> bool:
    return all(map(lies_installed, places_of(sys.modules.get(module))))


def is_setting(variable: str) -> bool:
    """Whether only the SDK reads this environment variable, and no library does as it is imported."""
    return variable.startswith(("AIRFLOW_CONN_", "AIRFLOW_VAR_", "AIRFLOW_CTX_"))


def _top_level_imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _top_level_imports(child)


class _Counts(NamedTuple):
    listed: int
    own_modules: int
    side_effects: int
    threads: int


class Libraries:
    """Only the outermost imports are listed, in order: they bring the rest with them."""

    def __init__(self, purity: Purity, inherited: Set[str]) -> None:
        """`inherited` are the modules that this process has from its parent, but that the root lacks."""
        self._inherited = inherited
        self._inherited_used: dict[str, None] = {}
        self.preload: list[str] = []
        self.all_preloadable = True
        self.environment_set = False
        self._purity = purity
        self._bound: list[Any] = []  # sockets; urllib3 binds one and closes it, to learn if there is IPv6
        self._closed = False  # later imports may depend on something that a parent would lack
        self._depth = 0  # of imports under way
        self._local_depths: set[int] = set()  # those of them that load a module of the folder
        self._side_effects = 0  # of libraries' imports, which a fork could not share
        self._own_modules = 0  # loaded so far from the folder, or from elsewhere that people edit

    @contextmanager
    def recording(self) -> Iterator[None]:
        # The one function that every first import goes through, from a statement or from importlib.
        find_and_load = _bootstrap._find_and_load
        _bootstrap._find_and_load = lambda name, import_: self._import(name, find_and_load, import_)
        try:
            yield
        finally:
            _bootstrap._find_and_load = find_and_load

    def to_preload(self, sources: Iterable[bytes]) -> tuple[str, ...]:
        """An import that finds its module loaded leaves no trace, so those are read from the source."""
        named = [
            name for source in sources if self._inherited for name in _top_level_imports(ast.parse(source))
        ]
        used = [
            name for name in (*named, *self._inherited_used) if name in self._inherited and is_installed(name)
        ]
        if self._closed:
            used = [name for name in used if name.startswith("airflow.") or is_transparent(name)]
        return tuple(dict.fromkeys([*used, *self.preload]))

    def saw_local_module(self) -> None:
        self._own_modules += 1
        self._local_depths.add(self._depth)

    def saw_side_effect(self) -> None:
        if self._in_library():
            self._side_effects += 1
            self._close()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CANNOT_BE_SHARED:
            self.saw_side_effect()
        elif self._in_library():
            if event == "socket.bind":
                self._bound.append(arguments[0])
        elif event == "os.chdir":
            self._close()
        elif event in ("os.putenv", "os.unsetenv") and not is_setting(os.fsdecode(arguments[0])):
            self.environment_set = True
            self._close()

    def _in_library(self) -> bool:
        return self._depth > 0 and self._depth not in self._local_depths

    def _close(self) -> None:
        self._closed = True
        self.all_preloadable = False

    def _import(self, name: str, find_and_load: Callable[..., ModuleType], import_: object) -> ModuleType:
        if name in self._inherited and not self._in_library():
            self._inherited_used[name] = None
        if name in sys.modules or threading.current_thread() is not threading.main_thread():
            return find_and_load(name, import_)
        was_watching = self._purity.pause()
        before = _Counts(len(self.preload), self._own_modules, self._side_effects, threading.active_count())
        self._depth += 1
        try:
            return find_and_load(name, import_)
        finally:
            if self._in_library():
                self._judge(name, before)
            self._local_depths.discard(self._depth)
            self._depth -= 1
            if was_watching:
                self._purity.resume()
            else:
                self._purity.pause()

    def _judge(self, name: str, before: _Counts) -> None:
        module = sys.modules.get(name)
        installed = is_installed(name)
        needs_own_module = self._own_modules > before.own_modules
        if module and not installed:
            self._own_modules += 1
            if vars(module).get("__file__"):  # no version pins it, and nobody watched it run
                self.all_preloadable = False
        listens = any(bound.fileno() >= 0 for bound in self._bound)
        if (
            listens
            or threading.active_count() > before.threads
            or (module and installed and needs_own_module)
        ):
            self.saw_side_effect()
        if module is None or self._side_effects > before.side_effects:
            del self.preload[before.listed :]
        elif installed:
            self.preload[before.listed :] = [name] if not self._closed or is_transparent(name) else []
