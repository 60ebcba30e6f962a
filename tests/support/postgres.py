"""A PostgreSQL server as a hosting service runs it, with TLS and passwords, and PgBouncer. On loopback."""

import asyncio
import contextlib
import itertools
import os
import shutil
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import asyncpg
import trustme

from slipstream.store.cluster.programs import Account, installed_versions
from tests.support.server import free_port, until

PASSWORD = "s3cret"
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
_ACCESS = """
local all postgres trust
hostssl all certified 127.0.0.1/32 cert
host all all 127.0.0.1/32 scram-sha-256
"""


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Hosted:
    """Its certificate is for `localhost`, from the authority in the file `roots`."""

    def __init__(self, folder):
        self.folder, self.port, self.authority = folder, free_port(), trustme.CA()
        self.roots = folder / "roots.pem"
        self.authority.cert_pem.write_to_path(self.roots)
        self._numbers = itertools.count()

    def sql(self, script, database="postgres"):
        """As the superuser. Returns the rows of a SELECT."""

        async def run():
            connection = await asyncpg.connect(
                host=str(self.folder), port=self.port, user="postgres", database=database
            )
            try:
                return await (connection.fetch if script.startswith("SELECT") else connection.execute)(script)
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:  # the caller may have a running loop
            return thread.submit(asyncio.run, run()).result()

    def new_database(self, name=None):
        """Returns its name, which is also that of its owner, an ordinary role."""
        name = name or f"app_{next(self._numbers)}"
        self.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        self.sql(f"CREATE DATABASE {name} OWNER {name}")
        return name

    def url(self, name, query="", *, host="localhost", port=None, password=PASSWORD):
        return f"postgresql://{name}:{quote(password, safe='')}@{host}:{port or self.port}/{name}?{query}"

    @contextlib.contextmanager
    def pgbouncer(self, name, mode, *settings):
        """Yields a URL for the database through it."""
        port = free_port()
        (users := self.folder / f"{port}.users").write_text(f'"{name}" "{PASSWORD}"\n')
        lines = [
            *("[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]", f"pool_mode = {mode}"),
            *("listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir ="),
            *("auth_type = scram-sha-256", f"auth_file = {users}", *settings, ""),
        ]
        (configuration := self.folder / f"{port}.ini").write_text("\n".join(lines))
        assert PGBOUNCER, "install pgbouncer"
        with self._running(PGBOUNCER, configuration):
            until(lambda: _listens(port), "PgBouncer")
            yield self.url(name, host="127.0.0.1", port=port)

    @contextlib.contextmanager
    def _running(self, *command):
        with (
            (self.folder / "log").open("ab") as log,
            Account.default().spawn(*command, output=log) as process,
        ):
            try:
                yield
            finally:
                process.send_signal(signal.SIGQUIT)  # both programs then stop at once


@contextlib.contextmanager
def hosted_postgres():
    account = Account.default()
    programs = max(installed_versions(account).items())[1]
    with tempfile.TemporaryDirectory(prefix="hosted-", dir="/tmp") as temporary:
        hosted = Hosted(folder := Path(temporary))
        own, data = folder / "server.pem", folder / "data"
        hosted.authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(own)
        own.chmod(0o600)
        for path in (folder, own):
            os.chown(path, account.uid, account.gid)
        with account.spawn(programs / "initdb", "-D", data, "-U", "postgres", "-E", "UTF8", "-N") as initdb:
            printed, _ = initdb.communicate()
        assert initdb.returncode == 0, printed
        (data / "pg_hba.conf").write_text(_ACCESS)
        settings = {"listen_addresses": "127.0.0.1", "port": hosted.port, "unix_socket_directories": folder}
        settings |= {"ssl": "on", "ssl_cert_file": own, "ssl_key_file": own, "ssl_ca_file": hosted.roots}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with hosted._running(programs / "postgres", "-D", data, "--fsync=off", *flags):
            status = data / "postmaster.pid"
            until(lambda: status.exists() and "ready" in status.read_text(), "PostgreSQL")
            yield hosted
