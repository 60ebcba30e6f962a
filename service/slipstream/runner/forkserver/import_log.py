"""Records what a process imports, and works out which of it a fork server could import in advance."""

import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from slipstream.runner.forkserver import libraries

_PROVIDER_CATALOGUE = "slipstream.runner.forkserver.provider_catalogue"
_OFTEN_PATCHED = (("ssl", "SSLContext"), ("socket", "socket"))


class Import(NamedTuple):
    module: str
    nested: list[str]  # what a listed module imported in turn
    is_after_change: bool  # of `sys.path`, or of a variable that libraries read at import

    def unsafe_modules(self) -> list[str]:
        imported = [name for name in (self.module, *self.nested) if sys.modules.get(name) is not None]
        return [name for name in imported if not libraries.is_fork_safe(name)]


class ImportLog:
    """An import hook that only records imports. It costs no time in a task that imports nothing."""

    def __init__(self) -> None:
        self.imports: list[Import] = []
        self._path: list[str] = []
        self._environment: dict[bytes, bytes] = {}

    def start(self) -> None:
        """Forgets what was recorded. Forked children go on recording."""
        self.imports = []
        self._path, self._environment = sys.path.copy(), raw_environment().copy()
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if self.imports and libraries.is_listed(_importing_module(sys._getframe(1))):
            self.imports[-1].nested.append(name)
        else:
            self.imports.append(Import(name, [], self.settings_changed()))

    def settings_changed(self) -> bool:
        """Whether a library could now be imported differently than at `start`."""
        if sys.path != self._path or _is_standard_library_patched():
            return True
        if raw_environment() == self._environment:
            return False
        changed = raw_environment().items() ^ self._environment.items()
        return any(libraries.is_read_at_import(os.fsdecode(name)) for name, _ in changed)

    def unsafe_modules(self) -> list[str]:
        return [name for each in self.imports.copy() for name in each.unsafe_modules()]

    def preloadable(self) -> Iterator[str]:
        """The modules that a fork server could preload, in the order of their import.

        Nested imports are not listed, since they follow from these.
        """
        is_after_change = False
        # Libraries that have imported something unsafe, which their other modules may need too.
        impure = set()
        for each in self.imports.copy():  # a thread may still be importing
            is_after_change |= each.is_after_change
            library = libraries.library_of(each.module)
            if sys.modules.get(each.module) is None or not libraries.is_listed(each.module):
                continue
            if each.unsafe_modules():
                impure.add(library)
            elif not libraries.is_optional_library(each.module) or not (is_after_change or library in impure):
                yield each.module


def preload_list(modules: Iterable[str]) -> tuple[str, ...]:
    """Builds the list of modules to preload, without packages that another entry imports anyway.

    If the list has a provider, the module that reads the catalogue of all providers is added.
    """
    unique = dict.fromkeys(modules)
    packages = {name.rsplit(".", depth)[0] for name in unique for depth in range(1, name.count(".") + 1)}
    names = tuple(name for name in unique if name not in packages)
    has_provider = any(name.startswith(libraries.PROVIDERS) and libraries.library_of(name) for name in names)
    return (*names, _PROVIDER_CATALOGUE) if has_provider else names


def raw_environment() -> dict[bytes, bytes]:
    """The dict behind `os.environ`. Copying `os.environ` would take longer than the rest of a small task."""
    return os.environ._data  # type: ignore[attr-defined,no-any-return]


def _is_standard_library_patched() -> bool:
    """Libraries such as gevent and truststore replace these classes, before other libraries import them."""
    return any(
        getattr(sys.modules[module], name).__module__ != module
        for module, name in _OFTEN_PATCHED
        if name in getattr(sys.modules.get(module), "__dict__", ())
    )


def _importing_module(frame: FrameType | None) -> str:
    """The innermost module whose top level is being executed."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""
