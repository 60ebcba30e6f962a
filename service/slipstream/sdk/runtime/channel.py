"""The channel through which the SDK reaches the server and the supervisor. The runner supplies it."""

from collections.abc import Sequence
from typing import Protocol

from slipstream.protocol.calls import Call, Reply
from slipstream.protocol.jobs import CallbackResult
from slipstream.sdk.exceptions import AirflowException


class Channel(Protocol):
    def call(self, call: Call) -> Reply:
        """Ask the server and wait. Safe in threads."""

    def read_file(self, path: str) -> bytes | None:
        """Read a file by absolute path, from the run's code version or else from disk.

        None if it is missing.
        """

    def set_deadline(self, seconds: float) -> None:
        """Have the supervisor end this process if it overruns and ignores its own timeout."""

    def report_callbacks(self, results: Sequence[CallbackResult]) -> None:
        """Tell the supervisor how far a set of callbacks has come."""


_channel: Channel | None = None


def connect(channel: Channel) -> None:
    global _channel
    _channel = channel


def current() -> Channel:
    global _channel
    if _channel is None:  # Slipstream did not start this process
        from slipstream.sdk.runtime.offline_channel import Offline

        _channel = Offline()
    return _channel


def ask(call: Call) -> Reply:
    """Call the server, and raise if it refuses."""
    reply = current().call(call)
    if reply.refused:
        raise AirflowException(reply.refused)
    return reply
