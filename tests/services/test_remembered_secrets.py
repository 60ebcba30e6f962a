"""Secrets that only a task knew, or that have since been changed, stay masked."""

import json
import shutil
import signal

from tests.support.server import Server, is_alive, run_path, until

IMPORTS = """
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Asset, BaseHook, Variable, task
from airflow.sdk.log import mask_secret
"""
MARKER = "Zq7Zq7"
# No secret is written out in a file, since the code is stored and shown too.
MAKE = """
def made(name):
    mask_secret(secret := "7qZ7qZ"[::-1] + f' {name}/"é')
    return secret
"""
RETURNS = f"""{MAKE}
with DAG("returns"):
    task(lambda: made("returned"), task_id="t")()
"""


def leaks(server):
    """Where the marker shows: in the API's answers, in the home's logs, or in the database."""
    paths = ["/dags/~/dagRuns", "/assets/events", "/eventLogs?limit=1000", "/variables"]
    for instance in server.get("/dags/~/dagRuns/~/taskInstances")["task_instances"]:
        path = f"{run_path(instance['dag_id'], instance['dag_run_id'])}/taskInstances/{instance['task_id']}"
        paths += [f"{path}/{instance['map_index']}", f"{path}/xcomPreviews"]
    shown = {path: json.dumps(server.get(path)) for path in paths}
    shown |= {str(path): path.read_text() for path in (server.home / "logs").rglob("*.log")}
    shown["remembered"] = str(server.sql("SELECT * FROM remembered_secret"))
    return [place for place, text in shown.items() if MARKER in text]


def remembered(server):
    return len(server.sql("SELECT FROM remembered_secret"))


def test_a_tasks_own_secret_is_masked_wherever_it_travels(server):
    server.start().define(
        "travels",
        MAKE
        + """
def show(value):
    print("got", value)
    note(value)

with DAG("travels"):
    @task(outlets=[Asset("made")])
    def source(ti, outlet_events, dag_run):
        mask_secret(dag_run.conf["sent"])
        outlet_events[Asset("made")].extra = {"k": made("event")}
        ti.xcom_push("early", "7qZ7qZ"[::-1] + " early")
        mask_secret("7qZ7qZ"[::-1] + " early")
        ti.xcom_push("pushed", made("pushed"))
        Variable.set("plain", made("variable"))
        note("pushed")
        gate("source")
        return [made("returned")]

    @task
    def fails(value):
        raise ValueError(value)

    values = source()
    task(show, task_id="whole")(values)
    task(show, task_id="each").expand(value=values)
    fails(values)
    values >> TriggerDagRunOperator(
        task_id="start", trigger_dag_id="started", conf={"k": "{{ ti.xcom_pull('source', key='pushed') }}"}
    )

with DAG("started"):
    task(lambda dag_run: show(dag_run.conf["k"]), task_id="conf")()
    task(lambda ti: show(ti.xcom_pull("source", key="early", dag_id="travels", run_id="r")), task_id="pull")()
    task(lambda: show(Variable.get("plain")), task_id="variable")()

with DAG("fed", schedule=[Asset("made")], is_paused_upon_creation=False):
    task(lambda triggering_asset_events: show(triggering_asset_events[Asset("made")][0].extra), task_id="t")()
""",
        IMPORTS,
    )
    server.trigger("travels", conf={"sent": f"{MARKER} sent"})
    until(server.journal)
    assert server.xcom("travels", "source", key="pushed") == "***"
    server.open_gate("source")
    assert server.finish("travels") == "failed"
    assert [server.finish_runs(name, 1)[0]["state"] for name in ("started", "fed")] == ["success"] * 2
    assert [MARKER in line for line in server.journal()[1:]] == [True] * 6  # tasks get the real values
    assert "got ['***']" in server.log("travels", "whole")
    assert leaks(server) == []
    server.stop()
    assert leaks(server.start()) == []


def test_a_secret_that_travels_as_bytes_is_masked(server):
    source = f"""{MAKE}
with DAG("binary"):
    @task
    def source():
        return {{"body": b"x" + made("bytes").encode()}}

    task(lambda value: print("got", value), task_id="show")(source())
"""
    server.start().define("binary", source, IMPORTS)
    assert server.run("binary") == "success"
    assert "got {'body': b'x***'}" in server.log("binary", "show")
    assert leaks(server) == []


def test_a_changed_or_deleted_secret_stays_masked_after_a_restart_and_a_restore(
    server, tmp_path, new_database
):
    server.start(AIRFLOW_VAR_SET_TOKEN=f"{MARKER} environment")
    server.call("POST", "/variables", {"key": "token", "value": f"{MARKER} variable"}, 201)
    server.call("POST", "/variables", {"key": "noted_token", "value": f"{MARKER} noted"}, 201)
    body = {"connection_id": "db", "conn_type": "http", "password": f"{MARKER} password"}
    server.call("POST", "/connections", body, 201)
    source = """
        with DAG("old"):
            @task
            def t():
                db = BaseHook.get_connection("db")
                return [Variable.get("token"), db.password, os.environ["AIRFLOW_VAR_SET_TOKEN"], "open"]
            t()
    """
    server.define("old", source, IMPORTS)
    assert server.run("old") == "success"
    server.call("PATCH", run_path("old", "r"), {"note": f"it was {MARKER} noted"})
    server.call("PATCH", "/variables/token", {"value": "another value"})
    server.call("DELETE", "/variables/noted_token", status=204)
    server.call("DELETE", "/connections/db", status=204)
    server.stop()
    assert leaks(server.start()) == []

    (folder := tmp_path / "restored").mkdir()
    with Server(folder, new_database()) as restored:
        backup = str(tmp_path / "backup.tar.gz")
        done = server.command("db", "backup", backup, f"--database-url={server.database_url}")
        assert done.returncode == 0, done.stderr
        restored.home.mkdir()
        shutil.copy(server.home / "secret-key", restored.home)
        done = restored.command("db", "restore", backup, f"--database-url={restored.database_url}")
        assert done.returncode == 0, done.stderr
        assert restored.start().xcom("old", "t") == ["***", "***", "***", "open"]
        assert leaks(restored) == []


def test_a_standby_masks_them_and_a_wrong_key_is_refused(server, tmp_path):
    server.start().define("plain", 'with DAG("plain"): task(lambda: "no secret", task_id="t")()')
    assert server.run("plain") == "success"
    assert remembered(server) == 0
    server.define("returns", RETURNS, IMPORTS)
    with Server(tmp_path, server.database_url) as standby:
        standby.output = tmp_path / "standby.log"
        standby.start()
        assert [server.run("returns", run_id) for run_id in ("r", "again")] == ["success"] * 2
        assert standby.xcom("returns", "t") == "***"
        standby.stop()
    assert remembered(server) == 1
    server.stop()
    serve = ("serve", f"--dags={server.dags}", "--port=0", f"--database-url={server.database_url}")
    refused = server.command(*serve, "--secret-key=wrong", timeout=60)
    assert refused.returncode == 1 and "(1 masked secret)" in refused.stderr
    assert remembered(server.start("--secret-key=wrong", "--forget-unreadable-secrets")) == 0


def test_a_reused_process_keeps_its_secrets_masked_and_remembers_what_it_returns(server):
    source = """
        with DAG("reused", reuse_process=True):
            @task
            def first():
                note(os.getpid())
                mask_secret("7qZ7qZ"[::-1] + " kept")
            @task
            def second():
                note(os.getpid())
                print("got", secret := "7qZ7qZ"[::-1] + " kept")
                return secret
            first() >> second()
    """
    server.start().define("reused", source, IMPORTS)
    assert server.run("reused") == "success"
    assert len(set(server.journal())) == 1
    assert "got ***" in server.log("reused", "second")
    assert leaks(server) == []


def test_a_secret_that_is_returned_while_the_server_is_down_is_masked(server):
    source = """
with DAG("late"):
    task(lambda: note(os.getpid()) or gate("down") or made("late"), task_id="t")()
"""
    server.start().define("late", MAKE + source, IMPORTS)
    server.trigger("late")
    (pid,) = until(server.journal)
    server.stop(signal.SIGKILL)
    server.open_gate("down")
    until(lambda: not is_alive(int(pid)))
    assert server.start().finish("late") == "success"
    assert server.xcom("late", "t") == "***"


def test_a_variables_number_is_masked_only_while_it_is_current(server):
    source = """
        with DAG("counts"):
            @task
            def t():
                for number in (10000, 20250, 86400):
                    Variable.set("tokens_used", number)
                    Variable.set("usage", {"tokens": number + 1}, serialize_json=True)
                    print("used", Variable.get("tokens_used"))
                Variable.set("pin_token", 73737)
                mask_secret(Variable.get("pin_token"))
                Variable.delete("pin_token")
                return [210000, 20251, 86400, int(Variable.get("max_tokens")), 73737, 64646]
            t()
    """
    server.start(AIRFLOW_VAR_MAX_TOKENS="55555").define("counts", source, IMPORTS)
    body = {"connection_id": "db", "conn_type": "http", "password": "64646"}
    server.call("POST", "/connections", body, 201)
    assert server.run("counts") == "success"
    assert server.log("counts", "t").count("used ***") == 3
    server.call("PATCH", run_path("counts", "r"), {"note": "86400 of 55555"})
    until(lambda: server.xcom("counts", "t") == [210000, 20251, *["***"] * 4])
    server.call("PATCH", "/variables/tokens_used", {"value": "1"})
    server.call("DELETE", "/connections/db", status=204)
    until(lambda: server.xcom("counts", "t") == [210000, 20251, 86400, *["***"] * 3])
    server.stop()
    assert server.start().xcom("counts", "t") == [210000, 20251, 86400, 55555, "***", "***"]


def test_an_admin_makes_every_server_forget_a_former_secret(server, tmp_path):
    def forget(value):
        return server.command("variables", "forget-secret", input=f"{value}\n")

    server.start().define("plain", 'with DAG("plain"): task(lambda: "in production", task_id="t")()')
    assert server.run("plain") == "success"
    server.call("POST", "/variables", {"key": "token_type", "value": "production "}, 201)
    assert (done := forget("production")).returncode == 1 and "stays masked" in done.stderr
    server.call("DELETE", "/variables/token_type", status=204)
    assert server.call("POST", "/secrets/forget", {"value": "in production"})["result"] == "unknown"
    with Server(tmp_path, server.database_url) as standby:
        standby.output = tmp_path / "standby.log"
        assert standby.start().xcom("plain", "t") == "in ***"
        assert server.call("POST", "/secrets/forget", {"value": "production"})["result"] == "forgotten"
        assert server.xcom("plain", "t") == "in production"
        until(lambda: standby.xcom("plain", "t") == "in production")
        standby.stop()
    assert remembered(server) == 0
    (entry,) = server.get("/eventLogs?event=secret_forgotten")["event_logs"]
    assert entry["owner"] != "scheduler"
    assert "production" not in str(server.sql("SELECT * FROM event")) + server.output.read_text()
