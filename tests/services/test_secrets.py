"""Variables, connections and masking, through a real server."""

import asyncio
import json
import stat
from urllib.parse import quote

import aiohttp

from tests.support.server import run_path, until

AIRFLOW = """
import json, logging
from urllib.parse import quote
from airflow import DAG
from airflow.configuration import conf
from airflow.decorators import task
from airflow.hooks.base import BaseHook
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.sdk.log import mask_secret
"""
MARKER = "Zq7Zq7"


def secret(name):
    return f'{MARKER} {name}/"é@{MARKER}'


def everything_shown(server, dag_id):
    """The API's answers, the websocket's frames, and the log files."""
    run = run_path(dag_id, "r")
    paths = ["/variables", "/connections", "/importErrors", "/dags", f"/dags/{dag_id}"]
    paths += [f"/dags/{dag_id}/tasks", f"/dags/{dag_id}/dagRuns", run, f"{run}/taskInstances"]
    for task_id in server.instances(dag_id):
        instance = f"{run}/taskInstances/{task_id}"
        paths += [instance, f"{instance}/tries", f"{instance}/logs/1", f"{instance}/xcomEntries"]
        entries = server.get(f"{instance}/xcomEntries")["xcom_entries"]
        paths += [f"{instance}/xcomEntries/{entry['key']}" for entry in entries]

    async def frames():
        url = f"http://127.0.0.1:{server.port}/api/v2/events?after=0"
        headers, seen = {"Authorization": f"Bearer {server.token}"}, []
        async with aiohttp.ClientSession(headers=headers) as session, session.ws_connect(url) as socket:
            while not (seen and (seen[-1]["type"], seen[-1]["state"]) == ("run", "failed")):
                seen.append(await socket.receive_json(timeout=30))
        return seen

    shown = {path: json.dumps(server.get(path)) for path in paths}
    shown |= {str(path): path.read_text() for path in (server.home / "logs").rglob("*") if path.is_file()}
    return shown | {"frames": json.dumps(asyncio.run(frames())), "output": server.output.read_text()}


def test_a_secret_appears_nowhere_that_people_look(server, tmp_path):
    config = tmp_path / "airflow.cfg"
    config.write_text(f"[smtp]\nsmtp_password = {secret('smtp')}\n")
    server.start(
        AIRFLOW_CONN_OTHER=f"http://me:{quote(secret('uri'), safe='')}@host",
        AIRFLOW__CORE__FERNET_KEY=secret("fernet"),
        AIRFLOW_CONFIG=str(config),
        SLIPSTREAM_SECRET_KEY=f"{MARKER} the key",
    )
    extra = json.dumps({"api_key": secret("extra"), "region": "north"})
    connection = {
        "connection_id": "db",
        "conn_type": "postgres",
        "password": secret("password"),
        "extra": extra,
    }
    server.call("POST", "/connections", connection, 201)
    server.call("POST", "/variables", {"key": "json", "value": {"a": {"token": secret("json")}}}, 201)
    server.call("POST", "/variables", {"key": "private_key", "value": f"{MARKER} one\n{MARKER} two\n"}, 201)
    server.write("broken.py", AIRFLOW + "print(key := Variable.get('private_key'))\nraise ValueError(key)")
    server.define(
        "leaky",
        """
        with DAG("leaky", schedule=None, doc_md=Variable.get("json"), params={"p": Variable.get("private_key")}):
            @task
            def prints():
                db = BaseHook.get_connection("db")
                print(db.password, repr(db.password), quote(db.password), db.extra, db.get_uri(), db.as_json())
                logging.warning("%r %s", db.extra, Variable.get("private_key"))
                for character in db.password:
                    os.write(1, character.encode())
                    time.sleep(0.001)
                print(db.password[:9], db.password[9:], sep="\\n")
                print("." * (65536 - 8) + db.password)
                print(dict(os.environ), conf.get("smtp", "smtp_password"))
                mask_secret(own := "7qZ7qZ"[::-1] + " own")
                print(own)
                return db.password

            @task
            def receives(value):
                print("received", value)
                note(value)

            @task
            def raises():
                raise ValueError("." * 1975 + BaseHook.get_connection("db").password)

            receives(prints())
            raises()
            BashOperator(
                task_id="templated",
                bash_command="echo '{{ conn.db.password }} {{ var.json.json.a.token }} {{ conn.other.password }}' $A",
                env={"A": "." * 4076 + "{{ conn.db.extra_dejson.api_key }}"},
            )
            BashOperator(task_id="undefined", bash_command="{{ {}[conn.db.password] }}")
            BashOperator(task_id="sent", bash_command="echo $A", env={"A": "{{ dag_run.conf.sent }}"})
        """,
        AIRFLOW,
    )
    assert server.run("leaky", conf={"sent": secret("extra")}) == "failed"
    assert [name for name, state in server.states("leaky").items() if state != "success"] in (
        ["raises", "undefined"],
        ["undefined", "raises"],
    )
    assert server.journal() == [secret("password")]
    assert "received ***" in server.log("leaky", "receives")
    assert "north" in server.log("leaky", "prints")
    assert until(server.import_errors)["broken.py"]["cause"].startswith("ValueError: ***")

    shown = everything_shown(server, "leaky")
    assert "echo '*** *** ***'" in shown[run_path("leaky", "r") + "/taskInstances/templated"]
    for (table,) in server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'slipstream'"):
        # XComs and conf are stored exactly.
        rows = server.sql(f"SELECT (to_jsonb(t) - 'conf')::text FROM {table} t")
        shown[table] = "" if table == "xcom" else str(rows)
    assert {
        place: text[text.index(MARKER) - 80 :][:200] for place, text in shown.items() if MARKER in text
    } == {}


def test_variables_can_be_listed_changed_and_deleted(shared):
    for key in ("list/b", "list/a", "other"):
        shared.call("POST", "/variables", {"key": key, "value": "세계", "description": "d"}, 201)
    shared.call("POST", "/variables", {"key": "other", "value": ""}, 409)
    shared.call("POST", "/variables", {"key": "", "value": ""}, 422)
    page = shared.get("/variables?variable_key_pattern=list&order_by=key&limit=1")
    assert ([item["key"] for item in page["variables"]], page["total_entries"]) == (["list/a"], 2)
    changed = shared.call(
        "PATCH", "/variables/list/a?update_mask=value", {"value": "new", "description": "x"}
    )
    assert (changed["value"], changed["description"]) == ("new", "d")
    assert shared.get("/variables/list/a") == changed
    shared.call("DELETE", "/variables/list/a", status=204)
    for method in ("GET", "PATCH", "DELETE"):
        shared.call(method, "/variables/list/a", status=404)


def test_sending_a_masked_answer_back_keeps_the_secrets(shared):
    extra = json.dumps({"token": "the token", "region": "north"})
    body = {"connection_id": "kept", "conn_type": "http", "password": "pw", "extra": extra}
    answer = shared.call("POST", "/connections", body, 201)
    assert (answer["password"], json.loads(answer["extra"])) == ("***", {"token": "***", "region": "north"})
    shared.call("PATCH", "/connections/kept", answer | {"extra": answer["extra"].replace("north", "south")})
    shared.call("PATCH", "/connections/kept", {"extra": '{"renamed_token": "***"}'}, 422)
    shared.call("PATCH", "/connections/kept", {"extra": "not JSON"}, 422)
    answer = shared.call("POST", "/variables", {"key": "kept_secret", "value": "the value"}, 201)
    shared.call("PATCH", "/variables/kept_secret", answer | {"description": "new"})
    shared.define(
        "kept",
        """
        with DAG("kept", schedule=None):
            @task
            def read():
                kept = BaseHook.get_connection("kept")
                note(json.dumps([kept.password, kept.extra_dejson, Variable.get("kept_secret")]))
            read()
        """,
        AIRFLOW,
    )
    assert shared.run("kept") == "success"
    assert json.loads(shared.journal()[-1]) == ["pw", {"token": "the token", "region": "south"}, "the value"]


def test_tasks_have_both_versions_forms_and_errors(shared):
    shared.define(
        "forms",
        """
        from airflow.exceptions import AirflowNotFoundException, AirflowRuntimeError
        with DAG("forms", schedule=None):
            @task
            def use(var):
                Variable.set("forms", {"a": 1}, serialize_json=True)
                seen = [Variable.get("forms", deserialize_json=True), var["json"].forms, Variable.setdefault("forms", 2)[0]]
                os.environ["AIRFLOW_VAR_FORMS"] = "first"
                seen += [Variable.get("forms"), Variable.delete("forms"), Variable.delete("forms")]
                seen += [Variable.get("none", default=1), Variable.get("none", default_var=None)]
                for kind, read in ((KeyError, Variable.get), (AirflowRuntimeError, Variable.get), (AirflowNotFoundException, BaseHook.get_connection)):
                    try:
                        read("none")
                    except kind as error:
                        seen.append(str(error))
                return seen
            use()
        """,
        AIRFLOW,
    )
    assert shared.run("forms") == "success"
    assert shared.xcom("forms", "use") == [
        *({"a": 1}, {"a": 1}, "{", "first", 1, 0, 1, None),
        *["Variable none does not exist"] * 2,
        "The conn_id `none` isn't defined",
    ]


def test_a_file_is_parsed_again_when_a_variable_that_it_asked_for_changes(shared):
    shared.write("asks.py", AIRFLOW + "dag = DAG('asks', schedule=None, description=Variable.get('asked'))")
    assert "Variable asked does not exist" in until(lambda: shared.import_errors().get("asks.py"))["cause"]
    shared.call("POST", "/variables", {"key": "asked", "value": "one"}, 201)
    # This is sooner than the periodic reparse of files that are not cacheable.
    assert until(lambda: shared.dag("asks"), seconds=20)["description"] == "one"
    shared.call("PATCH", "/variables/asked", {"value": "two"})
    until(lambda: shared.dag("asks")["description"] == "two", seconds=20)


def test_a_wrong_or_lost_key_is_refused_and_the_data_kept(server):
    server.start().stop()
    key = server.home / "secret-key"
    key.unlink()  # with nothing stored, that is no loss
    server.start().call("POST", "/variables", {"key": "a", "value": "kept"}, 201)
    server.stop()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    text = key.read_text()
    key.unlink()
    serve = ("serve", f"--dags={server.dags}", "--port=0", f"--database-url={server.database_url}")
    for flags, cause in (((), "there is no key"), (("--secret-key=wrong",), "is not their key")):
        refused = server.command(*serve, *flags, timeout=60)
        assert refused.returncode == 1
        assert cause in refused.stderr and "--forget-unreadable-secrets" in refused.stderr
    assert not key.exists()
    assert server.start(SLIPSTREAM_SECRET_KEY=text).get("/variables/a")["value"] == "kept"
    server.stop()
    assert server.start("--forget-unreadable-secrets").get("/variables")["total_entries"] == 0


def test_a_triggers_text_creates_no_file_and_is_not_rendered(shared):
    marker = shared.scratch / "marker"
    shared.define(
        "triggered",
        """
        with DAG("triggered", schedule=None, default_args={"retries": 2}):
            BashOperator(task_id="pasted", bash_command="echo {{ dag_run.conf['x'] }}")
            BashOperator(task_id="passed", bash_command='echo "$X"', env={"X": "{{ params.x }}"})

            @task
            def listed(params):
                return [params["x"]]

            @task.bash
            def mapped(x):
                import shlex
                return f"echo {shlex.quote(x)}"

            @task
            def gathered(values):
                return list(values)

            gathered(mapped.expand(x=listed()))
        """,
        AIRFLOW,
    )
    for run_id, text in (("code", f"a; touch {marker}"), ("jinja", "{{ 7+7 }}"), ("plain", "안녕 world")):
        assert shared.run("triggered", run_id, conf={"x": text}) == (
            "failed" if run_id == "code" else "success"
        )
        assert shared.xcom("triggered", "passed", run_id) == text
        assert shared.xcom("triggered", "gathered", run_id) == [text]
        assert run_id == "code" or shared.xcom("triggered", "pasted", run_id) == text
    assert not marker.exists()
    assert shared.instances("triggered", "code")["pasted"]["try_number"] == 1
    assert "shell_quote" in shared.log("triggered", "pasted", "code")
