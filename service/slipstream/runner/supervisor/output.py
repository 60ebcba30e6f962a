"""Where a process's output goes: a log file, or a short tail in memory."""

import os
from contextlib import suppress
from datetime import UTC, datetime

from slipstream.core.masking import MaskedStream

LONGEST_LINE = 1 << 16
_TAIL_BYTES = 1 << 14


class LogFile:
    """Each line begins with the time at which it arrived. What the disk refuses is counted and dropped."""

    def __init__(self, path: str, masking: MaskedStream) -> None:
        self._path = path
        self._masking = masking
        self._fd: int | None = None
        self._partial = b""
        self._lost = 0

    def write(self, output: bytes) -> None:
        self._add(self._masking.feed(output))

    def note(self, text: str) -> None:
        """Add the supervisor's own words, on a line of their own."""
        self._add(self._masking.feed(b"", last=True))
        self._add((b"\n" if self._partial else b"") + text.encode() + b"\n")

    def close(self) -> None:
        if self._fd is not None:
            with suppress(OSError):
                os.close(self._fd)
            self._fd = None

    def _add(self, output: bytes) -> None:
        *lines, partial = (self._partial + output).split(b"\n")
        if len(self._partial) + len(output) > LONGEST_LINE:
            *lines, partial = [piece for line in (*lines, partial) for piece in _pieces(line)]
        self._partial = partial
        if lines:
            self._store(lines)

    def _store(self, lines: list[bytes]) -> None:
        stamp = datetime.now(UTC).isoformat(timespec="milliseconds")[:23].encode() + b"Z "
        data = stamp + (b"\n" + stamp).join(lines) + b"\n"
        gap = b"\n%s%d bytes of this log could not be written\n" % (stamp, self._lost) if self._lost else b""
        try:
            if self._fd is None:
                self._fd = self._open()
            written = os.write(self._fd, gap + data) - len(gap)
        except OSError:
            written = -1
        self._lost = self._lost + len(data) if written < 0 else len(data) - written

    def _open(self) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        try:
            return os.open(self._path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            return os.open(self._path, flags, 0o666)


def _pieces(line: bytes) -> list[bytes]:
    pieces = []
    while len(line) > LONGEST_LINE:
        # Not inside a UTF-8 character, whose later bytes are 0b10xxxxxx.
        starts = (at for at in range(LONGEST_LINE, LONGEST_LINE - 4, -1) if line[at] >> 6 != 0b10)
        cut = next(starts, LONGEST_LINE)
        pieces.append(line[:cut])
        line = line[cut:]
    return [*pieces, line]


class Tail:
    def __init__(self, masking: MaskedStream) -> None:
        self._masking = masking
        self._kept = b""

    def write(self, output: bytes) -> None:
        self._kept = (self._kept + self._masking.feed(output))[-_TAIL_BYTES:]

    def text(self) -> str:
        self._kept += self._masking.feed(b"", last=True)
        return self._kept.decode(errors="replace").strip()
