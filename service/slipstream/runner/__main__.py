"""The entry point of the root fork server. The supervisor starts it, with its socket as descriptor 3."""

import faulthandler
import gc
import io
import logging
import os
import resource
import sys
from contextlib import suppress

_LINK_FD = 3


def main(home: str, dags: str, cwd: str, open_files: str, role: str = "root") -> None:
    """In spawn mode the root fork server starts this module again for each job, with the role "job"."""
    gc.disable()  # collecting would leave holes in pages, and children copy each page that they fill
    os.set_inheritable(_LINK_FD, False)
    # In a framework build on macOS, the first argument names the base interpreter, not the environment's.
    spawn_command = [sys.executable, *sys.orig_argv[1:], "job"]
    if role == "root":
        if os.getsid(0) != os.getpid():  # `posix_spawn` cannot do this in conda's and uv's builds of Python
            os.setsid()
        os.chdir("/")
        with suppress(OSError):  # it may have been deleted since the server started
            os.chdir(cwd)
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (int(open_files), hard_limit))
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(
            encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False
        )
    faulthandler.enable()
    del sys.argv[1:]
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")

    from slipstream.runner import processes
    from slipstream.runner.forkserver import server
    from slipstream.runner.job import process_pools

    process_pools.set_up()
    workspace = server.open_workspace(_LINK_FD, dags, f"{home}/code")
    if role == "job":
        server.serve_one_job(workspace)
    # Every child inherits the tag and the OOM score, so setting them here costs a task nothing.
    processes.copy_tag_to_rlimit()
    processes.raise_oom_score()
    server.serve_as_root(workspace, spawn_command)


if __name__ == "__main__":
    main(*sys.argv[1:])
