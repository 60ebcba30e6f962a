"""Every route, with requests that schemathesis generates from the OpenAPI document."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import PASSWORD, until

pytestmark = pytest.mark.slow

# For a longer search: SCHEMA_OPTIONS="--phases coverage,fuzzing --max-examples 100"
OPTIONS = os.environ.get("SCHEMA_OPTIONS", "--phases fuzzing --max-examples 3 --seed 1").split()
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
IMPORTS = """
from airflow.sdk import DAG, Asset, AssetAlias, TaskGroup, task
from airflow.providers.standard.operators.hitl import ApprovalOperator
"""
FULL = """
for name in ("full", "spare"):
    with DAG(name, schedule="@yearly", start_date=datetime(2024, 1, 1), tags=["a"], params={"n": 1},
             is_paused_upon_creation=False, dagrun_timeout=timedelta(hours=1)):
        @task(outlets=[Asset("file:///made"), AssetAlias("alias")], execution_timeout=timedelta(hours=1))
        def speak():
            print("a line")
            return [1, 2]

        @task
        def each(n):
            assert n == 1

        with TaskGroup("group"):
            each.expand(n=speak())

with DAG("asking"):
    ApprovalOperator(task_id="ask", subject="Go on?")

with DAG("consumer", schedule=[Asset("file:///made"), Asset("file:///never")]):
    task(lambda: None, task_id="t")()
"""


@pytest.mark.timeout(3600)
def test_no_request_gets_a_server_error_or_an_answer_off_the_schema(server, tmp_path):
    server.start()
    server.write("broken.py", "from airflow import DAG\n1 / 0\n")
    server.define("full", FULL, IMPORTS)
    server.trigger("asking")
    assert [server.run(name) for name in ("full", "spare")] == ["failed", "failed"]
    server.call("POST", "/backfills", {"dag_id": "full", "from_date": "2024-01-01", "to_date": "2024-01-02"})
    server.call("POST", "/pools", {"name": "pool", "slots": 1}, 201)
    server.call("POST", "/variables", {"key": "variable", "value": "1"}, 201)
    server.call("POST", "/connections", {"connection_id": "connection", "conn_type": "fs"}, 201)
    server.call("POST", "/users", {"username": "someone", "password": PASSWORD, "role": "viewer"}, 201)
    until(lambda: server.import_errors() and server.get("/dags/~/dagRuns/~/hitlDetails")["hitl_details"])

    done = subprocess.run(
        [
            *(
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"http://127.0.0.1:{server.port}/openapi.json",
            ),
            *("--header", f"Authorization: Bearer {server.token}", "--checks", CHECKS, *OPTIONS),
            *(
                "--no-shrink",
                "--suppress-health-check",
                "all",
                "--warnings",
                "off",
                "--generation-database",
                "none",
            ),
        ],
        env=os.environ | {"SCHEMATHESIS_HOOKS": "tests.support.schema_hooks", "PYTHONPATH": os.getcwd()},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    print(done.stdout[-3000:])
    assert done.returncode == 0, done.stdout + done.stderr
    operations = sum(map(len, server.request("GET", "/openapi.json").body["paths"].values()))
    assert operations > 100 and f"Tested: {operations}" in done.stdout
