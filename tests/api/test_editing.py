"""Edits of masked values, and edits that two people make at once."""

import json
import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib import request
from urllib.error import HTTPError

import pytest

from tests.support.server import PASSWORD, run_path

RUN = "/api/v2" + run_path("edited", "r")
HOSTS = '[\n {"host": "eu", "password": "pw-of-eu", "n": 1.10},\n {"host": "us", "password": "pw-of-us", "tls": 0}\n]'


def send(server, method, path, body=None, if_match=None):
    """Returns the status and the ETag."""
    headers = {"Authorization": f"Bearer {server.token}"} | ({"If-Match": if_match} if if_match else {})
    data = body and json.dumps(body).encode()
    asked = request.Request(f"http://127.0.0.1:{server.port}{path}", data, headers, method=method)
    try:
        response = request.build_opener(request.ProxyHandler({})).open(asked)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers["ETag"]


def real(server, kind, key):
    return server.call("POST", f"/exports/{kind}", {"keys": [key]})[kind][0]


@pytest.fixture(scope="module")
def stocked(shared):
    shared.define("edited", 'with DAG("edited"): task(lambda: 1, task_id="t")()')
    assert shared.run("edited") == "success"
    shared.call("POST", "/variables", {"key": "both_token", "value": "first value"}, 201)
    shared.call("POST", "/connections", {"connection_id": "both", "conn_type": "http"}, 201)
    shared.call("POST", "/pools", {"name": "both", "slots": 1}, 201)
    shared.call("POST", "/users", {"username": "both", "password": PASSWORD, "role": "viewer"}, 201)
    return shared


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/api/v2/variables/both_token", "value"),
        ("/api/v2/connections/both", "password"),
        ("/api/v2/pools/both", "description"),
        ("/api/v2/users/both", "password"),
        (RUN, "note"),
        (RUN.replace("v2", "v1"), "note"),
        (f"{RUN}/taskInstances/t", "note"),
        (f"{RUN}/taskInstances/t/xcomEntries/return_value", "value"),
    ],
)
def test_of_those_who_edit_the_same_version_one_wins(stocked, path, field):
    _, first = send(stocked, "GET", path)
    with ThreadPoolExecutor(4) as people:
        edits = [{field: f"{path}, edit {number}"} for number in range(4)]
        answers = sorted(people.map(lambda edit: send(stocked, "PATCH", path, edit, first), edits))
    assert [status for status, _ in answers] == [200, 412, 412, 412]
    second = answers[0][1]
    assert send(stocked, "GET", path)[1] == second != first
    assert send(stocked, "DELETE", path, None, first)[0] in (412, 405)
    assert send(stocked, "PATCH", path, {field: "from behind a proxy"}, f"W/{second}")[0] == 200
    assert send(stocked, "PATCH", path, {field: "with a malformed tag"}, "malformed")[0] == 412
    assert send(stocked, "PATCH", path, {field: "from Airflow's client"})[0] == 200


def test_a_notes_etag_outlasts_other_changes_and_a_refusal_changes_nothing(stocked):
    _, etag = send(stocked, "GET", RUN)
    assert send(stocked, "PATCH", RUN, {"state": "failed"})[0] == 200
    assert send(stocked, "PATCH", RUN, {"note": "mine"}, etag)[0] == 200
    assert send(stocked, "PATCH", RUN, {"state": "success", "note": "theirs"}, etag)[0] == 412
    run = stocked.get(run_path("edited", "r"))
    assert (run["state"], run["note"]) == ("failed", "mine")
    bulk = {"actions": [{"action": "delete", "entities": ["both"]}]}
    assert send(stocked, "PATCH", "/api/v2/pools", bulk, etag)[0] == 412
    assert stocked.get("/pools/both")


@pytest.mark.parametrize("way", ["patch", "update", "overwrite", "set", "import"])
def test_a_password_stays_with_its_host_by_every_route(shared, way):
    def put(value):
        body = {"key": way, "value": value}
        if way == "patch":
            return shared.request("PATCH", f"/api/v2/variables/{way}", body).status == 200
        if way in ("set", "import"):
            arguments = ("set", way, value) if way == "set" else ("import", "-")
            return shared.command("variables", *arguments, input=json.dumps({way: value})).returncode == 0
        action = {"action": "update"} if way == "update" else {"action": "create", "action_on_existence": way}
        return (
            shared.request("PATCH", "/api/v2/variables", {"actions": [action | {"entities": [body]}]}).status
            == 200
        )

    def edited(text):
        first, second = re.findall("{.*}", text)
        return f"[{second.replace(': 0', ': false')},  {first}]"

    masked = shared.call("POST", "/variables", {"key": way, "value": HOSTS}, 201)["value"]
    assert masked == re.sub("pw-of-..", "***", HOSTS)
    assert not put(masked.replace('"us"', '"asia"'))
    assert put(edited(masked))
    assert real(shared, "variables", way)["value"] == edited(HOSTS)


def test_an_extra_is_merged_alike_and_stars_are_stored_only_if_they_are_meant(shared):
    body = {
        "connection_id": "hosts",
        "conn_type": "fs",
        "password": "a password",
        "extra": f'{{"at": {HOSTS}}}',
    }
    masked = shared.call("POST", "/connections", body, 201)
    eu, us = json.loads(masked["extra"])["at"]
    shared.call("PATCH", "/connections/hosts", {"extra": {"at": [us, eu]}})
    assert json.loads(real(shared, "connections", "hosts")["extra"])["at"] == json.loads(HOSTS)[::-1]
    shared.call("POST", "/connections/test", masked | {"extra": {"at": [us | {"host": "asia"}]}}, 422)

    for copy in (masked, masked | {"password": None}, masked | {"extra": None}):
        for path in ("/connections", "/connections/test"):
            shared.call("POST", path, copy | {"connection_id": "copy"}, 422)
    shared.call("POST", "/variables", {"key": "copy", "value": [eu]}, 422)
    shared.call("POST", "/variables", {"key": "copy_token", "value": "***"}, 422)
    shared.call("PATCH", "/connections/hosts", {"password": "a***b"}, 422)
    shared.call("PATCH", "/connections/hosts", {"password": "a***b", "verbatim": True})
    assert real(shared, "connections", "hosts")["password"] == "a***b"
    assert shared.command("variables", "set", "copy_token", "***", "--verbatim").returncode == 0
    assert real(shared, "variables", "copy_token")["value"] == "***"


def test_clearing_does_not_put_stars_in_place_of_a_notes_secret(stocked):
    stocked.call("POST", "/variables", {"key": "noted_token", "value": "a noted secret"}, 201)
    stocked.call("PATCH", run_path("edited", "r") + "/taskInstances/t", {"note": "used a noted secret"})
    clear = {"dag_run_id": "r", "dry_run": False, "only_failed": False, "note": "used ***"}
    stocked.call("POST", "/dags/edited/clearTaskInstances", clear, 422)


def test_the_command_line_edits_real_values_and_keeps_the_losers_text(shared, tmp_path, monkeypatch):
    def edit(*arguments, old, new, meanwhile="pass"):
        script = f"""
            import pathlib, subprocess, sys
            path = pathlib.Path(sys.argv[1])
            path.write_text(path.read_text().replace({old!r}, {new!r}).rstrip() + "\\n")
            {meanwhile}
        """
        (tmp_path / "editor.py").write_text(textwrap.dedent(script))
        return shared.command(*arguments)

    monkeypatch.setenv("VISUAL", f"{sys.executable} {tmp_path}/editor.py")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    shared.call("POST", "/variables", {"key": "typed", "value": HOSTS}, 201)
    assert edit("variables", "edit", "typed", old="pw-of-us", new="a***b").returncode == 0
    assert real(shared, "variables", "typed")["value"] == HOSTS.replace("pw-of-us", "a***b")

    rival = "subprocess.run([sys.executable, '-m', 'slipstream', 'variables', 'set', 'typed', 'theirs'])"
    lost = edit("variables", "edit", "typed", old="pw-of-eu", new="mine", meanwhile=rival)
    assert lost.returncode == 1 and "somebody has changed the variable" in lost.stderr
    kept = Path(lost.stderr.split()[-1])
    assert '"mine"' in kept.read_text() and kept.stat().st_mode & 0o777 == 0o600
    assert real(shared, "variables", "typed")["value"] == "theirs"

    body = {
        "connection_id": "typed",
        "conn_type": "http",
        "password": "pw-of-us",
        "extra": f'{{"at": {HOSTS}}}',
    }
    shared.call("POST", "/connections", body, 201)
    assert edit("connections", "edit", "typed", old="pw-of-us", new="rotated").returncode == 0
    stored = real(shared, "connections", "typed")
    assert (stored["password"], stored["extra"]) == ("rotated", body["extra"].replace("pw-of-us", "rotated"))
