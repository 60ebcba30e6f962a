"""Reads the DAG folder from disk. This blocks, so it runs in a thread."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

MB = 1 << 20
# What a code version holds, by file ending, with the size above which a file is read from disk instead.
_PINNED = (
    {".py": 32 * MB}
    | dict.fromkeys((".sql", ".hql", ".sh", ".bash", ".j2", ".jinja", ".jinja2", ".tpl", ".html"), 4 * MB)
    | dict.fromkeys((".yaml", ".yml", ".json", ".toml", ".ini", ".cfg"), MB // 4)
)
_LEFT_OUT = ("__pycache__", "node_modules")


class File(NamedTuple):
    stamp: tuple[int, int, int]  # changes when the content may have
    digest: str | None  # None if it cannot be part of a version
    may_define_dags: bool
    problem: str | None = None


class Scan(NamedTuple):
    files: dict[str, File]  # by path below the folder
    contents: dict[str, bytes]  # of the files that were read this time, by digest


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def scan(folder: Path, home: Path, before: Mapping[str, File]) -> Scan:
    """Raises OSError only if the folder itself cannot be read."""
    files, contents = {}, {}
    seen = {_identity(folder.stat())} | ({_identity(home.stat())} if home.exists() else set())
    for name, entry in _walk(str(folder), "", seen):
        limit = _PINNED.get(os.path.splitext(name)[1])
        if limit is None:
            continue
        is_python = name.endswith(".py")
        try:
            status = entry.stat()
            stamp = (status.st_ctime_ns, status.st_size, status.st_ino)
            if name in before and before[name].stamp == stamp:
                files[name] = before[name]
            elif status.st_size > limit:
                files[name] = File(stamp, None, is_python, f"the file is over the limit of {limit // MB} MB")
            else:
                content = Path(entry.path).read_bytes()
                contents[digest := digest_of(content)] = content
                files[name] = File(stamp, digest, is_python and _mentions_dags(content))
        except FileNotFoundError:
            continue
        except OSError as error:
            files[name] = File((0, 0, 0), None, is_python, f"the file cannot be read: {error.strerror}")
    return Scan(files, contents)


def _mentions_dags(content: bytes) -> bool:
    """Airflow's rule. Folders also hold scripts that do real work when they are imported."""
    text = content.lower().replace(b"\0", b"")  # a file saved as UTF-16 gets an error, not silence
    return (b"airflow" in text or b"slipstream" in text) and (b"dag" in text or b"asset" in text)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _walk(folder: str, prefix: str, seen: set[tuple[int, int]]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Follows links, but enters no folder twice."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name))
    if prefix and any(entry.name == "pyvenv.cfg" for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _LEFT_OUT or not entry.name.isprintable():
            continue
        with contextlib.suppress(OSError):
            if entry.is_file():
                yield prefix + entry.name, entry
            elif entry.is_dir() and (identity := _identity(entry.stat())) not in seen:
                seen.add(identity)
                yield from _walk(entry.path, f"{prefix}{entry.name}/", seen)
