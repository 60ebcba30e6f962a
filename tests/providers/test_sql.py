"""The SQL providers, on PostgreSQL, MariaDB and SQLite."""

from urllib.parse import quote

import pytest

from tests.providers.kit import Flow, connect
from tests.providers.systems import LOGIN, PASSWORD
from tests.support.server import free_port, until

SQL = """
from airflow.providers.common.sql.operators import sql
from airflow.providers.common.sql.operators.generic_transfer import GenericTransfer
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.sdk import BaseHook
"""
ORDERS = "CREATE TABLE orders (id INT PRIMARY KEY, item VARCHAR(20))"

each_kind = pytest.mark.parametrize("kind", ["postgres", "mariadb", "sqlite"])


@each_kind
def test_statements_are_rendered_run_and_checked(live, database, kind):
    db = database(kind)
    live.write("read.sql", "SELECT id, item FROM {{ params.table }} ORDER BY id")
    flow = Flow(
        live,
        SQL,
        """
        create = sql.SQLExecuteQueryOperator(task_id="create", conn_id=DB, sql=[ORDERS, "INSERT INTO orders VALUES (1, '{{ ds }}')"])
        insert = sql.SQLExecuteQueryOperator(task_id="insert", conn_id=DB, sql=f"INSERT INTO orders VALUES (2, {MARK})", parameters=["it's 茶"])
        read = sql.SQLExecuteQueryOperator(task_id="read", conn_id=DB, sql="read.sql", params={"table": "orders"})

        @task
        def items(rows):
            return [row[1] for row in rows]

        create >> insert >> read >> [
            items(read.output),
            sql.SQLCheckOperator(task_id="some", conn_id=DB, sql="SELECT count(*) FROM orders"),
            sql.SQLValueCheckOperator(task_id="three", conn_id=DB, sql="SELECT count(*) FROM orders", pass_value=3),
            sql.SQLColumnCheckOperator(task_id="unique", conn_id=DB, table="orders", column_mapping={"id": {"unique_check": {"equal_to": 0}}}),
            sql.SQLTableCheckOperator(task_id="empty", conn_id=DB, table="orders", checks={"no_rows": {"check_statement": "COUNT(*) = 0"}}),
        ]
        """,
        DB=db.id,
        ORDERS=ORDERS,
        MARK="?" if kind == "sqlite" else "%s",
    ).run(failing=["three", "empty"])
    assert db("SELECT * FROM orders ORDER BY id") == [(1, "2024-03-01"), (2, "it's 茶")]
    assert flow.value("items") == ["2024-03-01", "it's 茶"]
    assert "Test failed" in flow.log("three") and "no_rows" in flow.log("empty")


@each_kind
def test_a_sensor_waits_for_a_row(live, database, kind):
    db = database(kind)
    db(ORDERS)
    body = 'SqlSensor(task_id="wait", conn_id=DB, sql="SELECT count(*) FROM orders", poke_interval=0.05)'
    flow = Flow(live, SQL, body, DB=db.id).start()
    until(lambda: flow.states()["wait"] == "running" and flow.log("wait").count("Poking") > 1)
    db("INSERT INTO orders VALUES (1, 'tea')")
    flow.finish()


@each_kind
def test_a_failed_statement_undoes_its_transaction_unless_each_commits(live, database, kind):
    db = database(kind)
    db(ORDERS)
    Flow(
        live,
        SQL,
        """
        def twice(task_id, key, **options):
            insert = f"INSERT INTO orders VALUES ({key}, '{task_id}')"
            return sql.SQLExecuteQueryOperator(task_id=task_id, conn_id=DB, sql=[insert, insert], **options)

        twice("together", 1) >> twice("apart", 2, autocommit=True, trigger_rule="all_done")
        """,
        DB=db.id,
    ).run(failing=["together", "apart"])
    # SQLite's hook has no autocommit.
    assert db("SELECT item FROM orders") == ([] if kind == "sqlite" else [("apart",)])


@each_kind
def test_a_hook_gives_a_connection_an_engine_and_data_frames(live, database, kind):
    db = database(kind)
    flow = Flow(
        live,
        SQL,
        """
        @task
        def use():
            hook = BaseHook.get_connection(DB).get_hook()
            hook.run(ORDERS)
            hook.insert_rows("orders", [(1, "tea")])
            connection = hook.get_conn()
            connection.cursor().execute("INSERT INTO orders VALUES (2, 'undone')")
            connection.rollback()
            connection.cursor().execute("INSERT INTO orders VALUES (3, 'rice')")
            connection.commit()
            frame = hook.get_df("SELECT * FROM orders ORDER BY id")
            frame.assign(id=frame.id * 10).to_sql("copied", hook.get_sqlalchemy_engine(), index=False)
            return [type(hook).__name__, hook.get_first("SELECT count(*) FROM orders")[0]]

        use()
        """,
        DB=db.id,
        ORDERS=ORDERS,
    ).run()
    hooks = {"postgres": "PostgresHook", "mariadb": "MySqlHook", "sqlite": "SqliteHook"}
    assert flow.value("use") == [hooks[kind], 2]
    assert db("SELECT * FROM copied ORDER BY id") == [(10, "tea"), (30, "rice")]


def test_postgres_copies_files_in_and_out(live, database, tmp_path):
    db = database("postgres")
    db(ORDERS)
    (tmp_path / "in.csv").write_text('1,tea\n2,"rice, brown"\n')
    Flow(
        live,
        "from airflow.providers.postgres.hooks.postgres import PostgresHook",
        """
        @task
        def copy():
            hook = PostgresHook(postgres_conn_id=DB)
            hook.copy_expert("COPY orders FROM STDIN WITH CSV", FOLDER + "/in.csv")
            hook.copy_expert("COPY (SELECT item FROM orders WHERE id = 2) TO STDOUT", FOLDER + "/out.txt")

        copy()
        """,
        DB=db.id,
        FOLDER=str(tmp_path),
    ).run()
    assert db("SELECT * FROM orders ORDER BY id") == [(1, "tea"), (2, "rice, brown")]
    assert (tmp_path / "out.txt").read_text() == "rice, brown\n"


def test_rows_are_transferred_between_postgres_and_mariadb_whole_and_in_pages(live, database):
    first, second = database("postgres"), database("mariadb")
    first(f"{ORDERS}; INSERT INTO orders VALUES (1, '茶'), (2, NULL), (3, 'rice')")
    Flow(
        live,
        SQL,
        """
        read = "SELECT * FROM orders ORDER BY id"
        there = GenericTransfer(task_id="there", sql=read, source_conn_id=FIRST, destination_conn_id=SECOND, destination_table="orders", preoperator=ORDERS)
        there >> GenericTransfer(task_id="back", sql=read, source_conn_id=SECOND, destination_conn_id=FIRST, destination_table="returned", preoperator="CREATE TABLE returned (LIKE orders)", page_size=2)
        """,
        FIRST=first.id,
        SECOND=second.id,
        ORDERS=ORDERS,
    ).run()
    rows = [(1, "茶"), (2, None), (3, "rice")]
    assert second("SELECT * FROM orders ORDER BY id") == first("SELECT * FROM returned ORDER BY id") == rows


@pytest.mark.parametrize(
    ("kind", "refused", "unreachable"),
    [
        ("postgres", "password authentication failed", "Connection refused"),
        ("mariadb", "Access denied", "Can't connect"),
    ],
)
def test_a_wrong_password_or_a_dead_host_shows_the_cause_and_no_secret(
    live, database, kind, refused, unreachable
):
    right, wrong = database(kind).connection, "n0t/the@password"
    flow = Flow(
        live,
        SQL,
        """
        sql.SQLExecuteQueryOperator(task_id="wrong", conn_id=WRONG, sql="SELECT 1")

        @task
        def dead():
            hook = BaseHook.get_connection(DEAD).get_hook()
            print("Careless:", hook.get_uri(), hook.connection.password)
            hook.run("SELECT 1")

        dead()
        """,
        WRONG=connect(live, right | {"password": wrong}),
        DEAD=connect(live, right | {"port": free_port()}),
    ).run(failing=["wrong", "dead"])
    assert refused in flow.log("wrong") and unreachable in flow.log("dead")
    assert "Careless:" in flow.log("dead")
    shown = flow.shown("wrong") + flow.shown("dead")
    for secret in (wrong, PASSWORD):
        assert secret not in shown and quote(secret, safe="") not in shown


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_connection_is_tested_before_it_is_stored(live, database, kind):
    fields = database(kind).connection | {"connection_id": "draft"}
    assert live.call("POST", "/connections/test", fields)["status"] is True
    refused = live.call("POST", "/connections/test", fields | {"password": "not-the-password"})
    assert refused["status"] is False and LOGIN in refused["message"]


def test_mysql_is_also_reached_by_the_driver_that_needs_no_compiler(live, database):
    db = database("mariadb")
    conn_id = connect(live, db.connection | {"extra": {"client": "mysql-connector-python"}})
    body = 'sql.SQLExecuteQueryOperator(task_id="t", conn_id=DB, sql="CREATE TABLE made AS SELECT 1 AS n")'
    Flow(live, SQL, body, DB=conn_id).run()
    assert db("SELECT n FROM made") == [(1,)]
