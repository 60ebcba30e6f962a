"""Reads and watches the DAG folder on disk."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NoReturn

from slipstream.common.limits import FILE_BYTES, MB
from slipstream.core.settings import PLUGINS, Settings
from slipstream.dag_processing.ignore import IGNORE_FILE, Rule, is_ignored, rules_of
from slipstream.dag_processing.source import File, Scan, digest_of

# These are the file extensions that a code version includes, each with the size above which a file is read
# from disk instead.
_PINNED = (
    {".py": FILE_BYTES}
    | dict.fromkeys((".sql", ".hql", ".sh", ".bash", ".j2", ".jinja", ".jinja2", ".tpl", ".html"), 4 * MB)
    | dict.fromkeys((".yaml", ".yml", ".json", ".toml", ".ini", ".cfg"), MB // 4)
)
_LEFT_OUT = ("__pycache__", "node_modules")


class DagFolder:
    """The DAG folder and the plugins folder, as a `DagSource`."""

    def __init__(self, settings: Settings, *, deep: bool = True) -> None:
        """Subfolders are left out unless `deep`."""
        self._settings, self._deep = settings, deep

    def scan(self, before: Mapping[str, File]) -> Scan:
        files, contents = {}, dict[str, bytes]()
        for name, entry, ignored in _Walk(self._settings, self._deep).files():
            if limit := _PINNED.get(os.path.splitext(name)[1]):
                with contextlib.suppress(FileNotFoundError):
                    file = _read(entry, limit, before.get(name), contents)
                    files[name] = file if file.ignored == ignored else file._replace(ignored=ignored)
        return Scan(files, contents)

    def scan_one(self, name: str) -> Scan:
        """Read a file that a user has named, whether or not a scan would find it."""
        contents: dict[str, bytes] = {}
        return Scan({name: _read(self._settings.dags / name, FILE_BYTES, None, contents)}, contents)

    async def watch(self, on_change: Callable[[], None]) -> NoReturn:
        while True:
            # The folder may be missing, or the system may have run out of watches. The periodic scans
            # continue regardless.
            with contextlib.suppress(OSError, RuntimeError):
                await self._watch_until_replaced(on_change)
            await asyncio.sleep(0.5)

    async def _watch_until_replaced(self, on_change: Callable[[], None]) -> None:
        import watchfiles  # Only a server watches, and this import would slow down `slipstream check`.

        inodes, first = self._inodes(), True
        changes = watchfiles.awatch(
            *inodes,
            debounce=300,
            step=40,
            rust_timeout=500,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        async with contextlib.aclosing(changes):
            async for changed in changes:
                if changed or first:  # The first scan catches changes from before the watch began.
                    on_change()
                first = False
                if self._inodes() != inodes:
                    on_change()
                    return

    def _inodes(self) -> dict[Path, int]:
        """Return the inode of each folder to watch."""
        settings = self._settings
        plugins = [settings.plugins] if settings.plugins and settings.plugins.is_dir() else []
        return {folder: folder.stat().st_ino for folder in (settings.dags, *plugins)}


def _read(path: os.DirEntry[str] | Path, limit: int, before: File | None, contents: dict[str, bytes]) -> File:
    """If the file is read, its content is added to `contents`. Raises only FileNotFoundError."""
    is_python = path.name.endswith(".py")
    try:
        status = path.stat()
        stamp = (status.st_ctime_ns, status.st_size, status.st_ino)
        if before and before.stamp == stamp:
            return before
        if status.st_size > limit:
            return File(stamp, None, is_python, f"the file is over the limit of {limit // MB} MB")
        content = Path(path).read_bytes()
    except FileNotFoundError:
        raise
    except OSError as error:
        return File((0, 0, 0), None, is_python, f"the file cannot be read: {error.strerror}")
    contents[digest := digest_of(content)] = content
    return File(stamp, digest, is_python and mentions_dags(content))


def mentions_dags(content: bytes) -> bool:
    """Airflow's test for a file that may define DAGs.

    Folders also contain scripts that do real work when imported.
    """
    text = content.lower().replace(b"\0", b"")  # a file saved as UTF-16 gets an error, not silence
    return (b"airflow" in text or b"slipstream" in text) and (b"dag" in text or b"asset" in text)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


_Found = Iterator[tuple[str, os.DirEntry[str], bool]]  # a file's name, its entry, and whether it is ignored


class _Walk:
    """Walks the DAG and plugins folders. It follows symlinks, but enters no folder twice."""

    def __init__(self, settings: Settings, deep: bool) -> None:
        self._settings, self._deep = settings, deep
        self._seen = {_identity(settings.dags.stat())}
        if settings.home.exists():
            self._seen.add(_identity(settings.home.stat()))

    def files(self) -> _Found:
        yield from self._below(str(self._settings.dags), "", [])
        with contextlib.suppress(OSError):  # it need not exist
            if (plugins := self._settings.plugins) and self._is_new(plugins.stat()):
                yield from self._below(str(plugins), f"{PLUGINS}/", None)

    def _is_new(self, status: os.stat_result) -> bool:
        is_new = _identity(status) not in self._seen
        self._seen.add(_identity(status))
        return is_new

    def _below(self, folder: str, prefix: str, rules: list[Rule] | None) -> _Found:
        """With None for `rules`, every file below this folder is ignored."""
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name))
        names = {entry.name for entry in entries}
        if prefix and "pyvenv.cfg" in names:
            return
        if rules is not None and IGNORE_FILE in names:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                text = Path(folder, IGNORE_FILE).read_text("utf-8-sig", errors="replace")
                rules = [*rules, *rules_of(text, prefix, names, self._settings.ignore_syntax)]
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LEFT_OUT or not entry.name.isprintable():
                continue
            name = prefix + entry.name
            with contextlib.suppress(OSError):
                ignored = rules is None or is_ignored(rules, name, is_folder=entry.is_dir())
                if entry.is_file():
                    yield name, entry, ignored
                elif self._deep and entry.is_dir() and self._is_new(entry.stat()):
                    yield from self._below(entry.path, f"{name}/", None if ignored else rules)
