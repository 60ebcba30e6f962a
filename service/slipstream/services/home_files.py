"""Measures, closes off and deletes log and cache files in the home.

These functions block, so call them in a thread.
"""

import heapq
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

import structlog

from slipstream.common.ids import log_path

log = structlog.get_logger()

FILES_AT_ONCE = 2_000
PROCESS_LOG_BYTES, PROCESS_LOG_BYTES_KEPT = 10 << 20, 1 << 20
_LOG_NAME = re.compile(r"[0-9a-f-]{36}\.log")
_CACHE_NAME = re.compile(r"[0-9a-f]{64}")


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        yield from listing


def _remove(path: str | Path) -> bool:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    except OSError as error:
        log.warning("cannot delete a file", path=str(path), error=error.strerror)
        return False
    return True


def day_folder(home: Path, day: date) -> Path:
    return home / "logs" / day.isoformat()


def log_days(home: Path) -> dict[date, int]:
    """Return the days that have a log folder, in order, each with a stamp that changes when a file is added
    or removed.
    """
    stamps = {}
    for entry in _entries(home / "logs"):
        with suppress(ValueError, OSError):
            if (day := date.fromisoformat(entry.name)).isoformat() == entry.name:
                stamps[day] = entry.stat().st_mtime_ns
    return dict(sorted(stamps.items()))


def remove_logs(home: Path, logs: Iterable[str]) -> None:
    for one in logs:
        _remove(home / "logs" / log_path(one))


def end_logs(home: Path, final_lines: Mapping[str, str], now: datetime) -> None:
    """Append a final line to the logs of tries whose supervisor is gone.

    A log that is not in this home is not created.
    """
    stamp = now.astimezone(UTC).isoformat(timespec="milliseconds")[:23]
    for one, text in final_lines.items():
        with suppress(OSError), (home / "logs" / log_path(one)).open("r+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            gap = "" if file.read() in (b"", b"\n") else "\n"
            file.write(f"{gap}{stamp}Z {text}\n".encode())


def prune_logs(
    folder: Path, after: str, before: datetime, spared: Set[str], *, dry_run: bool
) -> tuple[list[int], str | None]:
    """Delete the logs last written before `before`, in the page of names after `after`.

    Returns their sizes, and the name at which to continue.
    """
    names = (entry.name for entry in _entries(folder) if entry.name > after)
    page, sizes = heapq.nsmallest(FILES_AT_ONCE, names), []
    for name in filter(_LOG_NAME.fullmatch, page):
        with suppress(OSError):
            status = (folder / name).stat()
            is_expired = status.st_mtime < before.timestamp() and name.removesuffix(".log") not in spared
            if is_expired and (dry_run or _remove(folder / name)):
                sizes.append(status.st_size)
    return sizes, page[-1] if len(page) == FILES_AT_ONCE else None


def log_sizes(folder: Path) -> Iterator[int]:
    for entry in _entries(folder):
        with suppress(OSError):
            yield entry.stat().st_size


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def prune_code_cache(home: Path, before: datetime, current: Set[str]) -> None:
    """Sources and bytecode are named after a digest. A job that misses one fetches it again."""
    for entry in _entries(home / "code"):
        with suppress(OSError):
            digest = _CACHE_NAME.match(entry.name)
            if digest and digest[0] not in current and entry.stat().st_mtime < before.timestamp():
                _remove(entry.path)


def shorten_process_log(path: Path) -> None:
    """Empties a file that another process appends to, once it is long. Its end is kept beside it."""
    with suppress(OSError), path.open("r+b") as file:
        if file.seek(0, os.SEEK_END) > PROCESS_LOG_BYTES:
            file.seek(-PROCESS_LOG_BYTES_KEPT, os.SEEK_END)
            end = file.read()
            file.truncate(0)
            earlier = path.with_name(f"{path.name}.1")
            earlier.touch(mode=0o600)
            earlier.write_bytes(end)
