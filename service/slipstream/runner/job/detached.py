"""What the process of a successful task becomes if it has left processes running: their parent.

It is still their subreaper, so none of their descendants can be mistaken for another job's. It is run by its
path and imports nothing of Slipstream's, to stay small.
"""

import os
import signal
import socket
import sys
from _thread import start_new_thread
from contextlib import suppress


def main(link_fd: int, announcement: bytes) -> None:
    # It shares a process group with some of them, and must outlive whatever they send to that group.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)
    os.chdir("/")
    os.closerange(0, link_fd)
    os.closerange(link_fd + 1, os.sysconf("SC_OPEN_MAX"))
    with suppress(ConnectionError), socket.socket(fileno=link_fd) as link:
        link.sendall(announcement)
        for output in socket.recv_fds(link, 1, 1)[1]:
            start_new_thread(_discard, (output,))
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _discard(output: int) -> None:
    """Read the task's output, since a write to a pipe that nobody reads would end the writer."""
    os.set_blocking(output, True)
    while os.read(output, 1 << 16):
        pass


if __name__ == "__main__":
    main(int(sys.argv[1]), bytes.fromhex(sys.argv[2]))
