"""The channel that the runner supplies to the SDK."""

from collections.abc import Callable, Sequence

from slipstream.protocol.calls import Call, GetSetting, Reply, ReportCallbacks
from slipstream.protocol.jobs import CallbackResult
from slipstream.protocol.wire import Deadline, Hide
from slipstream.runner.job.connection import Connection
from slipstream.runner.job.sources import Sources


class RunnerChannel:
    """Carries the SDK's calls to the supervisor. A fork server's children inherit this object."""

    def __init__(self, connection: Connection, folder: str, cache: str) -> None:
        self.connection = connection
        self.sources = Sources(folder, cache, connection.call)
        # Called with None for a call to the server, and with the path for a read of a file.
        self.on_use: Callable[[str | None], None] = lambda path: None
        self.get_secret: Callable[[GetSetting], Reply] = connection.call
        self.reports_callbacks = False

    def call(self, call: Call) -> Reply:
        if isinstance(call, GetSetting):
            return self.get_secret(call)
        self.on_use(None)
        return self.connection.call(call)

    def hide(self, secrets: list[str], remember: bool) -> None:
        self.on_use(None)
        self.connection.call(Hide(secrets=tuple(secrets), remember=remember))

    def read_file(self, path: str) -> bytes | None:
        self.on_use(path)
        return self.sources.read(path)

    def set_deadline(self, seconds: float) -> None:
        self.connection.send(Deadline(seconds=seconds))

    def report_callbacks(self, results: Sequence[CallbackResult]) -> None:
        if self.reports_callbacks:
            self.connection.call(ReportCallbacks(results=tuple(results)))
