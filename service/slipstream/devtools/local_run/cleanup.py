"""`python -m slipstream.devtools.local_run.cleanup HOME` removes what a killed local run left behind."""

import asyncio
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from slipstream.executors.launcher import stop_tasks_in_our_container, wait_for_supervisor_exit
from slipstream.store.cluster.scratch import discard_cluster

_ASKING_SECONDS = 0.5  # no answer comes, since no server is left to commit the outcomes


def main(home: Path) -> None:
    with suppress(TimeoutError):
        stopping = stop_tasks_in_our_container(home, "the local run was killed")
        asyncio.run(asyncio.wait_for(stopping, _ASKING_SECONDS))
    discard_cluster(home)
    wait_for_supervisor_exit(home)
    shutil.rmtree(home)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
