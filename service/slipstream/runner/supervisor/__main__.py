"""The supervisor's entry point: `python -m slipstream.runner.supervisor HOME`.

It exits with 0 at once if the home already has a supervisor.
"""

import fcntl
import os
import resource
import socket
import sys
from contextlib import suppress

from slipstream.common.files import read_if_there, write_whole
from slipstream.protocol.wire import LOCK_NAME, NO_ROOM, RUNNER_FOLDER, SOCKET_NAME
from slipstream.runner.forkserver import memory
from slipstream.runner.supervisor.reaper import kill_previous_processes
from slipstream.runner.supervisor.results import Results
from slipstream.runner.supervisor.server_connection import Identity, ServerConnection

_HANDOVER = "handover-"  # the id follows in the name, since an empty file fits on a full disk


def main(home: str) -> None:
    os.chdir(f"{home}/{RUNNER_FOLDER}")  # a socket's path must be short
    os.chmod(".", 0o700)
    lock = os.open(LOCK_NAME, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    if not (home_id := read_if_there("id")):
        write_whole("id", home_id := os.urandom(16).hex().encode(), durable=True)
    # The tag includes the lock file's inode, since a copy of a home has the same id.
    process_tag = f"{home_id.decode()}-{os.fstat(lock).st_ino}"
    kill_previous_processes(process_tag)
    with suppress(ValueError, OSError):  # each job takes three descriptors
        resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    with suppress(FileNotFoundError):
        os.unlink(SOCKET_NAME)
    memory.release()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(SOCKET_NAME)
        listener.listen()
        identity = Identity(home, home_id.decode(), _take_over_id(), process_tag)
        ServerConnection(identity, listener, Results("results")).serve()
    with suppress(OSError):
        os.close(os.open(_HANDOVER + identity.supervisor_id, os.O_WRONLY | os.O_CREAT, 0o600))


def _take_over_id() -> str:
    """Returns the previous supervisor's id if it exited cleanly, and otherwise a new id.

    A supervisor that exited cleanly lost no job. With its id, a job that was committed but never reached
    either supervisor is sent again, and is not counted as lost.
    """
    if not (left := next((name for name in os.listdir() if name.startswith(_HANDOVER)), None)):
        return os.urandom(16).hex()
    os.unlink(left)
    folder = os.open(".", os.O_RDONLY)
    os.fsync(folder)  # or a power cut could bring the file back
    os.close(folder)
    return left.removeprefix(_HANDOVER)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        if error.errno in NO_ROOM:  # the disk is full, so a traceback could not be logged either
            sys.exit(error.errno)
        raise
