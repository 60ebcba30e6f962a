"""The Amazon provider, on moto's server. No real S3 or Redshift takes part."""

from importlib import import_module

import pytest

from tests.providers import systems
from tests.providers.kit import Flow, connect, fresh_name
from tests.support.server import until

KEY, SECRET = "test-key-id", "test/secret+access-key"
S3_HOOK = "from airflow.providers.amazon.aws.hooks.s3 import S3Hook\n"


@pytest.fixture(scope="module")
def s3(live, tmp_path_factory):
    """A client. The connection `aws` leads to the same place."""
    with systems.moto(tmp_path_factory.mktemp("moto")) as address:
        place = {"endpoint_url": address, "region_name": "us-east-1"}
        connect(live, {"conn_type": "aws", "login": KEY, "password": SECRET, "extra": place}, "aws")
        yield import_module("boto3").client(
            "s3", aws_access_key_id=KEY, aws_secret_access_key=SECRET, **place
        )


@pytest.fixture
def bucket(s3):
    s3.create_bucket(Bucket=(name := f"bucket-{fresh_name()}"))
    return name


def test_a_hook_and_a_query_write_objects(live, s3, bucket, database):
    db = database("postgres")
    db("CREATE TABLE orders AS SELECT 1 AS id, 'tea' AS item")
    flow = Flow(
        live,
        S3_HOOK + "from airflow.providers.amazon.aws.transfers.sql_to_s3 import SqlToS3Operator",
        """
        @task
        def use():
            hook = S3Hook("aws")
            hook.load_string("茶", "note.txt", BUCKET)
            return [hook.list_keys(BUCKET), hook.read_key("2024-03-01.csv", BUCKET)]

        SqlToS3Operator(
            task_id="export", query="SELECT * FROM orders", sql_conn_id=DB, aws_conn_id="aws",
            s3_bucket=BUCKET, s3_key="{{ ds }}.csv", pd_kwargs={"index": False},
        ) >> use()
        """,
        DB=db.id,
        BUCKET=bucket,
    ).run()
    assert flow.value("use") == [["2024-03-01.csv", "note.txt"], "id,item\n1,tea\n"]
    assert s3.get_object(Bucket=bucket, Key="note.txt")["Body"].read().decode() == "茶"


def test_sensors_wait_for_a_key_in_a_slot_and_deferred(live, s3, bucket):
    flow = Flow(
        live,
        "from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor",
        """
        for name in ("poking", "deferred"):
            S3KeySensor(task_id=name, bucket_name=BUCKET, bucket_key="{{ ds }}/ready", aws_conn_id="aws", poke_interval=0.1, deferrable=name == "deferred")
        """,
        BUCKET=bucket,
    ).start()
    until(lambda: flow.states() == {"poking": "running", "deferred": "deferred"})
    s3.put_object(Bucket=bucket, Key="2024-03-01/ready")
    flow.finish()


def test_redshift_is_sent_the_statements_of_each_method_and_the_log_hides_the_key(live, s3, bucket):
    flow = Flow(
        live,
        """
        from unittest import mock
        from airflow.providers.amazon.aws.transfers.s3_to_redshift import S3ToRedshiftOperator
        from airflow.providers.amazon.aws.operators.s3 import S3CreateObjectOperator

        class Recorded(S3ToRedshiftOperator):
            def execute(self, context):
                with mock.patch("redshift_connector.connect") as connect:
                    cursor = connect.return_value.cursor.return_value
                    cursor.rowcount = 0
                    super().execute(context)
                for call in cursor.execute.call_args_list:
                    note(f"{self.task_id}: " + " ".join(call.args[0].split()))
        """,
        """
        S3CreateObjectOperator(task_id="put", s3_bucket=BUCKET, s3_key="{{ ds }}.csv", data="1,tea", aws_conn_id="aws") >> [
            Recorded(
                task_id=method, method=method, schema="shop", table="orders", upsert_keys=["id"], copy_options=["CSV"],
                s3_bucket=BUCKET, s3_key="{{ ds }}.csv", aws_conn_id="aws", redshift_conn_id=REDSHIFT,
            )
            for method in ("APPEND", "REPLACE", "UPSERT")
        ]
        """,
        BUCKET=bucket,
        REDSHIFT=connect(live, {"conn_type": "redshift", "host": "127.0.0.1", "login": "u", "schema": "d"}),
    ).run()

    def sent(method):
        return [line.removeprefix(f"{method}: ") for line in live.journal() if line.startswith(method)]

    def copy(table):
        credentials = f"aws_access_key_id={KEY};aws_secret_access_key={SECRET}"
        return f"COPY {table} FROM 's3://{bucket}/2024-03-01.csv' credentials '{credentials}' CSV;"

    assert s3.get_object(Bucket=bucket, Key="2024-03-01.csv")["Body"].read() == b"1,tea"
    assert sent("APPEND") == [copy("shop.orders")]
    assert sent("REPLACE") == ["BEGIN;", "DELETE FROM shop.orders;", copy("shop.orders"), "COMMIT"]
    assert sent("UPSERT") == [
        "CREATE TABLE #orders (LIKE shop.orders INCLUDING DEFAULTS);",
        copy("#orders"),
        "BEGIN;",
        "DELETE FROM shop.orders USING #orders WHERE orders.id = #orders.id;",
        "INSERT INTO shop.orders SELECT * FROM #orders;",
        "COMMIT",
    ]
    assert "aws_secret_access_key=***" in flow.log("APPEND") and SECRET not in flow.shown("APPEND")
