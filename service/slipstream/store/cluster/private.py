"""The private PostgreSQL cluster that a server uses when it is given no database URL.

It lives in the home's `postgres` folder, so that whatever keeps the home keeps the database too.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog

from slipstream.common.errors import SlipstreamError
from slipstream.store.cluster.move import finish_move, move_into_home
from slipstream.store.cluster.process import Postmaster, try_lock
from slipstream.store.cluster.programs import Account, installed_versions, not_installed
from slipstream.store.disk import sync_folder

WATCH_SECONDS = 1.0

log = structlog.get_logger()


class InUseError(SlipstreamError):
    """Another process is in charge of the cluster."""


def data_folder(home: Path) -> Path:
    """Where the home's cluster keeps its data, once it has been started."""
    return (home / "postgres").resolve() / "data"


@contextmanager
def private_cluster(home: Path, *, may_move: bool = True) -> Iterator[str]:
    """Run the home's cluster, creating it if need be, and yield its URL. If it dies it is started again."""
    with ExitStack() as stack:
        try:
            if may_move:
                move_into_home(home.absolute())
            postmaster = _lock_and_start(home.absolute(), stack)
        except OSError as error:
            raise SlipstreamError(f"Cannot set up the database of {home}: {error}.") from error
        stack.enter_context(_kept_running(postmaster))
        yield postmaster.url


@contextmanager
def existing_cluster(home: Path) -> Iterator[str]:
    """Yield the URL of the cluster that the home's server runs. With no server, run it during the block."""
    with ExitStack() as stack:
        try:
            data = data_folder(home)
            if not data.exists():
                raise SlipstreamError(
                    f"There is no database in {home}. Give the server's --home, or its --database-url."
                )
            url = stack.enter_context(private_cluster(home, may_move=False))
        except InUseError:
            url = Postmaster(data, Path(), _account_for(data)).url
        except OSError as error:
            raise SlipstreamError(f"Cannot reach the database of {home}: {error}.") from error
        yield url


def _lock_and_start(home: Path, stack: ExitStack) -> Postmaster:
    finish_move(home)
    account = _account_for(data_folder(home))
    versions = installed_versions(account)
    if not versions:
        raise not_installed()
    _make_cluster_folder(home)
    data = data_folder(home)
    if stack.enter_context(try_lock(data.with_name("server.lock"))) is None:
        raise InUseError(
            f"Another Slipstream server, or a `slipstream db` command, is using {home}. "
            "Stop it, or give this one a home of its own."
        )
    if data.exists():
        postmaster = Postmaster(data, _programs_for(data, versions), account)
    else:
        postmaster = Postmaster(data, versions[max(versions)], account)
        postmaster.initialise()
    try:
        postmaster.start()
    except KeyboardInterrupt:
        postmaster.stop()
        raise
    stack.callback(postmaster.stop)
    return postmaster


def _account_for(data: Path) -> Account:
    account = Account.default()
    if not data.exists():
        return account
    owner = data.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:
        return Account(owner.st_uid, owner.st_gid)
    if owner.st_uid != account.uid:
        raise SlipstreamError(
            f"The database in {data} belongs to user id {owner.st_uid}, but PostgreSQL would run as "
            f"{account.uid}. Run this as root, or give it that owner with `chown -R {account.uid}`."
        )
    return account


def _make_cluster_folder(home: Path) -> None:
    entry = home / "postgres"
    if entry.exists():
        return
    if entry.is_symlink():
        raise SlipstreamError(
            f"The database of {home} was in {entry.readlink()}, which is gone. "
            f"Put it back, or remove {entry} to begin with an empty one."
        )
    home.mkdir(parents=True, exist_ok=True)
    entry.mkdir(exist_ok=True)
    entry.chmod(0o755)
    sync_folder(home)


def _programs_for(data: Path, versions: dict[int, Path]) -> Path:
    major = (data / "PG_VERSION").read_text().strip()
    for installed, programs in versions.items():
        if str(installed) == major:
            return programs
    raise SlipstreamError(
        f"The database in {data} was made by PostgreSQL {major}, but {max(versions)} is installed. It is "
        f"untouched. Install {major} beside it and start again. To change version, run `slipstream db "
        f"backup FILE` while {major} is installed, move that folder aside, and run `slipstream db restore "
        "FILE`, which takes the newest version that is installed then."
    )


@contextmanager
def _kept_running(postmaster: Postmaster) -> Iterator[None]:
    stopping = threading.Event()

    def watch() -> None:
        has_logged_error = False
        while not stopping.wait(WATCH_SECONDS):
            try:
                if postmaster.has_lost_socket():
                    postmaster.start()
                    log.warning("PostgreSQL's socket had been deleted, so it was started again")
                elif not postmaster.is_running():
                    postmaster.start()
                    log.warning("PostgreSQL had stopped, and was started again")
                has_logged_error = False
            except (SlipstreamError, OSError) as error:
                if not has_logged_error:
                    log.error("PostgreSQL has stopped, and will not start; still trying", reason=str(error))
                has_logged_error = True

    watcher = threading.Thread(target=watch, name="postgres-watcher", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopping.set()
        watcher.join()
