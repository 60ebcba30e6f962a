"""Stores a process's output, in a log file or as a short tail in memory."""

import os
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from slipstream.common import limits
from slipstream.common.masking import MaskedStream

LONGEST_LINE = limits.LOG_LINE_BYTES
_END_BYTES = 1 << 20  # how much of a log's end is kept once the log has reached its size limit
_TAIL_BYTES = 1 << 14


class LogFile:
    """A job's log, in which each line begins with the time at which it arrived.

    Output that cannot be written to disk is counted and dropped.

    Past its size limit only the end of the log is kept. That stays in memory until the log is closed, because
    readers need a file that only grows.
    """

    def __init__(self, path: str, masking: MaskedStream, limit: int = limits.LOG_BYTES) -> None:
        self._path = path
        self._masking = masking
        self._limit = limit
        self._fd: int | None = None
        self._size = 0
        self._partial = b""
        self._lost = 0
        self._write_error = ""  # why those bytes were lost
        self._ends_mid_line = False
        self._last_note = b""
        self._end: deque[bytes] | None = None
        self._end_size = self._left_out = 0

    def write(self, output: bytes) -> None:
        self._add(self._masking.feed(output))

    def note(self, text: str) -> None:
        """Add a message from the supervisor, on a line of its own."""
        self._add(self._masking.feed(b"", last=True))
        self._last_note = text.encode()
        self._add((b"\n" if self._partial else b"") + self._last_note + b"\n")

    def close(self) -> bool:
        """Returns False if the last message could not be written to disk.

        Calling it again retries the write.
        """
        if self._end is not None:
            gap = _stamped(b"%d bytes of this log are left out here" % self._left_out)
            self._append((gap if self._left_out else b"") + b"".join(self._end))
            self._end = None
        if self._lost:
            self._append(_stamped(self._last_note), counted=False)
        if self._fd is not None:
            with suppress(OSError):
                os.close(self._fd)
            self._fd = None
        return not self._lost

    def _add(self, output: bytes) -> None:
        """Nothing here is done line by line, as one read may bring tens of thousands."""
        text = _with_long_lines_broken(self._partial + output)
        lines, ended, self._partial = text.rpartition(b"\n")
        if not ended:
            return
        if self._end is None and self._size >= self._limit:
            notice = (
                "This log has reached its limit of {:g} GiB. Its last {:g} MiB will follow when the task ends"
            )
            self._append(_stamped(notice.format(self._limit / 2**30, _END_BYTES / 2**20).encode()))
            self._end = deque()
        if self._end is None:
            self._append(_stamped(lines))
            return
        self._end.append(data := _stamped(lines))
        self._end_size += len(data)
        while self._end_size - len(self._end[0]) >= _END_BYTES:
            dropped = len(self._end.popleft())
            self._end_size -= dropped
            self._left_out += dropped

    def _append(self, data: bytes, *, counted: bool = True) -> None:
        gap = b"\n" if self._ends_mid_line else b""
        if self._lost:
            gap += _stamped(
                f"{self._lost} bytes of this log could not be written: {self._write_error}".encode()
            )
        whole, written = gap + data, 0
        try:
            if self._fd is None:
                self._fd = self._open()
                self._size = os.fstat(self._fd).st_size  # a resumed try appends to its earlier log
            while written < len(whole):  # after a short write, the next one tells the cause
                written += os.write(self._fd, whole[written:])
        except OSError as error:
            self._write_error = str(error.strerror)
        if written:
            self._size += written
            self._ends_mid_line = not whole.endswith(b"\n", 0, written)
        if written >= len(gap):
            self._lost = len(whole) - written
        elif counted:
            self._lost += len(data)

    def _open(self) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        try:
            return os.open(self._path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            return os.open(self._path, flags, 0o666)


def _stamped(lines: bytes) -> bytes:
    stamp = datetime.now(UTC).isoformat(timespec="milliseconds")[:23].encode() + b"Z "
    return b"".join((stamp, lines.replace(b"\n", b"\n" + stamp), b"\n"))


def _with_long_lines_broken(text: bytes) -> bytes:
    pieces, taken, start = [], 0, 0
    while len(text) > (reach := start + LONGEST_LINE):
        if (end := text.rfind(b"\n", start, reach + 1)) >= 0:
            start = end + 1
            continue
        # Not inside a UTF-8 character, whose later bytes are 0b10xxxxxx.
        start = next((at for at in range(reach, reach - 4, -1) if text[at] >> 6 != 0b10), reach)
        pieces.append(text[taken:start])
        taken = start
    return b"\n".join((*pieces, text[taken:]))


class Tail:
    def __init__(self, masking: MaskedStream) -> None:
        self._masking = masking
        self._kept = b""

    def write(self, output: bytes) -> None:
        self._kept = (self._kept + self._masking.feed(output))[-_TAIL_BYTES:]

    def text(self) -> str:
        self._kept += self._masking.feed(b"", last=True)
        return self._kept.decode(errors="replace").strip()
