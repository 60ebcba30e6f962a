"""What the released commit stored, as `tests/upgrade/make_fixture.py` has kept it."""

import asyncio
import gzip
import json
import tarfile
from pathlib import Path

import asyncpg

COMMIT = "0986fa6"
FIXTURE = Path(__file__).parents[1] / "upgrade" / f"release-{COMMIT}"
BACKUP = FIXTURE / "backup.tar.gz"
SECRET = "correct horse battery"
# The tasks of the run `r` of the DAG `waits`.
WAITING = {
    "first": "success",
    "rescheduled": "up_for_reschedule",
    "retried": "up_for_retry",
    "own_trigger": "deferred",
    "timed": "deferred",
    "ask": "deferred",
    "last": None,
}


def facts():
    """The token of the user `watcher`, and the API's answers by path."""
    return json.loads(gzip.decompress((FIXTURE / "facts.json.gz").read_bytes()))


def secret_key():
    with tarfile.open(FIXTURE / "home.tar.gz") as archive:
        return archive.extractfile("./secret-key").read().decode().strip()


def unpack(name, folder):
    """`name` is `home` or `dags`."""
    with tarfile.open(FIXTURE / f"{name}.tar.gz") as archive:
        archive.extraction_filter = lambda member, _: member  # the modes are part of what is tested
        archive.extractall(folder)


def load_database(url):
    async def load():
        connection = await asyncpg.connect(url)
        await connection.execute(gzip.decompress((FIXTURE / "database.sql.gz").read_bytes()).decode())
        await connection.close()

    asyncio.run(load())
