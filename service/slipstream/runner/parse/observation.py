"""Executes a DAG file while recording what it calls and reads, to learn what its DAGs depend on."""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from slipstream.protocol.calls import GetSetting, Reply
from slipstream.runner.forkserver import libraries
from slipstream.runner.job.workspace import Workspace
from slipstream.runner.parse.pure_functions import AUDIT_EVENTS
from slipstream.runner.parse.purity_profiler import Purity
from slipstream.sdk.authoring.dag import DAG

# Every first import goes through its `_find_and_load`, whether from a statement or from importlib.
_bootstrap: Any = importlib._bootstrap


class Observation:
    def __init__(self, workspace: Workspace) -> None:
        self.purity = Purity(workspace.sources)
        self.opened: set[str] = set()
        self.secrets: set[tuple[GetSetting, Reply]] = set()  # the variables and connections that it read
        self.inherited_imports: list[str] = []  # asked for through importlib, and already preloaded
        self._workspace = workspace
        self._find_and_load: Callable[[str, object], ModuleType] = _bootstrap._find_and_load
        self._is_on = False

    def __enter__(self) -> "Observation":
        sources, channel = self._workspace.sources, self._workspace.channel
        self._hooks = sources.on_load, channel.on_use, channel.get_secret
        sources.on_load, channel.on_use = self.purity.resume, self._on_use
        channel.get_secret = self._get_secret
        self._is_on = True
        sys.addaudithook(self._on_audit)  # there is no way to take it off again
        _bootstrap._find_and_load = self._import
        return self

    def __exit__(self, *_: object) -> None:
        sources, channel = self._workspace.sources, self._workspace.channel
        _bootstrap._find_and_load = self._find_and_load
        self._is_on = False
        sources.on_load, channel.on_use, channel.get_secret = self._hooks

    def collect(self, file: str) -> list[DAG]:
        try:
            return self._workspace.collect(file)
        finally:
            self.purity.conclude()

    @property
    def is_repeatable(self) -> bool:
        """Given the same `secrets`, executing the file again could give nothing new."""
        is_pinned = all(self._workspace.sources.loaded.values())
        unsafe = self._workspace.import_log.unsafe_modules()
        return self.purity.conclude() and is_pinned and all(map(libraries.is_local, unsafe))

    def _import(self, name: str, import_: object) -> ModuleType:
        """A library's import is not watched: the table of fork-safe libraries decides about it.

        If the module turns out to be one of the DAG folder, its loader resumes the watch.
        """
        if name in self._workspace.preloaded.modules:
            self.inherited_imports.append(name)
        if name in sys.modules or threading.current_thread() is not threading.main_thread():
            return self._find_and_load(name, import_)
        was_watching = self.purity.pause()
        try:
            return self._find_and_load(name, import_)
        finally:
            if was_watching:
                self.purity.resume()
            else:
                self.purity.pause()

    def _on_use(self, path: str | None) -> None:
        self.purity.mark_uncacheable()
        if path:
            self.opened.add(path)

    def _get_secret(self, call: GetSetting) -> Reply:
        was_watching = self.purity.pause()
        reply = self._workspace.channel.connection.call(call)
        self.secrets.add((call, reply))
        if was_watching:
            self.purity.resume()
        return reply

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in AUDIT_EVENTS or not self._is_on:
            return
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            self.opened.add(os.path.abspath(os.fsdecode(arguments[0])))
        self.purity.saw_event()
