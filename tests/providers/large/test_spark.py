"""SparkSubmitOperator, on pyspark's spark-submit."""

import pytest

from tests.providers.kit import Flow, connect
from tests.support.server import is_alive, run_path, until

pytestmark = pytest.mark.large

SLOW_JVM_SECONDS = 150
JOB = """
import os, sys, time
from pathlib import Path
from pyspark.sql import SparkSession

day, folder = sys.argv[1], Path(sys.argv[2])
spark = SparkSession.builder.getOrCreate()
print(f"The sum for {day} is {spark.range(101).groupBy().sum().first()[0]}", flush=True)
if (folder / "hold").exists():
    (folder / "draft").write_text(f"{os.getpid()} {os.getppid()}")
    (folder / "draft").rename(folder / "pids")
    time.sleep(600)
"""


@pytest.fixture
def flow(live, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    return Flow(
        live,
        "from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator",
        """
        SparkSubmitOperator(
            task_id="submit", conn_id=SPARK, application=FOLDER + "/job.py", application_args=["{{ ds }}", FOLDER],
            conf={"spark.ui.enabled": "false"}, env_vars={"SPARK_LOCAL_IP": "127.0.0.1"},
        )
        """,
        SPARK=connect(live, {"conn_type": "spark", "host": "local[1]"}),
        FOLDER=str(tmp_path),
    )


def test_a_job_runs_and_its_output_is_logged(flow):
    flow.start()
    until(lambda: flow.states()["submit"] in ("success", "failed"), "the job to end", SLOW_JVM_SECONDS)
    assert "The sum for 2024-03-01 is 5050" in flow.finish().log("submit")


def test_cancelling_the_run_ends_the_job_and_its_jvm(live, flow, tmp_path):
    (tmp_path / "hold").touch()
    flow.start()
    until((tmp_path / "pids").exists, "the job to start", SLOW_JVM_SECONDS)
    pids = (tmp_path / "pids").read_text().split()
    assert all(map(is_alive, pids))
    live.call("POST", run_path(flow.name, "r") + "/cancel")
    until(lambda: not any(map(is_alive, pids)), "the job to end")
    assert live.finish(flow.name) == "failed"
    until(lambda: "Sending kill signal" in flow.log("submit"), "the operator's on_kill")
