"""Triggers that fire when a file appears."""

import os
from glob import escape
from typing import Any, ClassVar

from slipstream.common.disk import matches_a_file
from slipstream.core.waits import ForFile, Wait
from slipstream.sdk.triggers.base import BaseEventTrigger, StandardTrigger, TriggerEvent

_FASTEST, _SLOWEST = 0.1, 5  # seconds between the server's checks of a pattern that is cheap to match


class FileTrigger(StandardTrigger):
    """Fires when the pattern matches a file, or a folder with a file somewhere in it."""

    _sdk_arguments: ClassVar[tuple[str, ...]] = ("filepath", "recursive", "poke_interval")

    def __init__(
        self, filepath: str, recursive: bool = False, poke_interval: float = 5, **kwargs: Any
    ) -> None:
        super().__init__()
        self.filepath = os.fspath(filepath)
        self.recursive = recursive
        self.poke_interval = poke_interval

    def _sdk_pending_wait(self) -> Wait | None:
        if matches_a_file(self.filepath, recursive=self.recursive):
            return None
        every = self.poke_interval if self.recursive else min(self.poke_interval, _SLOWEST)
        return _for_file(self.filepath, recursive=bool(self.recursive), every=every)

    def _sdk_event(self) -> TriggerEvent:
        return TriggerEvent(True)


def _for_file(pattern: str, *, recursive: bool, every: float) -> ForFile:
    whole = os.path.join(escape(os.getcwd()), pattern)
    return ForFile(
        pattern=whole, recursive=recursive, every=max(every, _FASTEST), about=f"the file {pattern}"
    )


class FileDeleteTrigger(StandardTrigger, BaseEventTrigger):
    """Fires when the file is there, and deletes it, so that an asset gets one event for each."""

    _sdk_arguments: ClassVar[tuple[str, ...]] = ("filepath", "poke_interval")

    def __init__(self, filepath: str, poke_interval: float = 5, **kwargs: Any) -> None:
        super().__init__()
        self.filepath = os.fspath(filepath)
        self.poke_interval = poke_interval

    def _sdk_pending_wait(self) -> Wait | None:
        try:
            os.unlink(self.filepath)
        except FileNotFoundError:
            return _for_file(escape(self.filepath), recursive=False, every=self.poke_interval)
        return None

    def _sdk_event(self) -> TriggerEvent:
        return TriggerEvent(True)


class DirectoryFileDeleteTrigger(FileDeleteTrigger):
    _sdk_arguments = ("directory", "filename", "poke_interval")

    def __init__(self, *, directory: str, filename: str, poke_interval: float = 5) -> None:
        super().__init__(os.path.join(directory, filename), poke_interval)
        self.directory = os.fspath(directory)
        self.filename = filename

    def _sdk_event(self) -> TriggerEvent:
        return TriggerEvent({"filepath": self.filepath})
