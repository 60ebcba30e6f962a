"""A rerun on the newest code runs what the DAG folder holds, or says why it cannot."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Server, run_path, until

_numbers = itertools.count()


def define_failing(server, name):
    """Its task returns what a helper module and a template file say."""
    server.write(f"{name}_helper.py", "def work():\n    return 1 / 0\n")
    server.write(f"{name}.sh", "echo old")
    source = f"""
    from slipstream import Param
    from {name}_helper import work
    with DAG("{name}", schedule="@yearly", start_date=datetime(2020, 1, 1), catchup=False,
             end_date=datetime(2020, 1, 1), params={{"n": Param("1", type="string")}}) as dag:
        task(work)() >> BashOperator(task_id="script", bash_command="{name}.sh")
    """
    server.define(name, source)
    server.set_paused(name, False)
    assert server.run(name, logical_date="2020-01-01", conf={"n": "5"}) == "failed"
    return name


@pytest.fixture
def failed(shared):
    return define_failing(shared, f"dag{next(_numbers)}")


def edit(server, name, change):
    server.write(f"{name}.py", change((server.dags / f"{name}.py").read_text()))


def retry(server, name, status=200, **more):
    body = {"dag_run_id": "r", "dry_run": False} | more
    return server.call("POST", f"/dags/{name}/clearTaskInstances", body, status)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("file", "SyntaxError"),
        ("helper", "_helper.py, line 1: SyntaxError"),
        ("removed", "no longer defines"),
        ("params", "conf.n: '5' is not of type 'integer'"),
    ],
)
def test_a_retry_that_cannot_have_the_newest_code_says_so_and_changes_nothing(shared, failed, fault, cause):
    if fault == "file":
        edit(shared, failed, lambda source: source + "def fix(:")
    elif fault == "helper":
        shared.write(f"{failed}_helper.py", "def work(:")
    elif fault == "removed":
        (shared.dags / f"{failed}.py").unlink()
    else:
        edit(shared, failed, lambda source: source.replace('"1", type="string"', '1, type="integer"'))
    assert cause in retry(shared, failed, dry_run=True)["newest_code_problem"]
    assert cause in retry(shared, failed, status=409)["detail"]
    shared.call("POST", run_path(failed, "r") + "/clear", {"dry_run": False}, status=409)
    refused = shared.command("runs", "clear", failed, "r", "--yes")
    assert refused.returncode == 1 and cause in refused.stderr and "--original-code" in refused.stderr
    assert shared.states(failed)["work"] == "failed" and shared.tries(failed)["work"] == 1

    assert retry(shared, failed, run_on_latest_version=False)["newest_code_problem"] is None
    assert shared.finish(failed) == "failed" and shared.tries(failed)["work"] == 2


def test_a_retry_right_after_saving_runs_what_was_saved(shared, failed):
    shared.write(f"{failed}_helper.py", "def work(:")
    until(lambda: f"{failed}.py" in shared.import_errors())
    shared.write(f"{failed}_helper.py", "import time\ntime.sleep(0.3)\ndef work():\n    return 'mended'\n")
    retry(shared, failed)
    assert shared.finish(failed) == "success" and shared.xcom(failed, "work") == "mended"
    shared.write(f"{failed}.sh", "echo new")
    retry(shared, failed, only_failed=False, task_ids=["script"])
    assert shared.finish(failed) == "success" and shared.xcom(failed, "script") == "new"


def test_a_backfill_does_not_rerun_on_code_that_does_not_load(shared, failed):
    order = {"dag_id": failed, "from_date": "2018-01-01", "to_date": "2018-01-01"}
    made = shared.call("POST", "/backfills", order)
    until(lambda: shared.get(f"/backfills/{made['id']}")["completed_at"])
    edit(shared, failed, lambda source: source + "def fix(:")
    order["reprocess_behavior"] = "failed"
    assert "SyntaxError" in shared.call("POST", "/backfills/dry_run", order)["newest_code_problem"]
    shared.call("POST", "/backfills", order, status=409)
    command = ("backfill", failed, "--from=2018-01-01", "--to=2018-01-01", "--rerun=failed", "--no-wait")
    assert "SyntaxError" in shared.command(*command).stderr
    assert shared.command(*command, "--original-code").returncode == 0


def test_a_slow_parse_is_named_by_the_leader_and_by_a_standby(shared, failed, tmp_path):
    with Server(tmp_path, shared.database_url) as standby:
        standby.dags, standby.home = shared.dags, shared.home
        standby.start()  # From here on the home names the standby, so no later test can use a command.
        edit(shared, failed, lambda source: source + f"gate('{failed}')")
        with ThreadPoolExecutor() as threads:
            for refused in threads.map(lambda server: retry(server, failed, status=409), [shared, standby]):
                assert "still being parsed" in refused["detail"]
        shared.open_gate(failed)
        assert retry(standby, failed, dry_run=True)["newest_code_problem"] is None
