"""Creates, starts, adopts and stops the PostgreSQL server of one data folder.

A process id proves nothing after a crash, since a container reuses the same small numbers at once.
So every process that we start inherits a lock on one file and passes it on to its children. The kernel
releases that lock when the last of them has exited, whatever ended them.
"""

import fcntl
import hashlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import stat
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO
from urllib.parse import quote

from slipstream.common.errors import SlipstreamError
from slipstream.store.cluster.programs import Account
from slipstream.store.disk import sync_folder

TIMEOUT_SECONDS = 30.0
_POLL_SECONDS = 0.002

_USER = "slipstream"
_DATABASE = "postgres"
_PORT = 5432
_SOCKET_NAME = f".s.PGSQL.{_PORT}"
# Not TMPDIR: a socket's path has room for about 100 bytes, and the postgres account must reach it.
_SOCKET_PREFIX = "/tmp/slipstream-pg-"

# Lines of postmaster.pid.
_PID, _SOCKET_FOLDER, _STATUS = 0, 4, 7

_SETTINGS = """
# Slipstream's defaults. Later lines, and ALTER SYSTEM, override them.
listen_addresses = ''
unix_socket_permissions = 0700
shared_buffers = 32MB
jit = off
max_logical_replication_workers = 0
log_checkpoints = off
"""
_NOT_DURABLE = "fsync = off\nfull_page_writes = off\nautovacuum = off\n"


@contextmanager
def try_lock(path: Path) -> Iterator[int | None]:
    """Yield a descriptor that holds the file's lock, or None if another one does."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        held = None
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = descriptor
        yield held
    finally:
        os.close(descriptor)


class Postmaster:
    """The server of one data folder. The caller makes sure that nobody else manages it meanwhile."""

    def __init__(self, data: Path, programs: Path, account: Account, *, durable: bool = True) -> None:
        self._data = data
        self._programs = programs
        self._account = account
        self._durable = durable
        self._processes_lock = data.with_name("processes.lock")
        self._log = data.with_name("postgres.log")
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"postgresql://{_USER}@{quote(str(self._socket_folder), safe='')}:{_PORT}/{_DATABASE}"

    def initialise(self) -> None:
        """Build the data folder under a temporary name and rename it, so that it appears complete or not at
        all.
        """
        draft = self._data.with_name("data.new")
        for _ in self._poll_until_timeout():
            with try_lock(self._processes_lock) as lock:
                if lock is not None:
                    self._run_initdb(draft, lock)
                    break
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS if self._durable else _SETTINGS + _NOT_DURABLE)
            settings.flush()
            os.fsync(settings.fileno())
        draft.rename(self._data)
        sync_folder(self._data.parent)

    def start(self) -> None:
        """Return once PostgreSQL accepts connections.

        A server left running by an earlier Slipstream process is adopted.
        """
        if self.has_lost_socket():
            self._prepare_socket_folder()  # at once, before another user can take its name
            self._shut_down()
        for _ in self._poll_until_timeout():
            if self._is_ready():
                return
            with try_lock(self._processes_lock) as lock:
                if lock is not None and not self._is_listening():
                    self._launch(lock)
                    return

    def is_running(self) -> bool:
        if self._child is not None and self._child.poll() is None:
            return True
        with suppress(FileNotFoundError), try_lock(self._processes_lock) as lock:
            # A server that was restarted with pg_ctl listens on our socket but does not have our lock.
            return lock is None or self._is_listening()
        return False  # The home has been deleted.

    def has_lost_socket(self) -> bool:
        """Whether the socket was deleted, as by a clean-up of /tmp.

        Open sessions continue, but only a restart recreates the socket.
        """
        if (self._socket_folder / _SOCKET_NAME).exists():
            return False
        return self._pid_file_line(_STATUS) == "ready" and self.is_running()

    def stop(self) -> None:
        self._shut_down()
        shutil.rmtree(self._socket_folder, ignore_errors=True)

    def _shut_down(self) -> None:
        """Ask for a fast shutdown, which ends sessions and writes a checkpoint, and wait for it."""
        if self._child is not None and self._child.poll() is None:
            self._child.send_signal(signal.SIGINT if self._durable else signal.SIGQUIT)  # no checkpoint
        elif (self._is_listening() or self.has_lost_socket()) and (pid := self._pid_file_line(_PID)):
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGINT)
        for _ in self._poll_until_timeout():
            if not self.is_running():
                break

    def stop_orphan(self) -> None:
        """Stop a server whose owner was killed.

        It may be in the middle of initdb or of starting, when it ignores a stop.
        """
        for _ in self._poll_until_timeout():
            with try_lock(self._processes_lock) as lock:
                if lock is not None or (
                    self._data.exists() and (self._is_listening() or self.has_lost_socket())
                ):
                    break
        if self._data.exists():
            self.stop()

    def _poll_until_timeout(self) -> Iterator[None]:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            yield
            time.sleep(_POLL_SECONDS)
        pid = self._pid_file_line(_PID)
        raise SlipstreamError(
            f"PostgreSQL's processes in {self._data} neither answer nor end. "
            f"Stop them{f' (the main one was {pid})' if pid else ''} and try again; see {self._log}."
        )

    def _run_initdb(self, draft: Path, lock: int) -> None:
        if draft.exists():
            shutil.rmtree(draft)
        self._account.make_private_folder(draft)
        env = self._fake_passwd_entry()
        with self._open_log() as log, self._account.path_to(draft) as (path, descriptors):
            start = log.tell()
            initdb = self._account.spawn(
                self._programs / "initdb",
                *("--pgdata", path, "--username", _USER, "--encoding=UTF8", "--locale=C"),
                # Safe because only the account can enter the socket's folder.
                *("--auth-local=trust", "--auth-host=reject", "--no-instructions"),
                *(() if self._durable else ("--no-sync", "--wal-segsize=1")),
                output=log,
                inherit=(lock, *descriptors),
                env=env,
            )
            if initdb.wait() != 0:
                hint = " With a user id that has no passwd entry, install libnss-wrapper." if env else ""
                raise SlipstreamError(self._failure("create its data folder", start) + hint)

    def _fake_passwd_entry(self) -> dict[str, str]:
        """initdb requires a name for its user id, and `docker run --user` provides none."""
        with suppress(KeyError):
            pwd.getpwuid(self._account.uid)
            return {}
        passwd = self._data.with_name("passwd")
        passwd.write_text(f"{_USER}:x:{self._account.uid}:{self._account.gid}::/:/bin/false\n")
        return {
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": str(passwd),
            "NSS_WRAPPER_GROUP": "/etc/group",
        }

    def _launch(self, lock: int) -> None:
        self._remove_stale_lock_files()
        self._prepare_socket_folder()
        # Kubernetes' fsGroup opens a volume's folders to the group, and PostgreSQL then refuses them.
        self._data.chmod(0o700)
        with self._open_log() as log, self._account.path_to(self._data) as (path, descriptors):
            start = log.tell()
            self._child = self._account.spawn(
                self._programs / "postgres",
                *("-D", path, "-k", self._socket_folder, "-p", str(_PORT), "-c", "listen_addresses="),
                output=log,
                inherit=(lock, *descriptors),
            )
        # No time limit: recovery after a crash takes as long as it takes.
        while not self._is_ready():
            if self._child.poll() is not None:
                with suppress(OSError):
                    self._socket_folder.rmdir()
                raise SlipstreamError(self._failure("start", start))
            time.sleep(_POLL_SECONDS)

    def _remove_stale_lock_files(self) -> None:
        """Remove lock files, which PostgreSQL would treat as live if another process now has their process
        id.
        """
        last_socket_folder = self._pid_file_line(_SOCKET_FOLDER)
        started_by_hand = last_socket_folder and not last_socket_folder.startswith(_SOCKET_PREFIX)
        if not started_by_hand:
            (self._data / "postmaster.pid").unlink(missing_ok=True)
        (self._socket_folder / f"{_SOCKET_NAME}.lock").unlink(missing_ok=True)

    @cached_property
    def _socket_folder(self) -> Path:
        """The folder is named after the data folder's inode, so it is the same at each start and differs for
        a copy of the home.
        """
        identity = self._data.stat()
        name = hashlib.sha256(f"{identity.st_dev}:{identity.st_ino}".encode()).hexdigest()[:12]
        candidates = (Path(f"{_SOCKET_PREFIX}{name}-{number}") for number in itertools.count())
        return next(folder for folder in candidates if self._claim(folder))

    def _prepare_socket_folder(self) -> None:
        if not self._claim(self._socket_folder):
            raise SlipstreamError(f"{self._socket_folder} is no longer private. Start Slipstream again.")

    def _claim(self, folder: Path) -> bool:
        """Create the folder, or check that an existing one is private and ours, since anyone may create names
        in /tmp.
        """
        with suppress(FileExistsError):
            self._account.make_private_folder(folder)
        found = folder.lstat()
        return found.st_uid == self._account.uid and found.st_mode == stat.S_IFDIR | 0o700

    def _pid_file_line(self, index: int) -> str:
        try:
            return os.fsdecode((self._data / "postmaster.pid").read_bytes().split(b"\n")[index]).strip()
        except (FileNotFoundError, IndexError):
            return ""

    @contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(str(self._socket_folder / _SOCKET_NAME))
            yield connection

    def _is_listening(self) -> bool:
        with suppress(OSError), self._connection():
            return True
        return False

    def _is_ready(self) -> bool:
        """The pid file says "ready" even during recovery from a crashed session, so this also tries to log
        in.
        """
        if self._pid_file_line(_STATUS) != "ready":
            return False
        fields = f"user\0{_USER}\0database\0{_DATABASE}\0\0".encode()
        log_in, log_out = struct.pack("!IHH", 8 + len(fields), 3, 0) + fields, struct.pack("!cI", b"X", 4)
        with suppress(OSError), self._connection() as connection, connection.makefile("rb") as replies:
            connection.sendall(log_in + log_out)
            return replies.read().startswith(b"R")
        return False

    def _open_log(self) -> IO[bytes]:
        self._log.touch(mode=0o600)
        return self._log.open("ab")

    def _failure(self, action: str, log_offset: int) -> str:
        with self._log.open("rb") as log:
            log.seek(log_offset)
            lines = log.read().decode(errors="replace").splitlines()
        causes = (line for line in lines if any(mark in line for mark in ("FATAL:", "PANIC:", "initdb: ")))
        cause = next(causes, lines[-1] if lines else "it gave no reason")
        return f"PostgreSQL could not {action}: {cause} (see {self._log})."
