import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.common import export_files
from slipstream.common.connections import FIELDS
from slipstream.common.export_files import ExportError, Pool, Variable, connections_in, pools_in, variables_in

EMPTY = dict.fromkeys(FIELDS)
WAREHOUSE = EMPTY | {
    "conn_type": "postgres",
    "host": "db",
    "login": "me",
    "password": "p$ss #1/@한",
    "schema": "s",
    "port": 5432,
    "extra": '{"a": 1}',
}
URI = "postgres://me:p%24ss%20%231%2F%40%ED%95%9C@db:5432/s?__extra__=%7B%22a%22%3A+1%7D"
YAML = "wh:\n  conn_type: postgres\n  host: db\n  login: me\n  password: 'p$ss #1/@한'\n  schema: s\n  port: 5432\n"
LISTED = {"id": "3", "conn_id": "wh", **WAREHOUSE, "port": "5432", "extra": None, "extra_dejson": {"a": 1}}
FORMS = [
    ("c.json", json.dumps({"wh": WAREHOUSE}, indent=2)),
    ("c.json", json.dumps({"wh": URI})),
    ("c.json", json.dumps({"wh": [{"uri": URI}]})),
    ("c.json", json.dumps([LISTED])),
    ("c.yaml", YAML + "  extra: '{\"a\": 1}'\n"),
    ("c.YML", "---\n" + YAML + "  extra_dejson:\n    a: 1\n"),
    ("c.env", f"# ours\nwh={URI}\n"),
    ("c.env", f"wh={json.dumps(WAREHOUSE)}\n"),
    (".env.local", f"DEBUG=1\nexport AIRFLOW_CONN_WH='{URI}'  # main\nAIRFLOW_VAR_A=b\n"),
    ("c.env", f'wh = "{URI}"'),
]
NOISE = (
    "/lib/airflow/configuration.py:859 DeprecationWarning: The option has moved\n"
    "[\x1b[34m2024-03-01T10:00:00.000+0000\x1b[0m] {plugins.py:37} INFO - loaded\n"
    "2024-03-01T10:00:00.159405Z [warning  ] Connection schemes [airflow.models] loc=connection.py:292\n"
)
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "redirected": lambda text: f"{NOISE}{text}\n1 Connections successfully exported.\n".encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("name", "text"), FORMS)
def test_every_form_of_a_connection_reads_the_same(name, text, saved):
    assert connections_in(name, SAVED[saved](text)) == {"wh": WAREHOUSE}
    assert connections_in("-", SAVED[saved](text)) == {"wh": WAREHOUSE}


def values(name, text):
    return {key: variable.value for key, variable in variables_in(name, text.encode()).items()}


def test_values_that_are_not_text_become_json():
    text = 'Defaulted container "web"\n{"a": 1.10, "b": null, "c": true, "d": {"x": [1]}, "e": {"value": 1}}'
    assert values("v.json", text) == {
        "a": "1.10",
        "b": "null",
        "c": "true",
        "d": json.dumps({"x": [1]}, indent=2),
        "e": json.dumps({"value": 1}, indent=2),
    }


def test_airflow_3_wraps_values_to_describe_them():
    text = b'{"a": {"value": "x", "description": "why"}, "b": {"value": "y"}, "c": {"value": 1, "unit": "s"}}'
    assert variables_in("v.json", text) == {
        "a": Variable("x", "why"),
        "b": Variable("y"),
        "c": Variable(json.dumps({"value": 1, "unit": "s"}, indent=2)),
    }


@pytest.mark.parametrize("typed", ["007", "NO", "on", "1.10", "12:30", "2024-01-01", "1_000", "0x1F", "1e3"])
def test_yaml_scalars_stay_as_typed(typed):
    assert values("v.yaml", f"{typed}: {typed}") == {typed: typed}
    assert (
        connections_in("c.yaml", f"c: {{conn_type: a, password: {typed} }}".encode())["c"]["password"]
        == typed
    )


def test_yaml_inside_a_structure_and_merges():
    assert json.loads(values("v.yaml", "a: {ssl: no, zip: 007, n: 2}")["a"]) == {
        "ssl": False,
        "zip": "007",
        "n": 2,
    }
    found = connections_in("c.yaml", b"a: &base {conn_type: ftp, port: 21}\nb: {<<: *base, port: 22}")
    assert found["b"] == EMPTY | {"conn_type": "ftp", "port": 22}


def test_env_values():
    text = (
        "a=p$HOME#1=${B}\nb='x #y \\n'\nc=\"1\\n\\\"2\\\"\"\nd='two\nlines'\ne=\nf='it'\\''s'\ng=#fff\ne=\n"
    )
    expected = ["p$HOME#1=${B}", "x #y \\n", '1\n"2"', "two\nlines", "", "it's", "#fff"]
    assert values("v.env", text) == dict(zip("abcdefg", expected, strict=True))


def test_pools():
    exported = b'{"p": {"slots": 3, "description": "d", "include_deferred": true}, "q": {"slots": -1}}'
    assert pools_in("p.json", exported) == {"p": Pool(3, "d", True), "q": Pool(-1)}
    assert pools_in("-", b'[{"pool": "p", "slots": "3", "include_deferred": "False"}]') == {"p": Pool(3)}


BOMB = "a0: &a0 [hunter2]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("read", "name", "text", "why"),
    [
        (variables_in, "v.json", " \n", "it is empty"),
        (variables_in, "v.json", '{"a": "hunter2",\n}', "comma before"),
        (variables_in, "v.json", '{\n"a": {\n"b": "hunter2"}', "it ends too soon"),
        (variables_in, "v.json", '"a":\n{"b": "hunter2"}}', "more follows"),
        (variables_in, "v.json", '{"a": "hunter2"}\n{"b": 1}', "line 2, column 1"),
        (variables_in, "v.json", '{"a": "hunter2", "a": 1}', "'a' is there twice"),
        (variables_in, "v.json", "[" * 100_000, "nested too deeply"),
        (variables_in, "v.json", '[{"key": "a", "value": "***"}]', "in place of a secret"),
        (variables_in, "v.json", '[{"key": "a"}]', "has no value"),
        (variables_in, "v.yaml", "a: hunter2\na: b", "'a' is there twice"),
        (variables_in, "v.yaml", "a: 1\nb: *hunter2", "line 2 has a value that begins with"),
        (variables_in, "v.yaml", "a: &hunter2", "put it in quotes"),
        (variables_in, "v.yaml", "a: !hunter2", "put it in quotes"),
        (variables_in, "v.yaml", "a: {{ hunter2 }}", "put it in quotes"),
        (variables_in, "v.yaml", "a: @hunter2", "line 1, column 4 is not valid YAML"),
        (variables_in, "v.yaml", "a: hunter2\n---\nb: 1", "several YAML documents"),
        (variables_in, "v.yaml", BOMB, "aliases make it larger"),
        (variables_in, "v.env", "a=1\nhunter2", "line 2 is not NAME=value"),
        (variables_in, "v.env", "a=hunter2 # old", "quote the value"),
        (variables_in, "v.env", "a='hunter2", "does not close"),
        (variables_in, "v.env", "a=1\nb=hunter2\udce9", "line 2 is not UTF-8"),
        (connections_in, "c.env", "c=ftp://me:12#hunter2@host", "percent-encoded"),
        (connections_in, "c.env", "c=ftp://me:12/hunter2@host", "percent-encoded"),
        (connections_in, "c.env", "c=ftp://me:12?hunter2@host", "percent-encoded"),
        (connections_in, "c.env", "c=hunter2", "must begin with a type"),
        (connections_in, "c.env", 'c={"password": hunter2}', "JSON is malformed"),
        (connections_in, "c.yaml", "c: {conn_type: a, pass: hunter2}", "no field 'pass'"),
        (connections_in, "c.yaml", "c: {conn_type: a, port: hunter2}", "port must be a whole number"),
        (connections_in, "c.yaml", "c: {conn_type: a, extra: hunter2}", "extra must be a JSON object"),
        (pools_in, "p.json", '{"p": "hunter2"}', "pool 'p': it needs its slots"),
        (pools_in, "p.json", '{"p": {"slots": 1, "team_name": "a"}}', "belongs to a team"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_says_why_and_quotes_no_secret(read, name, text, why):
    with pytest.raises(ExportError) as refusal:
        read(name, text.encode(errors="surrogateescape"))
    assert str(refusal.value).startswith(f"{name}: ")
    assert why in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


texts = st.text() | st.sampled_from(["007", "1e3", "no", "null", "~", '{"value": 1}', "a\r\nb", "***"])
names = st.from_regex(r"[a-z0-9_.-]{1,8}", fullmatch=True)


@given(
    st.dictionaries(texts, st.builds(Variable, texts, st.none() | st.text(min_size=1))),
    st.sampled_from(["json", "yaml"]),
)
def test_variables_come_back_unchanged(variables, form):
    assert variables_in(f"v.{form}", export_files.variables_file(variables, form).encode()) == variables


@given(
    st.dictionaries(
        names,
        st.fixed_dictionaries(
            dict.fromkeys(FIELDS, st.none() | texts)
            | {
                "conn_type": names,
                "port": st.none() | st.integers(0, 65535),
                "extra": st.none() | st.dictionaries(texts, texts).map(json.dumps),
            }
        ),
        min_size=1,
    ),
    st.sampled_from(["json", "yaml", "env"]),
)
def test_connections_come_back_unchanged(connections, form):
    assert (
        connections_in(f"c.{form}", export_files.connections_file(connections, form).encode()) == connections
    )


@given(st.text("{}[]\"':,=#&*!-\\ \nab1"), st.sampled_from(["-", "a.json", "a.yaml", "a.env"]))
def test_any_text_is_read_or_refused(text, name):
    for read in (variables_in, connections_in, pools_in):
        try:
            assert isinstance(read(name, text.encode()), dict)
        except ExportError as error:
            assert str(error).startswith(name)
