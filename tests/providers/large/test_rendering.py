"""Providers whose systems the tests do not have: their DAGs load and render, and nothing is executed."""

import pytest

from tests.providers.kit import Flow

pytestmark = pytest.mark.large

DAY = "{{ ds }}"
# The class, the argument that gets a template, and the other arguments.
OPERATORS = [
    ("google.cloud.operators.bigquery.BigQueryInsertJobOperator", "job_id", {"configuration": {}}),
    ("google.cloud.sensors.gcs.GCSObjectExistenceSensor", "object", {"bucket": "b"}),
    (
        "google.cloud.transfers.gcs_to_bigquery.GCSToBigQueryOperator",
        "source_objects",
        {"bucket": "b", "destination_project_dataset_table": "p.d.t"},
    ),
    ("google.cloud.operators.dataproc.DataprocSubmitJobOperator", "region", {"job": {}, "project_id": "p"}),
    (
        "google.cloud.operators.kubernetes_engine.GKEStartPodOperator",
        "image",
        {"location": "l", "cluster_name": "c", "project_id": "p"},
    ),
    ("snowflake.operators.snowflake.SnowflakeSqlApiOperator", "sql", {}),
    (
        "snowflake.transfers.copy_into_snowflake.CopyFromExternalStageToSnowflakeOperator",
        "files",
        {"table": "t", "stage": "s", "file_format": "f"},
    ),
    ("docker.operators.docker.DockerOperator", "command", {"image": "i"}),
    ("cncf.kubernetes.operators.pod.KubernetesPodOperator", "image", {"name": "n"}),
    ("ssh.operators.ssh.SSHOperator", "command", {"ssh_conn_id": "nowhere"}),
]


@pytest.mark.parametrize(
    ("path", "field", "others"), OPERATORS, ids=[row[0].split(".")[-1] for row in OPERATORS]
)
def test_an_operator_loads_and_renders(live, path, field, others):
    module, _, name = path.rpartition(".")
    flow = Flow(
        live,
        f"from airflow.providers.{module} import {name} as Operator",
        """
        class Rendered(Operator):
            def execute(self, context):
                return getattr(self, FIELD)

        Rendered(task_id="render", do_xcom_push=True, **ARGUMENTS)
        """,
        FIELD=field,
        ARGUMENTS={field: DAY, **others},
    ).run()
    assert flow.value("render") == "2024-03-01"
