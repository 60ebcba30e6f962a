"""The root parent. The supervisor starts it, with its socket as descriptor 3."""

import faulthandler
import gc
import io
import os
import resource
import sys
from contextlib import suppress

from slipstream.runner.forking import import_lock_users

_LINK_FD = 3


def main(home: str, dags: str, cwd: str, open_files: str) -> None:
    gc.disable()  # collecting would leave holes in pages, and children copy each page that they fill
    os.setsid()  # here, because `posix_spawn` cannot do it in conda's and uv's builds of Python
    os.set_inheritable(_LINK_FD, False)
    os.chdir("/")
    with suppress(OSError):  # it may have been deleted since the server started
        os.chdir(cwd)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (int(open_files), resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(
            encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False
        )
    faulthandler.enable()
    del sys.argv[1:]
    import_lock_users()

    import logging

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")

    from slipstream.runner import processes
    from slipstream.runner.parent import serve_as_root

    # Every fork inherits both, so they cost a task nothing.
    processes.take_mark()
    processes.go_first_when_memory_runs_out()
    serve_as_root(_LINK_FD, dags, f"{home}/code")


if __name__ == "__main__":
    main(*sys.argv[1:])
