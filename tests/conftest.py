import asyncio
import itertools
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest
from hypothesis import settings

from slipstream.store.cluster.private import private_cluster
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell has its background jobs ignore these, and the processes that the tests signal would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(scope="session")
def new_database():
    """Makes empty databases in one real cluster, and returns their URLs."""
    folder = Path(tempfile.mkdtemp(prefix="slipstream-test-"))
    folder.chmod(0o711)  # as root, Postgres runs under another account
    numbers = itertools.count()

    async def create(url, name):
        connection = await asyncpg.connect(url)
        await connection.execute(f"CREATE DATABASE {name}")
        await connection.close()

    with private_cluster(folder) as url:

        def make():
            name = f"test_{next(numbers)}"
            with ThreadPoolExecutor(1) as thread:  # the caller may have a running loop
                thread.submit(asyncio.run, create(url, name)).result()
            return urlsplit(url)._replace(path=f"/{name}").geturl()

        yield make
    shutil.rmtree(folder)


@pytest.fixture
def server(tmp_path, new_database):
    """A server of one's own, not yet started."""
    with Server(tmp_path, new_database()) as made:
        yield made


@pytest.fixture(scope="module")
def shared(tmp_path_factory, new_database):
    """A running server for the tests of one module that need no special settings."""
    with Server(tmp_path_factory.mktemp("shared"), new_database()) as made:
        yield made.start()
