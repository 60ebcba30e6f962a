"""Airflow's verbs and flags, and the shell's completion."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.cli.kit import data, pipeline, refusal, rows, succeeds
from tests.support.server import SLIPSTREAM, until

DATED_ID = "manual__2024-03-04T00:00:00+09:00"


@pytest.fixture(scope="module")
def sales(shared):
    pipeline(shared, "sales", "schedule=None")
    assert shared.run("sales", "bad", logical_date="2024-03-03", conf={"a": 1}) == "failed"
    assert shared.run("sales", DATED_ID, logical_date="2024-03-04") == "success"
    return shared


def records(server, *arguments):
    return json.loads(succeeds(server, *arguments, "-o", "json"))


def test_states_are_found_by_id_or_date(sales):
    assert succeeds(sales, "dags", "state", "sales", "2024-03-03") == 'failed, {"a": 1}\n'
    assert succeeds(sales, "tasks", "state", "sales", "report", "bad") == "upstream_failed\n"
    assert "no run with the logical date" in refusal(sales.command("dags", "state", "sales", "2020-01-01"))
    found = records(sales, "tasks", "states-for-dag-run", "sales", "2024-03-04")
    assert [each["state"] for each in found] == ["success"] * 3


def test_airflow_2s_backfill_is_ours(shared):
    pipeline(shared, "nightly")
    planned = data(shared, "dags", "backfill", "nightly", "-s", "2024-03-01", "-e", "2024-03-02", "--dry-run")
    assert [run["action"] for run in planned] == ["create"] * 2


def test_listings_have_airflows_columns(sales):
    assert succeeds(sales, "tasks", "list", "sales") == "extract\nload\nreport\n"
    assert {"dag_id": "sales", "is_paused": "False"} in records(
        sales, "dags", "list", "--columns", "dag_id,is_paused"
    )
    assert "did you mean 'owners'" in sales.command("dags", "list", "--columns", "owner").stderr
    runs = records(
        sales, "dags", "list-runs", "-d", "sales", "-s", "2024-03-01", "-e", "2024-03-03", "--no-backfill"
    )
    assert [run["run_id"] for run in runs] == ["bad"]
    assert "Time zone Asia/Seoul" in rows(succeeds(sales, "dags", "details", "sales"))


def test_a_trigger_answers_in_airflows_form(sales):
    pipeline(sales, "other", "schedule=None")
    (run,) = records(sales, "dags", "trigger", "other", "-r", "r", "-c", '{"n": 1}', "-e", "2024-03-02", "-v")
    assert (run["dag_run_id"], run["conf"]) == ("r", {"n": "1"})


def test_regular_expressions_choose_tasks_and_dags(sales):
    found = data(sales, "tasks", "clear", "^sal", "-R", "-t", "oa", "-d", "-e", "2024-03-03", "--dry-run")
    assert sorted(each["task_id"] for each in found["task_instances"]) == ["load", "report"]
    assert refusal(sales.command("tasks", "clear", "sales", "-t", "^oa", "-y")) == "no task matches '^oa'"
    assert "add --yes" in refusal(sales.command("dags", "pause", "^sal", "--treat-dag-id-as-regex"))
    for verb, is_paused in (("pause", "True"), ("unpause", "False")):
        changed = records(sales, "dags", verb, "^sal", "--treat-dag-id-as-regex", "-y")
        assert changed == [{"dag_id": "sales", "is_paused": is_paused}]


def test_import_errors_reloading_and_deleting(shared):
    shared.write(
        "fickle.py",
        "import os\nfrom slipstream import DAG\nopen(os.environ['SCRATCH'] + '/gate-fickle')\ndag = DAG('fickle')",
    )
    until(lambda: "fickle.py" in shared.import_errors())
    listed = shared.command("dags", "list-import-errors")
    assert (listed.returncode, listed.stdout.startswith("fickle.py: FileNotFoundError")) == (1, True)
    shared.open_gate("fickle")
    succeeds(shared, "dags", "reserialize")
    until(lambda: shared.dag("fickle"), seconds=15)
    assert data(shared, "dags", "list-import-errors") == []
    (shared.dags / "fickle.py").unlink()
    until(lambda: shared.dag("fickle")["is_stale"])
    assert "add --yes" in refusal(shared.command("dags", "delete", "fickle"))
    succeeds(shared, "dags", "delete", "fickle", "-y")
    assert not shared.dag("fickle")


def test_assets(shared):
    source = "from slipstream import Asset\nwith DAG('maker'):\n    EmptyOperator(task_id='a', outlets=[Asset('orders')])"
    shared.define("maker", source)
    assert rows(succeeds(shared, "assets", "list"))[1] == "orders maker"
    assert "of maker succeeded" in succeeds(shared, "assets", "materialize", "--name", "orders", "--follow")
    assert refusal(shared.command("assets", "materialize", "--name", "order")).endswith(
        "did you mean 'orders'?"
    )


def completed(home, line):
    """What bash offers at the end of the line. It replaces only what follows the last colon or space."""
    script = 'eval "$(slipstream completion bash)"; _slipstream slipstream "${COMP_LINE##*[ :]}"; echo "${COMPREPLY[@]}"'
    variables = {"COMP_LINE": line, "COMP_POINT": str(len(line)), "SLIPSTREAM_HOME": str(home)}
    variables["PATH"] = f"{Path(SLIPSTREAM).parent}:{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("slipstream vari", ["variables"]),
        ("slipstream dags trigger sa", ["sales"]),
        ("slipstream tasks log sales bad ", ["extract", "load", "report"]),
        ("slipstream tasks clear sales --task l", ["load"]),
        ("slipstream tasks states sales manual__2024-03-04T00:0", ["00:00+09:00"]),
        ("slipstream pools get d", ["default_pool"]),
    ],
)
def test_completion(sales, line, offered):
    assert completed(sales.home, line) == offered


def test_completion_is_quiet_without_a_server(tmp_path):
    assert completed(tmp_path, "slipstream dags trigger ") == []


def test_a_misspelt_command_or_option_gets_a_suggestion(shared):
    assert "Did you mean 'variables'?" in shared.command("varaibles").stderr
    assert "'--follow'" in shared.command("dags", "trigger", "sales", "--folow").stderr
