"""A backup's file: a gzipped tar of a manifest, each table's rows in COPY's text form, and task logs.

A tar member states its size first, so a table is cut into members of a few megabytes.
"""

import gzip
import io
import os
import re
import shutil
import tarfile
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec

from slipstream.common.errors import SlipstreamError
from slipstream.store.disk import DRAFT_SUFFIX, replacing, sync_folder
from slipstream.store.postgres.migrate import known_migrations

FORMAT = 1
PIECE_BYTES = 4 << 20
_MANIFEST, _END = "slipstream-backup.json", "end"
_GZIP_MAGIC = b"\x1f\x8b"
_LOG = re.compile(r"[\w-]+/[\w-][\w.-]*", re.ASCII)  # a day's folder, and a file in it


class _Origin(msgspec.Struct, kw_only=True):
    """The fields that the manifest has in every version of the format."""

    format: int
    release: str


class Manifest(_Origin, kw_only=True):
    made_at: datetime
    migrations: list[str]
    tables: dict[str, list[str]]  # with their columns, in the file's order
    sequences: dict[str, int]
    sealed_sample: str | None  # an encrypted value on which a key can be tested


class Writer:
    def __init__(self, path: Path, archive: tarfile.TarFile) -> None:
        self._path, self._archive = path, archive

    def add_manifest(self, manifest: Manifest) -> None:
        self.add(_MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))

    def add_rows(self, table: int, piece: int, rows: bytes) -> None:
        self.add(f"tables/{table}/{piece:06}", rows)

    def add_logs(self, folder: Path) -> int:
        """Add the logs and return their number.

        A log that is still growing is copied up to its current size.
        """
        added = 0
        for name in log_names(folder):
            # Retention may delete a log at any time.
            with suppress(FileNotFoundError), (folder / name).open("rb") as file:
                status = os.fstat(file.fileno())
                self._add(f"logs/{name}", file, status.st_size, status.st_mtime)
                added += 1
        return added

    def add(self, name: str, content: bytes) -> None:
        self._add(name, io.BytesIO(content), len(content), time.time())

    def _add(self, name: str, content: IO[bytes], size: int, changed_at: float) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mtime, member.mode = size, int(changed_at), 0o600
        try:
            self._archive.addfile(member, content)
        except OSError as error:
            raise _not_written(self._path, error) from error
        _forget_members(self._archive)


def log_names(folder: Path) -> Iterator[str]:
    for day in folder.iterdir() if folder.exists() else ():
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(day) as entries:
            for entry in entries:
                if entry.is_file() and _LOG.fullmatch(name := f"{day.name}/{entry.name}"):
                    yield name


@contextmanager
def writing(path: Path, *, overwrite: bool) -> Iterator[Writer]:
    """Write a backup. The file appears complete and synced, or not at all."""
    try:
        _check_place(path, overwrite=overwrite)
        with replacing(path, ".slipstream-backup-") as file:
            with (
                gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed,
                tarfile.open(mode="w", fileobj=packed) as archive,
            ):
                yield (writer := Writer(path, archive))
                writer.add(_END, b"")
            _check_place(path, overwrite=overwrite)
        sync_folder(path.parent)
    except OSError as error:
        raise _not_written(path, error) from error


def _check_place(path: Path, *, overwrite: bool) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise SlipstreamError(f"{path} is not a regular file; name one")
    if path.exists() and not overwrite:
        raise SlipstreamError(f"{path} exists; choose another name, or give --overwrite")


def _not_written(path: Path, error: OSError) -> SlipstreamError:
    where = (
        f" ({error.filename})" if error.filename and not str(error.filename).endswith(DRAFT_SUFFIX) else ""
    )
    return SlipstreamError(f"no backup was written to {path}: {error.strerror or error}{where}")


class Reader:
    """Reads a backup sequentially. Request the tables in the manifest's order, and then the logs."""

    def __init__(self, path: Path, archive: tarfile.TarFile) -> None:
        self._path, self._archive = path, archive
        self._member = archive.next()
        if not self._member or self._member.name != _MANIFEST:
            raise _foreign(path)
        text = b"".join(self._content(self._member))
        origin = msgspec.json.decode(text, type=_Origin)
        if origin.format > FORMAT:
            raise _newer(path, origin)
        self.manifest = msgspec.json.decode(text, type=Manifest)
        if not set(self.manifest.migrations).issubset(known_migrations()):
            raise _newer(path, origin)
        self._advance()

    def rows(self, table: int) -> Iterator[bytes]:
        for member in self._members(f"tables/{table}/"):
            yield from self._content(member)

    def logs(self) -> Iterator[tuple[str, float, Iterator[bytes]]]:
        """Yield each log's path below the logs folder, its modification time, and its content."""
        for member in self._members("logs/"):
            if not _LOG.fullmatch(name := member.name.removeprefix("logs/")):
                raise _damaged(self._path, f"{member.name!r} is no log's name")
            yield name, member.mtime, self._content(member)
        if not self._member or self._member.name != _END:
            raise _damaged(self._path, "its parts are missing or out of order")

    def _members(self, prefix: str) -> Iterator[tarfile.TarInfo]:
        while self._member and self._member.name.startswith(prefix):
            yield self._member
            self._advance()

    def _advance(self) -> None:
        with _read_errors(self._path):
            self._member = self._archive.next()
        _forget_members(self._archive)

    def _content(self, member: tarfile.TarInfo) -> Iterator[bytes]:
        with _read_errors(self._path):
            if not member.isreg() or not (file := self._archive.extractfile(member)):
                raise _damaged(self._path, f"{member.name!r} is not a file")
            while piece := file.read(min(member.size, PIECE_BYTES)):
                yield piece


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    """Open a backup. The whole file is verified against its checksum before any of it is used."""
    with ExitStack() as stack:
        with _read_errors(path):
            file = stack.enter_context(path.open("rb"))
            if file.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
                raise _foreign(path)
            file.seek(0)
            packed = stack.enter_context(gzip.GzipFile(fileobj=file))
            while packed.read(PIECE_BYTES):
                pass
            packed.seek(0)
            try:
                archive = stack.enter_context(tarfile.open(mode="r:", fileobj=packed))
            except tarfile.ReadError:
                raise _foreign(path) from None
            reader = Reader(path, archive)
        yield reader


@contextmanager
def _read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise _damaged(path, "it is cut short") from error
    except (gzip.BadGzipFile, zlib.error, tarfile.TarError, msgspec.DecodeError) as error:
        raise _damaged(path, str(error)) from error
    except OSError as error:
        raise SlipstreamError(f"cannot read {path}: {error.strerror or error}") from error


def _forget_members(archive: tarfile.TarFile) -> None:
    """tarfile would keep an entry for each of millions of logs."""
    archive.members.clear()  # type: ignore[attr-defined]


def _foreign(path: Path) -> SlipstreamError:
    return SlipstreamError(f"{path} is not a file that `slipstream db backup` wrote")


def _damaged(path: Path, how: str) -> SlipstreamError:
    return SlipstreamError(f"{path} is damaged: {how}. Nothing was restored. Use another copy of it")


def _newer(path: Path, origin: _Origin) -> SlipstreamError:
    return SlipstreamError(
        f"{path} was made by a newer Slipstream ({origin.release!r}). Nothing was restored. "
        "Install that release or a later one, and restore with it"
    )


def restore_logs(reader: Reader, folder: Path) -> Generator[str, None, None]:
    """Restore the logs, yielding each name for progress. All are written to disk before any is moved into
    place.

    A log that exists already is at least as long as the backup's copy, and is kept.
    """
    staging = folder / ".restoring"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        shutil.rmtree(staging, ignore_errors=True)  # of a restore that was killed
        for name, changed_at, content in reader.logs():
            if not (folder / name).exists():
                (draft := staging / name).parent.mkdir(parents=True, exist_ok=True)
                with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.writelines(content)
                os.utime(draft, (changed_at, changed_at))
            yield name
        if staging.exists():
            os.sync()  # far quicker than a sync of each
            for name in log_names(staging):
                (folder / name).parent.mkdir(mode=0o700, exist_ok=True)
                (staging / name).rename(folder / name)
            os.sync()
    except OSError as error:
        raise SlipstreamError(
            f"nothing was restored, as the logs cannot be written to {folder}: {error.strerror}"
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
