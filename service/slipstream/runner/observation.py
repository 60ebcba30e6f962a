"""Executes a DAG file under watch, to learn what its DAGs depend on."""

import os
import sys
from collections.abc import Set
from typing import Any

from slipstream.core.jobs import GetSetting, Reply
from slipstream.runner.libraries import Libraries
from slipstream.runner.pure import AUDIT_EVENTS
from slipstream.runner.purity import Purity
from slipstream.runner.workspace import Workspace
from slipstream.sdk.dag import DAG


class Observation:
    def __init__(self, workspace: Workspace, inherited: Set[str] = frozenset()) -> None:
        self.purity = Purity(workspace.sources)
        self.libraries = Libraries(self.purity, inherited)
        self.opened: set[str] = set()
        self.settings: set[tuple[GetSetting, Reply]] = set()
        self._workspace = workspace
        self._recording = self.libraries.recording()
        self._is_on = False

    def __enter__(self) -> "Observation":
        sources, channel = self._workspace.sources, self._workspace.channel
        self._hooks = sources.on_load, channel.on_use, channel.get_setting
        sources.on_load, channel.on_use, channel.get_setting = self._on_load, self._on_use, self._get_setting
        self._is_on = True
        sys.addaudithook(self._on_audit)  # there is no way to take it off again
        self._recording.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        sources, channel = self._workspace.sources, self._workspace.channel
        self._recording.__exit__(None, None, None)
        self._is_on = False
        sources.on_load, channel.on_use, channel.get_setting = self._hooks

    def collect(self, file: str) -> list[DAG]:
        try:
            return self._workspace.collect(file)
        finally:
            self.purity.conclude()

    @property
    def is_repeatable(self) -> bool:
        """Given the same `settings`, executing the file again could give nothing new."""
        is_pinned = all(self._workspace.sources.loaded.values())
        return self.purity.conclude() and self.libraries.all_preloadable and is_pinned

    def _on_load(self) -> None:
        self.libraries.saw_local_module()
        self.purity.resume()

    def _on_use(self, path: str | None) -> None:
        self.libraries.saw_side_effect()
        self.purity.refute()
        if path:
            self.opened.add(path)

    def _get_setting(self, call: GetSetting) -> Reply:
        self.libraries.saw_side_effect()
        was_watching = self.purity.pause()
        reply = self._workspace.channel.line.call(call)
        self.settings.add((call, reply))
        if was_watching:
            self.purity.resume()
        return reply

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in AUDIT_EVENTS or not self._is_on:
            return
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            self.opened.add(os.path.abspath(os.fsdecode(arguments[0])))
        self.libraries.audit(event, arguments)
        self.purity.saw_event()
