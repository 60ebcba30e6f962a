"""An operator's day, through Apache's own client, which refuses an answer that lacks a field."""

import json
from datetime import UTC, datetime

import airflow_client.client as airflow
import pytest
from airflow_client.client.exceptions import ConflictException, NotFoundException

from tests.support.server import PASSWORD, until

SALES = """
with DAG("sales", schedule="@daily", start_date=datetime(2024, 1, 1), tags=["finance"], doc_md="# Sales",
         dagrun_timeout=timedelta(hours=1), params={"region": "emea"},
         default_args={"owner": "finance", "retry_delay": timedelta(minutes=1), "password": "not for viewers"}):
    @task(pool="warehouse")
    def extract(params=None):
        return {"region": params["region"], "rows": 3}

    @task
    def load(batch):
        print("loading", batch["rows"], "rows")
        LOAD

    with TaskGroup("publish"):
        report = EmptyOperator(task_id="report")
        report >> EmptyOperator(task_id="mail")
    load(extract()) >> report
"""
IMPORTS = "from slipstream import DAG, EmptyOperator, TaskGroup, task\n"


def day(number):
    return datetime(2024, 3, number, tzinfo=UTC)


@pytest.fixture(scope="module")
def client(shared):
    login = shared.request("POST", "/auth/token", {"username": "admin", "password": PASSWORD})
    settings = airflow.Configuration(
        host=f"http://127.0.0.1:{shared.port}", access_token=login.body["access_token"]
    )
    with airflow.ApiClient(settings) as made:
        yield made


def test_an_operators_day(shared, client):
    dags, runs, instances = airflow.DAGApi(client), airflow.DagRunApi(client), airflow.TaskInstanceApi(client)
    assert airflow.VersionApi(client).get_version().version.startswith("3.")
    assert airflow.MonitorApi(client).get_health().scheduler.status == "healthy"

    # A broken file arrives, and then a DAG that needs a pool.
    shared.write("broken.py", "from airflow import DAG\n1 / 0\n")
    shared.define("sales", SALES.replace("LOAD", 'raise ValueError("the warehouse is full")'), IMPORTS)
    errors = airflow.ImportErrorApi(client)
    (error,) = until(lambda: errors.get_import_errors(filename_pattern="broken").import_errors)
    assert "ZeroDivisionError" in errors.get_import_error(error.import_error_id).stack_trace
    (warning,) = airflow.DagWarningApi(client).list_dag_warnings(dag_id="sales").dag_warnings
    assert warning.warning_type == "non-existent pool"
    airflow.PoolApi(client).post_pool(airflow.PoolBody(name="warehouse", slots=2))
    airflow.VariableApi(client).post_variable(airflow.VariableBody(key="batch", value="7"))
    airflow.ConnectionApi(client).post_connection(
        airflow.ConnectionBody(connection_id="dw", conn_type="postgres")
    )

    (dag,) = dags.get_dags(tags=["finance"], paused=True, order_by=["-dag_id"]).dags
    details = dags.get_dag_details("sales")
    assert (details.doc_md, details.dag_run_timeout) == ("# Sales", "PT3600S")
    assert details.default_args == {"owner": "finance", "retry_delay": "0:01:00"}
    assert dags.get_dag_tags().tags == ["finance"]
    assert airflow.TaskApi(client).get_tasks("sales").total_entries == 4
    assert airflow.TaskApi(client).get_task("sales", "extract").downstream_task_ids == ["load"]
    airflow.DAGParsingApi(client).reparse_dag_file(dag.file_token)
    shared.set_paused("sales", False, wait_for_next_tick=True)

    # A run fails.
    order = airflow.TriggerDAGRunPostBody(dag_run_id="r", logical_date=day(1), conf={"region": "apac"})
    assert runs.trigger_dag_run("sales", order).triggering_user_name == "admin"
    with pytest.raises(ConflictException):
        runs.trigger_dag_run("sales", order)
    waited = runs.wait_dag_run_until_finished_without_preload_content("sales", "r", 5, result=["extract"])
    last = json.loads(waited.read().splitlines()[-1])
    assert (last["state"], last["results"]) == ("failed", {"extract": {"region": "apac", "rows": 3}})
    assert [run.dag_run_id for run in runs.get_dag_runs("~", state=["failed"]).dag_runs] == ["r"]
    assert dags.get_dags(dag_run_state=["failed"], dag_run_start_date_gte=day(1)).total_entries == 1
    (failed,) = instances.get_task_instances("sales", "r", state=["failed"]).task_instances
    assert [i.task_id for i in instances.get_task_instances("~", "~", pool=["warehouse"]).task_instances] == [
        "extract"
    ]
    log = instances.get_log("sales", "r", failed.task_id, failed.try_number)
    assert any("the warehouse is full" in line.event for line in log.content.actual_instance)

    # The file is mended, a value is corrected, and the task runs again.
    shared.define("sales", SALES.replace("LOAD", "return batch['rows']"), IMPORTS)
    versions = airflow.DagVersionApi(client)
    assert [v.version_number for v in versions.get_dag_versions("sales", order_by=["-id"]).dag_versions] == [
        2,
        1,
    ]
    assert versions.get_dag_version("sales", 1).dag_id == "sales"
    sources = airflow.DagSourceApi(client)
    assert "is full" in sources.get_dag_source("sales", version_number=1).content
    assert "is full" not in sources.get_dag_source("sales").content
    xcoms = airflow.XComApi(client)
    xcoms.update_xcom_entry(
        "sales", "extract", "r", "return_value", airflow.XComUpdateBody(value={"rows": 4})
    )
    clearing = airflow.ClearTaskInstancesBody(dag_run_id="r", dry_run=True)
    assert instances.post_clear_task_instances("sales", clearing).total_entries == 3
    clearing.dry_run = False
    instances.post_clear_task_instances("sales", clearing)
    assert shared.finish("sales") == "success" and shared.xcom("sales", "load") == 4
    tries = instances.get_task_instance_tries("sales", "r", "load").task_instances
    assert [(one.state, one.dag_version.version_number) for one in tries] == [("failed", 1), ("success", 2)]
    assert instances.get_task_instance_try_details("sales", "r", "load", 1).state == "failed"
    xcoms.create_xcom_entry("sales", "load", "r", airflow.XComCreateBody(key="checked/by", value=[1, "둘"]))
    assert {e.key for e in xcoms.get_xcom_entries("sales", "r", "load").xcom_entries} == {
        "checked/by",
        "return_value",
    }
    xcoms.delete_xcom_entry("sales", "load", "r", "checked/by")

    # Marks and notes.
    mark = airflow.PatchTaskInstanceBody(new_state="skipped", note="sent by hand")
    assert instances.patch_task_group_instances_dry_run("sales", "r", "publish", mark).total_entries == 2
    instances.patch_task_instance("sales", "r", "publish.mail", mark)
    mail = instances.get_task_instance("sales", "r", "publish.mail")
    assert (mail.state, mail.note) == ("skipped", "sent by hand")
    assert shared.finish("sales") == "success"
    assert (
        runs.patch_dag_run("sales", "r", airflow.DAGRunPatchBody(note="done"), update_mask=["note"]).note
        == "done"
    )

    # A backfill, and the day's reports.
    backfills = airflow.BackfillApi(client)
    span = airflow.BackfillPostBody(dag_id="sales", from_date=day(2), to_date=day(4))
    assert backfills.create_backfill_dry_run(span).total_entries == 3
    backfill = backfills.create_backfill(span)
    until(lambda: backfills.get_backfill(backfill.id).completed_at)
    assert backfills.list_backfills("sales").total_entries == 1
    batch = airflow.DAGRunsBatchBody(
        dag_ids=["sales"], states=["success"], logical_date_gte=day(2), order_by="-id"
    )
    assert runs.get_list_dag_runs_batch("~", batch).total_entries == 3
    batch = airflow.TaskInstancesBatchBody(task_ids=["load"], state=["success", None], page_limit=2)
    page = instances.get_task_instances_batch("~", "~", batch)
    assert (len(page.task_instances), page.total_entries) == (2, 4)
    (stats,) = airflow.DagStatsApi(client).get_dag_stats(["sales"]).dags
    assert {s.state.value: s.count for s in stats.stats} == {
        "queued": 0,
        "running": 0,
        "success": 4,
        "failed": 0,
    }

    # The DAG is retired.
    assert dags.patch_dags(airflow.DAGPatchBody(is_paused=True), dag_id_pattern="sal%").dags[0].is_paused
    runs.delete_dag_run("sales", "r")
    with pytest.raises(NotFoundException):
        runs.get_dag_run("sales", "r")
    (shared.dags / "sales.py").unlink()
    until(lambda: dags.get_dag("sales").is_stale)
    dags.delete_dag("sales")
    assert dags.get_dags(exclude_stale=False).total_entries == 0
    assert not list((shared.home / "logs").glob("*/*.log"))

    audit = airflow.EventLogApi(client)
    done = audit.get_event_logs(owner="admin", limit=1000).event_logs
    assert {entry.event for entry in done} >= {
        *("pool_created", "variable_created", "connection_created", "parse_requested", "dag_unpaused"),
        *("trigger_dag_run", "xcom_changed", "task_cleared", "xcom_created", "xcom_deleted", "note_changed"),
        *("task_marked_skipped", "backfill_created", "dag_paused", "run_deleted", "dag_deleted"),
    }
    assert audit.get_event_log(done[-1].event_log_id).event == "dag_deleted"
    assert [e.task_id for e in audit.get_event_logs(dag_id="sales", event="failed").event_logs] == ["load"]
