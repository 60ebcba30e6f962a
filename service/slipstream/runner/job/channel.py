"""The channel that the runner supplies to the SDK."""

from collections.abc import Callable

from slipstream.protocol.jobs import Call, GetSetting, Reply
from slipstream.protocol.wire import Deadline, Hide
from slipstream.runner.job.connection import Connection
from slipstream.runner.job.sources import Sources


class RunnerChannel:
    """One object serves a parent and, once forked, its children."""

    def __init__(self, line: Connection, folder: str, cache: str) -> None:
        self.line = line
        self.sources = Sources(folder, cache, line.call)
        self.on_use: Callable[[str | None], None] = lambda path: None  # of a call, or a read of `path`
        self.get_setting: Callable[[GetSetting], Reply] = line.call

    def call(self, call: Call) -> Reply:
        if isinstance(call, GetSetting):
            return self.get_setting(call)
        self.on_use(None)
        return self.line.call(call)

    def hide(self, secrets: list[str], remember: bool) -> None:
        self.on_use(None)
        self.line.call(Hide(secrets=tuple(secrets), remember=remember))

    def read_file(self, path: str) -> bytes | None:
        self.on_use(path)
        return self.sources.read(path)

    def set_deadline(self, seconds: float) -> None:
        self.line.send(Deadline(seconds=seconds))
