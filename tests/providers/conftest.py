import os
import sysconfig

import pytest

from tests.providers import systems
from tests.providers.kit import connect, fresh_name
from tests.support.server import Server


@pytest.fixture(scope="module")
def live(tmp_path_factory, new_database):
    """A running server whose tasks find no cloud credentials but those in their connections."""
    folder = tmp_path_factory.mktemp("live")
    with pytest.MonkeyPatch.context() as patch, Server(folder, new_database()) as server:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
        yield server.start("--parallelism=4")


@pytest.fixture(scope="session")
def postgres():
    with systems.postgres() as create:
        yield create


@pytest.fixture(scope="session")
def mariadb():
    with systems.mariadb() as create:
        yield create


@pytest.fixture
def sqlite(tmp_path):
    return lambda name: systems.Database({"conn_type": "sqlite", "host": str(tmp_path / name)})


@pytest.fixture
def database(request, live):
    """Makes an empty database of a kind. Its `id` is that of its connection."""

    def make(kind, conn_id=None):
        made = request.getfixturevalue(kind)(fresh_name())
        made.id = connect(live, made.connection, conn_id)
        return made

    return make
