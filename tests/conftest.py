import asyncio
import gc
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

SLOW_FOLDERS = [Path(__file__).with_name(name) for name in ("chaos", "providers", "remote", "ui")]


def pytest_itemcollected(item):
    if any(map(item.path.is_relative_to, SLOW_FOLDERS)):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the test files import stays until the end, so the garbage collector need not walk it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


def execute(url, *statements):
    async def run():
        connection = await asyncpg.connect(url)
        for statement in statements:
            await connection.execute(statement)
        await connection.close()

    with ThreadPoolExecutor(1) as thread:  # the caller may have a running loop
        thread.submit(asyncio.run, run()).result()


@pytest.fixture(scope="session")
def new_database():
    """Makes empty databases in one real cluster, and returns their URLs."""
    folder = Path(tempfile.mkdtemp(prefix="slipstream-test-"))
    folder.chmod(0o711)  # as root, Postgres runs under another account
    numbers = itertools.count()

    with private_cluster(folder) as url:
        # No test cuts this cluster's power, and autovacuum would keep visiting the databases of finished tests.
        execute(
            url,
            "ALTER SYSTEM SET fsync = off",
            "ALTER SYSTEM SET autovacuum = off",
            "SELECT pg_reload_conf()",
        )

        def make():
            name = f"test_{next(numbers)}"
            execute(url, f"CREATE DATABASE {name}")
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
