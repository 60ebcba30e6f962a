"""Trino to MariaDB, through the Trino provider and through the Presto one."""

import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.providers.kit import Flow, connect
from tests.providers.systems import serving
from tests.support.server import free_port

pytestmark = [pytest.mark.large, pytest.mark.timeout(400)]

TRINO = Path(sys.prefix, "trino/opt/trino-server")


@pytest.fixture(scope="module")
def trino_port(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("trino"), free_port()
    shutil.copytree(TRINO / "plugin/tpch", folder / "plugin/tpch")
    (folder / "etc/catalog").mkdir(parents=True)
    (folder / "etc/catalog/tpch.properties").write_text("connector.name=tpch\n")
    settings = {
        "coordinator": "true",
        "node-scheduler.include-coordinator": "true",
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "discovery.uri": f"http://127.0.0.1:{port}",
        "plugin.dir": folder / "plugin",
        "protocol.v1.alternate-header-name": "Presto",
    }
    (folder / "etc/config.properties").write_text(
        "".join(f"{key}={value}\n" for key, value in settings.items())
    )
    java = ["java", "-Xmx2G", "-XX:+UseG1GC", "-Djdk.attach.allowAttachSelf=true", "-cp", f"{TRINO}/lib/*"]

    def answers():
        connection = import_module("trino.dbapi").connect("127.0.0.1", port, user="test")
        return connection.cursor().execute("SELECT count(*) FROM tpch.tiny.region").fetchall()

    with serving([*java, "-Dconfig=etc/config.properties", "io.trino.server.TrinoServer"], answers, folder):
        yield port


@pytest.mark.parametrize("kind", ["trino", "presto"])
def test_a_querys_rows_arrive_in_mariadb(live, database, trino_port, kind):
    db = database("mariadb")
    source = {"conn_type": kind, "host": "127.0.0.1", "port": trino_port, "login": "test", "schema": "tiny"}
    Flow(
        live,
        f"from airflow.providers.mysql.transfers.{kind}_to_mysql import {kind.title()}ToMySqlOperator as Transfer",
        """
        Transfer(
            task_id="move", sql="SELECT name, '{{ ds }}' FROM region WHERE regionkey < 2", mysql_conn_id=DB,
            mysql_table="regions", mysql_preoperator="CREATE TABLE regions (name TEXT, day TEXT)", **SOURCE,
        )
        """,
        DB=db.id,
        SOURCE={f"{kind}_conn_id": connect(live, source | {"extra": {"catalog": "tpch"}})},
    ).run()
    assert db("SELECT * FROM regions ORDER BY name") == [("AFRICA", "2024-03-01"), ("AMERICA", "2024-03-01")]
