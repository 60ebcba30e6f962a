"""Reading a try's log by byte offsets, in whole lines. These calls block, and their memory is bounded.

The supervisor breaks lines at 64 KiB, and begins each with a time.
"""

import contextlib
import io
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypedDict

PIECE_BYTES = 64 << 10
EXCERPT = 400  # characters
_STAMP = len("2027-01-02T03:04:05.678Z")


class LogLine(TypedDict):
    offset: int
    timestamp: str
    event: str


def _line(offset: int, stored: bytes) -> LogLine:
    text = stored.decode(errors="replace")
    return {"offset": offset, "timestamp": text[:_STAMP], "event": text[_STAMP + 1 :]}


class Piece(NamedTuple):
    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def stored_lines(self) -> Iterator[tuple[int, bytes]]:
        offset = self.start
        for stored in self.data.split(b"\n")[:-1]:
            yield offset, stored
            offset += len(stored) + 1

    def lines(self) -> list[LogLine]:
        return [_line(*each) for each in self.stored_lines()]


class Log:
    """A log file at the size that it had when opened.

    An offset inside a line means the start of the next line.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)

    def line_start(self, offset: int) -> int:
        if (offset := min(offset, self.size)) <= 0:
            return 0
        self._file.seek(offset - 1)
        rest = self._file.readline()
        if rest.endswith(b"\n"):
            return offset - 1 + len(rest)
        return self._start_of_line_at(offset)  # it is still being written

    def _start_of_line_at(self, offset: int) -> int:
        while offset > 0:
            start = self._file.seek(max(0, offset - PIECE_BYTES))
            if (found := self._file.read(offset - start).rfind(b"\n")) >= 0:
                return start + found + 1
            offset = start
        return 0

    def start_of(self, offset: int, tail_bytes: int | None) -> int:
        return self.line_start(offset if tail_bytes is None else max(offset, self.size - tail_bytes))

    def after(self, offset: int, size: int = PIECE_BYTES) -> Piece:
        """About `size` bytes, and at least a line if there is one."""
        start = self.line_start(offset)
        return self._between(start, self.line_start(start + size))

    def before(self, offset: int, size: int = PIECE_BYTES) -> Piece:
        end = self.line_start(offset)
        return self._between(self._start_of_line_at(end - size), end)

    def _between(self, start: int, end: int) -> Piece:
        self._file.seek(start)
        return Piece(start, self._file.read(max(0, end - start)))

    def pieces(self, offset: int) -> Iterator[Piece]:
        while offset < self.size and (piece := self.after(offset)).data:
            yield piece
            offset = piece.end


@contextlib.contextmanager
def opened(path: Path | None) -> Iterator[Log]:
    """Opens a log. A try that has printed nothing has no file, and reads as empty."""
    file: BinaryIO = io.BytesIO()
    if path:
        with contextlib.suppress(FileNotFoundError):
            file = path.open("rb")
    with file:
        yield Log(file)


class Found(NamedTuple):
    matches: list[LogLine]
    next_offset: int | None  # None: the search reached the end


def search(log: Log, text: str, offset: int, *, match_case: bool, at_most: int, seconds: float) -> Found:
    fold: Callable[[bytes], bytes] = bytes if match_case else bytes.lower if text.isascii() else _casefold
    wanted, deadline, matches = fold(text.encode()), time.monotonic() + seconds, list[LogLine]()
    for piece in log.pieces(offset):
        if wanted in fold(piece.data):
            for start, stored in piece.stored_lines():
                if (place := (folded := fold(stored)).find(wanted, _STAMP + 1)) >= 0:
                    if len(matches) == at_most:
                        return Found(matches, start)
                    column = len(folded[_STAMP + 1 : place].decode(errors="replace"))
                    matches.append(_around(_line(start, stored), column))
        if time.monotonic() > deadline and piece.end < log.size:
            return Found(matches, piece.end)
    return Found(matches, None)


def _casefold(data: bytes) -> bytes:
    return data.decode(errors="replace").casefold().encode()


def _around(line: LogLine, column: int) -> LogLine:
    text = line["event"]
    start = max(0, min(column - EXCERPT // 4, len(text) - EXCERPT))
    line["event"] = "…" * (start > 0) + text[start : start + EXCERPT] + "…" * (start + EXCERPT < len(text))
    return line
