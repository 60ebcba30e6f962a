"""Keeps the outcomes that no server has committed yet, in a journal that the next supervisor reads."""

import os
from contextlib import suppress

from msgspec import DecodeError, msgpack

from slipstream.common.files import read_if_there, write_whole
from slipstream.protocol.wire import Committed, Ended, Frames, frame

_SLACK_BYTES = 1 << 20


class Results:
    """The journal is never synced: it is there to outlive this process, not the host."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._journal: int | None = None  # None while the journal cannot be written
        self._room = 0  # bytes that may be appended before the journal is written afresh
        self.uncommitted: dict[str, Ended] = {}
        frames: Frames[Ended | Committed] = Frames(msgpack.Decoder(Ended | Committed))
        frames.feed(read_if_there(path) or b"")
        with suppress(DecodeError):  # a crash of the host may have left the last entry incomplete
            while entry := frames.take():
                self._apply(entry)
        self._rewrite()

    def record(self, entry: Ended | Committed) -> None:
        self._apply(entry)
        data = frame(entry)
        self._room -= len(data)
        if self._journal is not None and self._room >= 0:
            with suppress(OSError):
                if os.write(self._journal, data) == len(data):
                    return
        self._rewrite()

    def retry_write(self) -> None:
        """Write the journal again, if the last write failed."""
        if self._journal is None:
            self._rewrite()

    def are_saved(self) -> bool:
        """Whether this process can exit without losing an outcome."""
        return self._journal is not None or not self.uncommitted

    def _apply(self, entry: Ended | Committed) -> None:
        if isinstance(entry, Ended):
            self.uncommitted[entry.job_id] = entry
        else:
            self.uncommitted.pop(entry.job_id, None)

    def _rewrite(self) -> None:
        if self._journal is not None:
            os.close(self._journal)
            self._journal = None
        content = b"".join(map(frame, self.uncommitted.values()))
        self._room = _SLACK_BYTES + len(content)
        with suppress(OSError):
            write_whole(self._path, content)
            self._journal = os.open(self._path, os.O_WRONLY | os.O_APPEND)
