"""The commands for variables, connections and pools."""

import json

import pytest
import yaml

from tests.cli.kit import data, refusal, rows, succeeds

AWKWARD = {
    "api_token": "p$ss #1 한\r\n\x1b[0m",
    "limits": '{"rows":1.10,  "password": "hunter22"}',
    "wrapped": '{"value": 1, "description": "mine"}',
    "zip": "007",
    "empty": "",
}


def test_variables_are_real_when_asked_for_and_masked_in_lists(shared):
    succeeds(shared, "variables", "set", "db_password", "hunter22", "--description", "ours")
    assert shared.command("variables", "set", "db_password", input="hunter23\n").returncode == 0
    succeeds(shared, "variables", "set", "offset", "-1")
    assert succeeds(shared, "variables", "get", "db_password") == "hunter23\n"
    assert succeeds(shared, "variables", "get", "offset", "--json") == "-1\n"
    assert "db_password *** ours" in rows(succeeds(shared, "variables", "list"))
    listed = json.loads(succeeds(shared, "variables", "list", "--show-values", "-o", "json"))
    assert {"key": "db_password", "val": "hunter23"} in listed
    assert refusal(shared.command("variables", "get", "ofset")).endswith("did you mean 'offset'?")
    assert shared.command("variables", "set", "offset", "--descripton").returncode == 2
    succeeds(shared, "variables", "delete", "offset")
    assert succeeds(shared, "variables", "get", "offset", "-d", "none") == "none\n"


@pytest.mark.parametrize("name", ["v.json", "v.yaml"])
def test_variables_survive_an_export_and_an_import(shared, tmp_path, name):
    entities = [
        {"key": key, "value": value, "description": key if len(key) > 5 else None}
        for key, value in AWKWARD.items()
    ]
    shared.call("PATCH", "/variables", {"actions": [{"action": "create", "entities": entities}]})
    before, file = shared.call("POST", "/exports/variables"), tmp_path / name
    file.touch(0o644)
    succeeds(shared, "variables", "export", file)
    assert file.stat().st_mode & 0o777 == 0o600
    deletion = {"actions": [{"action": "delete", "entities": [*AWKWARD]}]}
    shared.call("PATCH", "/variables", deletion)
    succeeds(shared, "variables", "import", file)
    assert shared.call("POST", "/exports/variables") == before
    assert {v["key"]: v["value"] for v in before["variables"]}.items() >= AWKWARD.items()
    shared.call("PATCH", "/variables", deletion)


def test_an_import_takes_all_or_nothing(shared):
    def imported(text, *flags):
        return shared.command("variables", "import", "-", *flags, input=text)

    assert imported("kept=1").stdout == "Imported 1 variable.\n"
    assert "exist already: 'kept'" in refusal(imported("new=1\nkept=2", "-a", "fail"))
    assert "variable 'a\\tb': key: " in refusal(imported('{"new": 1, "a\\tb": 2}'))
    shared.call("GET", "/variables/new", status=404)
    done = imported("new=1\nkept=2", "-a", "skip", "--json")
    assert json.loads(done.stdout) == {"imported": ["new"], "skipped": ["kept"]}
    assert shared.get("/variables/kept")["value"] == "1"


def test_connections(shared, tmp_path):
    uri = "postgres://me:p%24ss%20%231@db:5432/main?sslmode=require"
    succeeds(shared, "connections", "add", "wh", "--conn-uri", uri, "--conn-description", "ours")
    assert "already" in refusal(shared.command("connections", "add", "wh", "--conn-type", "ftp"))
    assert "Password ***" in rows(succeeds(shared, "connections", "get", "wh"))
    (record,) = yaml.safe_load(succeeds(shared, "connections", "get", "wh", "-o", "yaml"))
    assert (record["password"], record["get_uri"], record["port"]) == ("p$ss #1", uri, "5432")
    assert "p$ss" not in succeeds(shared, "connections", "list", "-o", "json")

    before = shared.call("POST", "/exports/connections")
    for name, *flags in (["c.json"], ["c.yaml"], ["c.env", "--serialization-format", "json"]):
        succeeds(shared, "connections", "export", tmp_path / name, *flags)
        shared.call("PATCH", "/connections/wh", {"password": "other", "description": None})
        succeeds(shared, "connections", "import", tmp_path / name, "--overwrite")
        assert shared.call("POST", "/exports/connections") == before
    assert data(shared, "connections", "import", tmp_path / "c.json")["skipped"] == ["wh"]
    assert succeeds(shared, "connections", "export", "-", "--file-format", "env") == f"wh={uri}\n"


def test_testing_a_connection_exits_by_its_outcome(shared, tmp_path):
    for conn_id, conn_type in (("files", "fs"), ("odd", "unheard_of")):
        fields = json.dumps({"conn_type": conn_type, "extra": {"path": str(tmp_path)}})
        succeeds(shared, "connections", "add", conn_id, "--conn-json", fields)
    assert succeeds(shared, "connections", "test", "files").startswith("files works")
    assert shared.command("connections", "test", "odd").returncode == 1
    for conn_id in ("files", "odd"):
        succeeds(shared, "connections", "delete", conn_id)


def test_pools(shared, tmp_path):
    assert rows(succeeds(shared, "pools", "set", "wide", "-1", "ours"))[1] == "wide no limit 0 0 ours"
    exported = succeeds(shared, "pools", "export", "-")
    assert json.loads(exported)["wide"] == {"slots": -1, "description": "ours", "include_deferred": False}
    (file := tmp_path / "p.json").write_text(exported.replace("false", "true").replace("wide", "copy"))
    assert "add --ignore-include-deferred" in refusal(shared.command("pools", "import", file))
    succeeds(shared, "pools", "import", file, "--ignore-include-deferred")
    assert rows(succeeds(shared, "pools", "get", "copy", "-o", "plain")) == [
        "pool slots description include_deferred",
        "copy -1 ours False",
    ]
    assert refusal(shared.command("pools", "delete", "wid")).endswith("did you mean 'wide'?")
