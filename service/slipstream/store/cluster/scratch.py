"""A PostgreSQL cluster that is thrown away, and so trades durability for a quick start and stop."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from slipstream.common.errors import SlipstreamError
from slipstream.store.cluster.process import Postmaster
from slipstream.store.cluster.programs import Account, installed_versions, not_installed

_LINK = "scratch"


@contextmanager
def scratch_cluster(home: Path) -> Iterator[str]:
    """Run a temporary cluster and yield its URL. Afterwards only a symlink in the home is left."""
    account = Account.default()
    versions = installed_versions(account)
    if not versions:
        raise not_installed(or_url=False)
    with ExitStack() as stack:
        try:
            # Root's own temporary folder may be closed to the account that PostgreSQL runs as.
            parent = None if account.can_enter(Path(tempfile.gettempdir())) else "/tmp"
            folder = Path(tempfile.mkdtemp(prefix="slipstream-scratch-", dir=parent))
            stack.callback(shutil.rmtree, folder)
            (home / _LINK).symlink_to(folder)
            folder.chmod(0o711)
            postmaster = Postmaster(folder / "data", versions[max(versions)], account, durable=False)
            postmaster.initialise()
            stack.callback(postmaster.stop)
            postmaster.start()
        except OSError as error:
            raise SlipstreamError(f"Cannot set up a temporary database: {error}.") from error
        yield postmaster.url


def discard_cluster(home: Path) -> None:
    """Stop and delete a temporary cluster whose owner was killed, at whatever stage that happened."""
    if (folder := (home / _LINK).resolve()).exists():
        Postmaster(folder / "data", Path(), Account.default(), durable=False).stop_orphan()
        shutil.rmtree(folder)
