"""Reads the files of the DAG folder as they are in one version of the code."""

import io
import linecache
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import decode_source, source_hash
from itertools import chain
from types import CodeType

import slipstream
from slipstream.common.files import read_if_there, write_whole
from slipstream.core.dag.snapshots import Snapshot
from slipstream.core.settings import PLUGINS
from slipstream.protocol.calls import Call, FetchCode, Reply

PACKAGE = os.path.dirname(slipstream.__file__) + "/"


class Sources:
    """Names are relative to the folder, and paths absolute. Content is cached in the home, by digest.

    The plugins folder counts as a part of the DAG folder, under the name `PLUGINS`.
    """

    def __init__(self, folder: str, cache: str, call: Callable[[Call], Reply]) -> None:
        self.loaded: dict[str, str | None] = {}  # modules in order of loading: name -> digest, if pinned
        self.modules: set[str] = set()  # the `sys.modules` names of modules that are unloaded after each task
        self.on_load: Callable[[], None] = lambda: None  # called just before a module is executed
        # Tells whether a file that has changed on disk was written by one of the run's tasks.
        self.is_output: Callable[[str], bool] | None = None
        self._cache = cache
        self._call = call
        self._known: dict[str, str] = {}
        self._in_memory: dict[str, bytes] = {}  # by digest
        self._snapshot: Snapshot | None = None
        self.locate(folder)

    def locate(self, folder: str, also_folder: str = "", also_plugins: str = "") -> None:
        """Set the DAG folder.

        The other arguments are further paths by which users' code may name the DAG folder and the plugins
        folder.
        """
        self.folder = folder
        self.plugins = os.environ.get("AIRFLOW__CORE__PLUGINS_FOLDER")
        roots = {folder: ""}
        for path, root in ((self.plugins, f"{PLUGINS}/"), (also_folder, ""), (also_plugins, f"{PLUGINS}/")):
            if path:
                roots.setdefault(path, root)
        self._prefixes = {
            f"{way(root)}/": roots[root] for root in roots for way in (os.path.abspath, os.path.realpath)
        }
        # The folder may hold the very environment that we run in.
        installed = (f"{sys.prefix}/", f"{sys.base_prefix}/", PACKAGE)
        self._installed = tuple(path for path in installed if self._lies_deeper(path))

    def pin(self, known: dict[str, str], snapshot: str | None) -> None:
        """Select a version of the code. The snapshot is read only for files that are not in `known`."""
        self._known, self._snapshot = known, Snapshot(snapshot, self.content) if snapshot else None

    def pin_file(self, name: str, digest: str, content: bytes) -> None:
        """Supply a file's content, so that loading it needs neither the snapshot nor a call.

        Call this after `pin`.
        """
        self._known[name], self._in_memory[digest] = digest, content

    def name_of(self, path: str) -> str | None:
        """None for a path outside the folder, and "" for the folder itself."""
        path = os.path.abspath(path) + "/"
        if not path.startswith(self._installed):
            for prefix, root in self._prefixes.items():
                if path.startswith(prefix):
                    return (root + path[len(prefix) :])[:-1]
        return None

    def path_of(self, name: str) -> str:
        root, _, rest = name.partition("/")
        return f"{self.plugins}/{rest}" if root == PLUGINS else f"{self.folder}/{name}"

    def first_of(self, *names: str) -> str | None:
        """The first of these files that the version has."""
        candidates = (filter(self._known.get, names), filter(self.digest_of, names))
        return next(chain(*candidates), None)

    def has_folder(self, name: str) -> bool:
        return any(file.startswith(f"{name}/") for files in self._listings(f"{name}/") for file in files)

    def digest_of(self, name: str) -> str | None:
        return next((files[name] for files in self._listings(name) if name in files), None)

    def read(self, path: str) -> bytes | None:
        """Returns the file's content from the pinned version, or else from disk, or else None."""
        name = self.name_of(path)
        digest = self._digest_to_read(name) if name else None
        return self.content(digest) if digest else read_if_there(path)

    def differs_on_disk(self, name: str, digest: str) -> bool:
        """A file that has been deleted does not count."""
        with suppress(OSError):
            return read_if_there(self.path_of(name)) not in (None, self.content(digest))
        return False

    def content(self, digest: str) -> bytes:
        content = self._in_memory.get(digest) or read_if_there(f"{self._cache}/{digest}")
        if content is None:
            reply = self._call(FetchCode(digest=digest))
            if reply.refused:
                raise LookupError(f"this version of the code cannot be loaded: {reply.refused}")
            content = reply.content
            self._store(digest, content, durable=True)
        return content

    def code(self, path: str) -> CodeType:
        """Compile a module of the folder, and have tracebacks show the text that was compiled."""
        name = self.name_of(path) or path
        digest = self._digest_to_read(name)
        source = self.content(digest) if digest else read_if_there(path)
        if source is None:
            raise FileNotFoundError(f"{name} is not in the DAG folder")
        code = self._compiled(path, source, digest) if digest else _compile(path, source)
        # With no modification time, the entry is never checked against the disk.
        linecache.cache[path] = (len(source), None, io.StringIO(decode_source(source)).readlines(), path)
        self.loaded[name] = digest
        self.on_load()
        return code

    def _digest_to_read(self, name: str) -> str | None:
        """None for a file that is to be read from disk."""
        digest = self.digest_of(name)
        if digest and self.is_output and self.differs_on_disk(name, digest) and self.is_output(name):
            return None
        return digest

    def _lies_deeper(self, path: str) -> bool:
        return path.startswith(tuple(self._prefixes)) and path not in self._prefixes

    def _listings(self, name: str) -> Iterator[dict[str, str]]:
        """The parts of the version that may hold this name, or the first name that begins with it."""
        yield self._known
        if self._snapshot:
            yield self._snapshot.leaf_for(name)

    def _compiled(self, path: str, source: bytes, digest: str) -> CodeType:
        # The hash also depends on the interpreter's bytecode format.
        entry = f"{digest}.{source_hash(os.fsencode(f'{sys.flags.optimize}{path}')).hex()}.pyc"
        with suppress(EOFError, ValueError, TypeError):  # missing, or left incomplete by a crash of the host
            if isinstance(code := marshal.loads(read_if_there(f"{self._cache}/{entry}") or b""), CodeType):
                return code
        code = _compile(path, source)
        self._store(entry, marshal.dumps(code), durable=False)
        return code

    def _store(self, entry: str, content: bytes, *, durable: bool) -> None:
        with suppress(OSError):  # on a full disk the content is not cached
            os.makedirs(self._cache, exist_ok=True)
            write_whole(f"{self._cache}/{entry}", content, durable=durable)


def _compile(path: str, source: bytes) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)
