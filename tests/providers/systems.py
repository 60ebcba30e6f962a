"""The systems that providers reach, each a real server on loopback."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import pytest

from slipstream.store.cluster.programs import Account, installed_versions
from tests.support.server import free_port, until

LOGIN = "loader"
PASSWORD = "s3cr3t/with@marks"


@dataclass
class Database:
    """One database, as a connection of Slipstream's and as the test sees it."""

    connection: dict

    def __call__(self, statement):
        with closing(self._connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else None
            connection.commit()
            return rows

    def _connect(self):
        given = self.connection
        if given["conn_type"] == "sqlite":
            return sqlite3.connect(given["host"])
        driver = import_module("psycopg2" if given["conn_type"] == "postgres" else "pymysql")
        return driver.connect(
            host=given["host"], port=given["port"], user=LOGIN, password=PASSWORD, database=given["schema"]
        )


def _database(kind, port, name):
    place = {"host": "127.0.0.1", "port": port, "schema": name}
    return Database({"conn_type": kind, "login": LOGIN, "password": PASSWORD, **place})


@contextmanager
def serving(command, is_ready, folder, **options):
    log = folder / "output.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, **options)

    def ready():
        assert process.poll() is None, log.read_text()
        with suppress(Exception):  # each driver has errors of its own for a server that is still starting
            return is_ready()

    try:
        until(ready, f"{command[0]} to start", 300)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def postgres():
    """Gives a function that makes an empty database."""
    account, port = Account.default(), free_port()
    versions = installed_versions(account)
    programs = versions[max(versions)]
    with tempfile.TemporaryDirectory(prefix="slipstream-test-") as name:
        folder = Path(name)
        os.chown(folder, account.uid, account.gid)
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        data = ["-D", folder / "data"]
        access = ["-U", LOGIN, "-A", "scram-sha-256", f"--pwfile={folder}/password"]
        making = account.spawn(programs / "initdb", *data, *access, "-E", "UTF8", "--no-sync")
        said, _ = making.communicate()
        assert making.returncode == 0, said

        def create(name):
            with closing(_database("postgres", port, "postgres")._connect()) as connection:
                connection.autocommit = True
                connection.cursor().execute(f"CREATE DATABASE {name}")
            return _database("postgres", port, name)

        command = [programs / "postgres", *data, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with serving(command, lambda: create("first"), folder, user=account.uid, env={"TZ": "UTC"}):
            yield create


@contextmanager
def mariadb():
    """Gives a function that makes an empty database."""
    server = shutil.which("mariadbd", path=os.environ["PATH"] + ":/usr/sbin:/usr/libexec")
    if not server:
        pytest.skip("MariaDB is not installed")
    pytest.importorskip("MySQLdb")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="slipstream-test-") as name:
        folder = Path(name)
        (folder / "data").mkdir()
        (folder / "start.sql").write_text(
            f"FLUSH PRIVILEGES;\nCREATE USER {LOGIN}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {LOGIN}@'127.0.0.1';\n"
        )
        common = [
            "--no-defaults",
            f"--datadir={folder}/data",
            "--skip-name-resolve",
            "--innodb-log-file-size=8M",
        ]
        common += ["--user=root"] if os.geteuid() == 0 else []
        made = subprocess.run(
            ["mariadb-install-db", *common, "--force", "--skip-test-db"], capture_output=True
        )
        assert made.returncode == 0, made

        def create(name):
            _database("mysql", port, "mysql")(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
            return _database("mysql", port, name)

        command = [server, *common, f"--socket={folder}/socket", f"--init-file={folder}/start.sql"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--innodb-flush-log-at-trx-commit=0"]
        with serving(command, lambda: create("first"), folder):
            yield create


@contextmanager
def moto(folder):
    """Gives the address of moto's imitation of AWS."""
    port = free_port()

    def listens():
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], listens, folder):
        yield f"http://127.0.0.1:{port}"


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append((self.command, self.path, self.headers, body))
        status, reply = self.server.answers.get(self.path, (404, "nothing here"))
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = answer


@contextmanager
def web_server():
    """It replies from its `answers`, by path, and keeps its `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answers, server.requests = {}, []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
