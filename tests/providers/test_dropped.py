"""Names that providers have dropped, on the providers' present classes."""

import json

import pytest

from slipstream.compat import dialect_inference, removed
from tests.providers import systems
from tests.providers.kit import Flow, connect

CLASSES = {"postgres": "PostgresOperator", "mysql": "MySqlOperator", "sqlite": "SqliteOperator"}


def providers_with_dropped_names(live):
    """Import every name of the table. Only a provider that is not installed may stand in the way."""
    flow = Flow(
        live,
        "from importlib import import_module",
        """
        @task
        def homes():
            found = set()
            for module, name in NAMES:
                try:
                    found.add(getattr(import_module(module), name).__module__)
                except ModuleNotFoundError as error:
                    if "slipstream providers add" not in str(error):
                        raise
            return [home.split(".")[2] for home in found if home.startswith("airflow.")]

        homes()
        """,
        NAMES=[
            (module, name) for module, names in (removed.MODULES | removed.NAMES).items() for name in names
        ],
    ).run()
    return set(flow.value("homes"))


@pytest.fixture
def web():
    with systems.web_server() as server:
        yield server


def test_every_name_of_an_installed_provider_can_be_imported(live):
    assert providers_with_dropped_names(live) >= {"amazon", "common", "http", "postgres", "slack", "sqlite"}


@pytest.mark.parametrize(
    ("provider", "kind"), [("postgres", "postgres"), ("mysql", "mariadb"), ("sqlite", "sqlite")]
)
def test_a_databases_own_operator_takes_its_connection_from_default_args(live, database, provider, kind):
    db = database(kind)
    flow = Flow(
        live,
        f"""
        from airflow.operators.check_operator import ValueCheckOperator
        from airflow.providers.{provider}.operators.{provider} import {CLASSES[provider]} as Operator
        """,
        """
        chain(
            Operator(task_id="create", sql="CREATE TABLE days (day TEXT)", default_args=DEFAULTS),
            Operator(task_id="insert", sql="INSERT INTO days VALUES ('{{ ds }}')", **DEFAULTS),
            ValueCheckOperator(task_id="check", conn_id=DB, sql="SELECT count(*) FROM days", pass_value=1),
        )
        """,
        DEFAULTS={f"{provider}_conn_id": db.id},
        DB=db.id,
    )
    flow.run()
    assert db("SELECT day FROM days") == [("2024-03-01",)]


def test_postgres_by_its_oldest_paths_has_a_default_connection_and_runtime_parameters(live, database):
    database("postgres", "postgres_default")
    flow = Flow(
        live,
        """
        from airflow.hooks.postgres_hook import PostgresHook
        from airflow.operators.postgres_operator import PostgresOperator
        """,
        """
        @task
        def by_hook():
            return PostgresHook().get_first("SELECT 7")[0]

        PostgresOperator(task_id="show", sql="SHOW search_path", runtime_parameters={"search_path": "a, b"})
        PostgresOperator(task_id="elsewhere", sql="SELECT current_database()", database="postgres")
        PostgresOperator.partial(task_id="mapped").expand(sql=["SELECT 1"])
        by_hook()
        """,
    ).run()
    assert [flow.value(task) for task in ("show", "elsewhere", "by_hook")] == [[["a, b"]], [["postgres"]], 7]


@pytest.mark.parametrize(("dialect", "driver"), [("airflow2", "psycopg2"), ("airflow3", "psycopg")])
def test_postgres_is_reached_by_the_driver_of_the_dags_airflow_version(live, database, dialect, driver):
    flow = Flow(
        live,
        "from airflow.providers.postgres.hooks.postgres import PostgresHook",
        """
        @task
        def drivers():
            hook = PostgresHook(DB)
            hook.run("CREATE TABLE days (day INT)")
            hook.insert_rows("days", [(1,), (2,)])
            with hook.get_sqlalchemy_engine().connect() as engine:
                connections = [hook.get_conn(), engine.connection.dbapi_connection]
                return [type(connection).__module__.split(".")[0] for connection in connections]

        @task
        def psycopg2_only():
            return PostgresHook(DB).get_records("SELECT day FROM days WHERE day IN %s", [(2, 3)])

        drivers() >> psycopg2_only()
        """,
        dialect=dialect,
        DB=database("postgres").id,
    ).run(failing=() if driver == "psycopg2" else ["psycopg2_only"])
    assert flow.value("drivers") == [driver, driver]
    if driver == "psycopg2":
        assert flow.value("psycopg2_only") == [[2]]


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_a_hook_still_has_its_pandas_methods(live, database, kind):
    flow = Flow(
        live,
        "from airflow.hooks.base import BaseHook",
        """
        @task
        def frames():
            hook, sql = BaseHook.get_hook(DB), "SELECT 1 AS n UNION ALL SELECT 2"
            chunks = hook.get_pandas_df_by_chunks(sql, chunksize=1)
            return [frame.n.tolist() for frame in (hook.get_pandas_df(sql=sql), *chunks)]

        frames()
        """,
        DB=database(kind).id,
    ).run()
    assert flow.value("frames") == [[1, 2], [1], [2]]


def test_a_dropped_name_is_added_to_a_module_that_still_exists(live, web):
    web.answers["/2024-03-01"] = 200, {"rows": 3}
    flow = Flow(
        live,
        "from airflow.providers.http.operators.http import SimpleHttpOperator",
        "SimpleHttpOperator(task_id='get', method='GET', http_conn_id=WEB, endpoint='{{ ds }}')",
        WEB=connect(live, {"conn_type": "http", "host": "127.0.0.1", "port": web.server_port}),
    ).run()
    assert json.loads(flow.value("get")) == {"rows": 3}


def test_slack_takes_an_http_connection_and_refuses_a_token_that_it_would_not_use(live, web):
    web.answers["/services/T0/B0/stored"] = 200, "ok"
    host = f"http://127.0.0.1:{web.server_port}/services"
    flow = Flow(
        live,
        "from airflow.contrib.operators.slack_webhook_operator import SlackWebhookOperator",
        """
        for name in ("stored", "other"):
            SlackWebhookOperator(task_id=name, http_conn_id=SLACK, webhook_token=f"T0/B0/{name}", message=name)
        """,
        SLACK=connect(live, {"conn_type": "http", "host": host, "password": "T0/B0/stored"}),
    ).run(failing=["other"])
    assert [json.loads(body)["text"] for *_, body in web.requests] == ["stored"]
    assert "store webhook_token as the password" in flow.log("other")


def test_an_old_path_shows_airflow_2_unless_airflow_3_has_it_too():
    assert (
        dialect_inference.shown([b"from airflow.hooks.postgres_hook import PostgresHook"]).dialect
        == "airflow2"
    )
    assert (
        dialect_inference.shown([b"from airflow.operators.generic_transfer import GenericTransfer"]) is None
    )
