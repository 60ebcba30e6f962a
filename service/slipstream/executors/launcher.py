"""Connects to the supervisor of a home folder, and starts one if none is running."""

import asyncio
import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slipstream.common.errors import SlipstreamError
from slipstream.protocol.wire import LOCK_NAME, NO_ROOM, RUNNER_FOLDER, SOCKET_NAME, StopTasks, frame

_LONGEST_SOCKET_PATH = 103  # on macOS; Linux allows 107
_POLL_SECONDS = 0.005
_ERRORS_NAME = "supervisor.log"
_CREDENTIALS = struct.Struct("3i")  # pid, user and group


class SupervisorError(SlipstreamError):
    def __init__(self, home: Path, cause: object) -> None:
        super().__init__(f"cannot start the task supervisor in {home}: {cause}")


class ErrorLog:
    """Reads what the home's supervisors write to standard error after this object is created."""

    def __init__(self, home: Path) -> None:
        self._path = home / RUNNER_FOLDER / _ERRORS_NAME
        self._start = 0
        with suppress(OSError):
            self._start = self._path.stat().st_size

    def last_line(self) -> str:
        """After a crash this is the exception. It is empty if the supervisor was killed."""
        with suppress(OSError), self._path.open("rb") as log:
            log.seek(self._start)
            return log.read().decode(errors="replace").rstrip().rpartition("\n")[2]
        return ""


async def reach_supervisor(home: Path, environment: Mapping[str, str]) -> socket.socket:
    folder = home / RUNNER_FOLDER
    started: subprocess.Popen[bytes] | None = None
    errors = ErrorLog(home)
    try:
        while (connection := _connect(folder)) is None:
            # A supervisor that finds the home locked exits with 0. The one that has the lock is about to
            # start listening, or to exit.
            if started is None or started.returncode == 0:
                started = _start(home, environment)
            elif started.returncode in NO_ROOM:
                raise SupervisorError(home, os.strerror(started.returncode))
            elif started.returncode is not None:
                raise SupervisorError(home, errors.last_line() or f"it ended with {started.returncode}")
            await asyncio.sleep(_POLL_SECONDS)
    except OSError as error:
        raise SupervisorError(home, error) from error
    return connection


async def stop_tasks_in_our_container(home: Path, reason: str) -> None:
    """Stop the tasks of a supervisor that runs in this container, and return once their outcomes are
    committed.
    """
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        if connection := _connect(home / RUNNER_FOLDER):
            with connection:
                if _pid_of(connection):
                    await loop.sock_sendall(connection, frame(StopTasks(reason=reason)))
                    await loop.sock_recv(connection, 1)


def outdated_supervisor(home: Path, connection: socket.socket) -> int:
    """Return the supervisor's pid if it began to listen before this code was installed, and otherwise 0."""
    with suppress(OSError):
        began = (home / RUNNER_FOLDER / SOCKET_NAME).stat().st_mtime
        if sys.platform == "linux" and began < Path(__file__).stat().st_ctime:
            return _pid_of(connection)
    return 0


def _pid_of(connection: socket.socket) -> int:
    """Return the supervisor's pid, or 0 if it runs in another container and so has no pid in ours."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(peer)[0])


def _connect(folder: Path) -> socket.socket | None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    path = os.fsencode(folder / SOCKET_NAME)
    try:
        too_long = len(path) > _LONGEST_SOCKET_PATH and sys.platform == "linux"
        connection.connect(f"/proc/self/fd/{handle}/{SOCKET_NAME}" if too_long else path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionError | BlockingIOError):
            return None
        raise
    finally:
        os.close(handle)
    return connection


def _start(home: Path, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    with (home / RUNNER_FOLDER / _ERRORS_NAME).open("ab") as errors:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "slipstream.runner.supervisor", home],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=errors,
            stderr=errors,
            start_new_session=True,
        )
    # Not asyncio's subprocess, which would kill the supervisor when the loop closes.
    threading.Thread(target=process.wait, name="supervisor reaper", daemon=True).start()
    return process


def wait_for_supervisor_exit(home: Path) -> None:
    """Wait until the supervisor exits, which it does once no server is connected and its jobs have ended."""
    with suppress(FileNotFoundError), open(home / RUNNER_FOLDER / LOCK_NAME) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def has_supervisor(home: Path) -> bool:
    try:
        with (home / RUNNER_FOLDER / LOCK_NAME).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, BlockingIOError) as error:
        return isinstance(error, BlockingIOError)
    return False
