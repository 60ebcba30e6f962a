"""The tasks' code, which is copied into the DAG folder.

Each task records what it does in a journal, against which the invariants are checked.
"""

import contextlib
import fcntl
import json
import os
import random
import select
import subprocess
import time
from pathlib import Path

from slipstream import get_current_context

SCRATCH = Path(os.environ["SCRATCH"])
POOL_SLOTS = 2


def record(what, **more):
    ti = get_current_context()["ti"]
    entry = {"what": what, "at": time.monotonic(), "pid": os.getpid(), "dag": ti.dag_id, "run": ti.run_id}
    entry |= {"task": ti.task_id, "index": ti.map_index, "try": ti.try_number, **more}
    with open(SCRATCH / "journal", "a") as journal:
        journal.write(json.dumps(entry) + "\n")


def _lock(name):
    """Takes a file lock, which the kernel keeps for as long as any process that has the file open lives."""
    file = open(SCRATCH / "locks" / name, "w")  # noqa: SIM115
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return file


def work(seconds=0.0, fails=0.0, leaves_child=False, pooled=False, pushes=False):
    ti = get_current_context()["ti"]
    record("began")
    held = [_lock(f"{ti.dag_id} {ti.run_id} {ti.task_id} {ti.map_index}")]
    child = None
    if not held[0]:
        record("overlapped")
    elif leaves_child:  # it holds the lock too, in a session of its own
        child = subprocess.Popen(["sleep", "3600"], pass_fds=[held[0].fileno()], start_new_session=True)
    if pooled:
        # Several times round, since a slot may come free behind the search while another is taken ahead.
        held.append(
            next(filter(None, (_lock(f"slot {n % POOL_SLOTS}") for n in range(5 * POOL_SLOTS))), None)
        )
        if not held[1]:
            record("found the pool full")
    select.select([], [], [], random.random() * seconds)
    if pushes:
        ti.xcom_push("pushed", ti.try_number)
        if ti.xcom_pull(ti.task_id, key="pushed", map_indexes=ti.map_index) != ti.try_number:
            record("lost its push")
    if random.random() < fails:
        record("failed")
        raise RuntimeError("as planned")
    if child:  # A success would let it live on with the lock, so one that ends soon and has none replaces it.
        child.kill()
        child.wait()
        subprocess.Popen(["sleep", "1"], start_new_session=True)
    record("done")
    return ti.try_number
