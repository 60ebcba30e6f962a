"""Fetches versions of the DAG folder from the server, and unpacks them under the worker's home."""

import asyncio
import contextlib
import hashlib
import os
import shutil
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import NamedTuple

import msgspec

from slipstream.core.dag import snapshots
from slipstream.core.settings import PLUGINS
from slipstream.protocol.jobs import Code

Fetch = Callable[[list[str]], Awaitable[dict[str, bytes]]]
SPARE_VERSIONS = 8


class _Listing(NamedTuple):
    files: dict[str, str]  # name -> digest
    nodes: list[str]


class Versions:
    """Each version has a `dags` and a `plugins` folder.

    A file is fetched once, into the cache that the runner reads.
    """

    def __init__(self, home: Path) -> None:
        self._folder, self._cache = home / "versions", home / "code"
        self._unpacking = asyncio.Lock()
        self._has_grown = False
        self._listings: dict[str, _Listing] = {}

    async def unpack(self, code: Code, fetch: Fetch) -> Path:
        """Raises OSError, or LookupError if the server does not give a file."""
        if code.snapshot not in self._listings:
            async with self._unpacking:
                read = {code.snapshot: await self._read_snapshot(code.snapshot, fetch)}
                self._listings = dict([*self._listings.items()][-SPARE_VERSIONS:]) | read
        listed, nodes = self._listings[code.snapshot]
        # A file that now fails to load runs at its last good version, which is not in the snapshot.
        older = {name: key for name, key in code.program.sources.items() if listed.get(name) != key}
        name = hashlib.sha256(msgspec.json.encode([code.snapshot, older], order="sorted")).hexdigest()[:16]
        async with self._unpacking:
            if not (version := self._folder / name).exists():
                files = listed | older
                await self._obtain(set(files.values()), fetch)
                await asyncio.to_thread(self._write_version, version, files, nodes)
                self._has_grown = True
            os.utime(version)
        return version

    async def prune(self, in_use: Callable[[], Collection[Path]]) -> None:
        if self._has_grown:
            self._has_grown = False
            async with self._unpacking:
                with contextlib.suppress(OSError):  # a task may have left files that we cannot delete
                    await asyncio.to_thread(self._prune, {*in_use()})

    async def _read_snapshot(self, root: str, fetch: Fetch) -> _Listing:
        """Read the snapshot's tree one level at a time, which takes few requests."""
        listing, level = _Listing({}, []), [root]
        while level:
            await self._obtain(set(level), fetch)
            listing.nodes.extend(level)
            files, level = snapshots.below((self._cache / digest).read_bytes() for digest in level)
            listing.files.update(files)
        return listing

    async def _obtain(self, digests: set[str], fetch: Fetch) -> None:
        missing = digests.difference(os.listdir(self._cache))
        while missing:
            if not (contents := await fetch(sorted(missing))):
                raise LookupError("the server no longer has it")
            await asyncio.to_thread(self._keep, contents)
            missing -= contents.keys()

    def _keep(self, contents: dict[str, bytes]) -> None:
        for digest, content in contents.items():
            (self._cache / "draft").write_bytes(content)
            (self._cache / "draft").replace(self._cache / digest)

    def _write_version(self, version: Path, files: dict[str, str], nodes: list[str]) -> None:
        draft = self._folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        (draft / "dags").mkdir(parents=True)
        for name, digest in files.items():
            root, _, rest = name.partition("/")
            path = draft / "plugins" / rest if root == PLUGINS else draft / "dags" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._cache / digest, path)
            # A version stores no file modes, and DAGs execute such files.
            if path.suffix in (".sh", ".bash", ".py"):
                path.chmod(0o755)
        (draft / "digests").write_text("\n".join([*files.values(), *nodes]))
        draft.rename(version)

    def _prune(self, in_use: set[Path]) -> None:
        versions = sorted(self._folder.glob("*/digests"), key=lambda path: path.parent.stat().st_mtime)
        if not (unwanted := {path for path in versions[:-SPARE_VERSIONS] if path.parent not in in_use}):
            return
        for path in unwanted:
            shutil.rmtree(path.parent.rename(self._folder / os.urandom(8).hex()), ignore_errors=True)
        needed = {digest for path in {*versions} - unwanted for digest in path.read_text().split()}
        for entry in self._cache.iterdir():
            if entry.name.partition(".")[0] not in needed:
                entry.unlink(missing_ok=True)
