"""Moves a private cluster into its home from the system folder, where earlier releases put it when run as
root.
"""

import os
import shutil
import subprocess
from pathlib import Path

import structlog

from slipstream.store.cluster.process import Postmaster, try_lock
from slipstream.store.cluster.programs import Account
from slipstream.store.disk import sync_folder

SYSTEM_FOLDER = Path("/var/lib/slipstream-clusters")

log = structlog.get_logger()


def move_into_home(home: Path) -> None:
    """The original is deleted last, so that a crash at any step leaves a whole cluster."""
    link = home / "postgres"
    outside = link.resolve()
    # A symlink that the user made is left alone, and a copy of a home must not take the original's data.
    if outside.parent != SYSTEM_FOLDER.resolve() or (outside / "home").resolve() != home.resolve():
        return
    with try_lock(outside / "server.lock") as lock:
        if lock is None:
            return
        if (data := outside / "data").exists():
            Postmaster(data, Path(), Account(data.stat().st_uid, data.stat().st_gid)).stop_orphan()
        draft = home / "postgres.new"
        shutil.rmtree(draft, ignore_errors=True)
        # Unlike shutil, cp keeps the files' owners.
        copied = subprocess.run(["cp", "-pPR", outside, draft], capture_output=True, text=True)
        if copied.returncode:
            shutil.rmtree(draft, ignore_errors=True)
            cause = copied.stderr.partition("\n")[0]
            log.warning("the database stays outside the home", folder=str(outside), because=cause)
            return
        (draft / "home").unlink()
        os.sync()
        link.unlink()
        finish_move(home)
        shutil.rmtree(outside)
    log.info("moved the database into the home", was_in=str(outside))


def finish_move(home: Path) -> None:
    """Finish a move.

    The symlink is removed only once the copy is complete, so a copy without a symlink is the cluster.
    """
    if (draft := home / "postgres.new").exists() and not os.path.lexists(home / "postgres"):
        draft.rename(home / "postgres")
        sync_folder(home)
