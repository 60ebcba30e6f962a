"""Dropped operators of systems that the tests do not have: what they would send, with the client replaced."""

import pytest

from tests.providers.kit import Flow, connect
from tests.providers.test_dropped import providers_with_dropped_names

pytestmark = pytest.mark.large

BIGQUERY = """
from unittest.mock import MagicMock, patch

from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
from airflow.providers.google.cloud.operators import bigquery


def sending(operator):
    class Sending(operator):
        def execute(self, context):
            client = MagicMock()
            client.create_table.side_effect = lambda table, **_: table
            job = MagicMock(job_id="job", error_result=None, state="DONE", location="US")
            with (
                patch.object(BigQueryHook, "get_credentials_and_project_id", return_value=(None, "home")),
                patch.object(BigQueryHook, "get_client", return_value=client),
                patch.object(BigQueryHook, "insert_job", return_value=job) as insert,
            ):
                super().execute(context)
            jobs = [[call.kwargs["job_id"], call.kwargs["configuration"]] for call in insert.call_args_list]
            return jobs or client.create_table.call_args.kwargs["table"].to_api_repr()

    return Sending
"""


def table(name, project="home"):
    return {"projectId": project, "datasetId": "d", "tableId": name}


def test_every_name_of_an_installed_provider_can_be_imported(live):
    assert providers_with_dropped_names(live) >= {"cncf", "docker", "google", "snowflake", "ssh"}


def test_bigquery_keywords_become_the_resources_of_the_rest_api(live):
    flow = Flow(
        live,
        BIGQUERY,
        """
        sending(bigquery.BigQueryExecuteQueryOperator)(
            task_id="query", bigquery_conn_id=GOOGLE, sql=["SELECT '{{ ds }}'", "SELECT 2"], use_legacy_sql=False,
            destination_dataset_table="d.t{{ ds_nodash }}", write_disposition="WRITE_TRUNCATE",
        )
        sending(bigquery.BigQueryCreateEmptyTableOperator)(
            task_id="empty", gcp_conn_id=GOOGLE, dataset_id="d", table_id="t", schema_fields=FIELDS,
            cluster_fields=["n"], labels={"day": "{{ ds }}"},
        )
        sending(bigquery.BigQueryCreateExternalTableOperator)(
            task_id="external", gcp_conn_id=GOOGLE, bucket="b", source_objects=["{{ ds }}.csv"],
            destination_project_dataset_table="other:d.t", schema_fields=FIELDS, skip_leading_rows=1,
        )
        """,
        GOOGLE=connect(live, {"conn_type": "google_cloud_platform"}),
        FIELDS=(fields := [{"name": "n", "type": "INTEGER"}]),
    ).run()
    (first_id, first), (second_id, second) = flow.value("query")
    assert first_id != second_id and second["query"]["query"] == "SELECT 2"
    assert first["query"] == {
        "query": "SELECT '2024-03-01'",
        "useLegacySql": False,
        "priority": "INTERACTIVE",
        "destinationTable": table("t20240301"),
        "writeDisposition": "WRITE_TRUNCATE",
        "createDisposition": "CREATE_IF_NEEDED",
        "allowLargeResults": False,
    }
    assert flow.value("empty") == {
        "tableReference": table("t"),
        "schema": {"fields": fields},
        "clustering": {"fields": ["n"]},
        "labels": {"day": "2024-03-01"},
    }
    external = flow.value("external")
    assert (external["tableReference"], external["schema"]) == (table("t", "other"), {"fields": fields})
    source = external["externalDataConfiguration"]
    assert (source["sourceUris"], source["csvOptions"]["skipLeadingRows"]) == (["gs://b/2024-03-01.csv"], 1)


def test_the_old_pod_operator_keeps_its_pod_if_told_to_and_takes_resources_as_a_dict(live):
    flow = Flow(
        live,
        "from airflow.providers.cncf.kubernetes.operators import kubernetes_pod",
        """
        class Pod(kubernetes_pod.KubernetesPodOperator):
            def execute(self, context):
                return [self.on_finish_action.value, self.container_resources.requests, self.container_resources.limits]

        resources = {"request_cpu": "1", "limit_ephemeral_storage": "2G"}
        Pod(task_id="pod", image="i", is_delete_operator_pod=False, resources=resources, do_xcom_push=True)
        """,
    ).run()
    assert flow.value("pod") == ["keep_pod", {"cpu": "1"}, {"ephemeral-storage": "2G"}]


def test_snowflake_gets_its_session_from_keywords_and_returns_dicts(live):
    flow = Flow(
        live,
        """
        from unittest.mock import patch

        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
        from airflow.providers.snowflake.operators.snowflake import SnowflakeOperator
        from airflow.providers.snowflake.transfers.s3_to_snowflake import S3ToSnowflakeOperator
        """,
        """
        def run(hook, sql, **_):
            hook.descriptions = [[("WAREHOUSE",), ("DATABASE",), ("SCHEMA",)]]
            return [(hook.warehouse, hook.database, hook.schema)]

        class Query(SnowflakeOperator):
            def execute(self, context):
                with patch.object(SnowflakeHook, "run", run):
                    return super().execute(context)

        class Copy(S3ToSnowflakeOperator):
            def execute(self, context):
                with patch.object(SnowflakeHook, "run") as sent:
                    super().execute(context)
                return sent.call_args.kwargs["sql"]

        Query(task_id="query", snowflake_conn_id=SNOW, sql="SELECT 1", warehouse="w", schema="s", default_args={"database": "d"})
        Copy(task_id="copy", snowflake_conn_id=SNOW, s3_keys=["{{ ds }}.csv"], table="t", stage="s", file_format="f")
        """,
        SNOW=connect(live, {"conn_type": "snowflake"}),
    ).run()
    assert flow.value("query") == [{"WAREHOUSE": "w", "DATABASE": "d", "SCHEMA": "s"}]
    assert "FILES=('2024-03-01.csv')" in flow.value("copy")
