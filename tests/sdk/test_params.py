"""Typed params, and what is shown of a try."""

import json
from datetime import datetime

import pytest

from slipstream import DAG, BashOperator, EmptyOperator, Param, task
from slipstream.common.errors import InvalidError
from slipstream.core.dag.params import check_conf
from tests.sdk.rig import spec_of

PARAMS = {
    "name": Param(type="string"),
    "n": Param(1, type="integer", maximum=5),
    "day": Param("2024-01-01", type="string", format="date"),
    "at": Param(None, type=["null", "string"], format="date-time"),
    "tags": Param(["a"], type="array", items={"enum": ["a", "b"]}),
    "linked": Param(None, schema={"anyOf": [{"type": "null"}, {"$ref": "#/nowhere"}]}),
    "free": datetime(2024, 1, 1),
}


def refusal(params, conf):
    try:
        check_conf(spec_of(DAG("d", params=params)).params, json.dumps(conf))
    except InvalidError as error:
        return str(error)


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"n": 6}, "conf.n: 6 is greater than the maximum of 5"),
        ({"day": "2024-02-30"}, "conf.day: '2024-02-30' is not a 'date'"),
        ({"at": "2024-01-01 10:00"}, "conf.at: '2024-01-01 10:00' is not a 'date-time'"),
        ({"tags": ["a", "c"]}, "conf.tags: 'c' is not one of ['a', 'b'] (at value[1])"),
        ({"linked": 1}, "conf.linked: its schema refers to '/nowhere', which it does not contain"),
        ({"at": "2024-01-01T10:00:00Z", "free": [], "other": 1}, None),
    ],
)
def test_a_trigger_is_checked_against_the_schemas(conf, message):
    assert refusal(PARAMS, {"name": "x"} | conf) == message


def test_a_param_is_required_if_its_default_is_missing_or_does_not_fit():
    assert refusal({"a": Param()}, {}) == "conf.a: it has no default, so a value is required"
    assert refusal({"a": Param(None, type="string")}, {}).startswith("conf.a: a value is required")
    assert refusal({"a": Param(None, type="string")}, {"a": ""}) is None


def test_a_long_value_does_not_hide_the_reason():
    message = refusal({"a": Param(1, type="integer")}, {"a": "x" * 100_000})
    assert len(message) < 600
    assert message.endswith("is not of type 'integer'")


def test_a_scheduled_dag_needs_defaults_that_fit_and_another_is_warned():
    params = {"n": Param("one", type="integer")}
    with pytest.raises(Exception, match="needs a valid default for 'n': 'one' is not of type"):
        spec_of(DAG("d", schedule="@daily", start_date=datetime(2024, 1, 1), params=params))
    assert "each trigger must give the param 'n'" in spec_of(DAG("d", params=params)).warnings[0]


def test_a_tasks_own_params_are_checked_when_it_runs(rig):
    with DAG("d", params={"n": Param(1, maximum=5)}) as dag:
        task(lambda: 1, task_id="own", params={"m": Param(1, maximum=2)})()
        task(lambda: 1, task_id="overriding", params={"n": 9})()
    assert rig.result(dag, "own") == 1
    assert "'m' is not valid: 3 is greater" in rig.error(dag, "own", conf={"m": 3})
    assert "'n' is not valid: 9 is greater" in rig.error(dag, "overriding")


def test_rendered_fields_are_reported_shortened_even_when_the_task_fails(rig):
    with DAG("d") as dag:
        BashOperator(task_id="bash", bash_command="exit 1 # {{ ds }}")
        task(lambda *_, **__: 1, task_id="long")(list(range(100_000)), when=datetime(2024, 1, 1))
        task(lambda: 1, task_id="bare")()
        EmptyOperator(task_id="empty")
    assert json.loads(rig.attempt(dag, "bash").rendered)["bash_command"] == "exit 1 # 2024-03-10"
    fields = json.loads(rig.attempt(dag, "long").rendered)
    assert (len(fields["op_args"]), fields["op_args"][:9]) == (4096, "[[0, 1, 2")
    assert fields["op_kwargs"] == {"when": "2024-01-01 00:00:00"}
    assert rig.attempt(dag, "bare").rendered is rig.attempt(dag, "empty").rendered is None


def test_log_url_names_the_try(rig, monkeypatch):
    monkeypatch.setenv("SLIPSTREAM_BASE_URL", "https://example.com/s/")
    with DAG("d") as dag:
        task(lambda ti: ti.log_url, task_id="t")()
    url = "https://example.com/s/dags/d/runs/a%2Fb%2B/tasks/t?try_number=1"
    assert rig.result(dag, "t", run_id="a/b+") == url


INTEGER, NUMBER = {"type": "integer"}, {"type": "number"}
SHAPES = [
    {"properties": {"kind": {"const": "count"}, "n": INTEGER, "m": INTEGER}},
    {"properties": {"kind": {"const": "share"}, "n": NUMBER, "m": INTEGER}},
]


@pytest.mark.parametrize(
    ("schema", "given", "received"),
    [
        (INTEGER, 5.0, 5),
        (NUMBER, 5.0, 5.0),
        ({"type": ["null", "integer"]}, -1e3, -1000),
        ({"type": ["integer", "number"]}, 5.0, 5.0),
        ({"enum": [True, 1, 2.5]}, 1.0, 1),
        ({"enum": [[1, 2], "all"]}, [1.0, 2.0], [1, 2]),
        ({"type": "array", "items": {"items": INTEGER}}, [[1.0], [2, 3.0]], [[1], [2, 3]]),
        ({"prefixItems": [NUMBER], "items": INTEGER}, [1.0, 2.0], [1.0, 2]),
        (
            {"properties": {"a": NUMBER}, "additionalProperties": INTEGER},
            {"a": 1.0, "b": 2.0},
            {"a": 1.0, "b": 2},
        ),
        ({"anyOf": [{"type": "string"}, {"$ref": "#/$defs/n"}], "$defs": {"n": INTEGER}}, 5.0, 5),
        ({"oneOf": SHAPES}, {"kind": "share", "n": 1.0, "m": 2.0}, {"kind": "share", "n": 1.0, "m": 2}),
        ({"title": "Any integer"}, 5.0, 5.0),
    ],
)
def test_a_whole_float_reaches_the_task_as_the_integer_that_the_schema_asks_for(rig, schema, given, received):
    def show(name):
        return lambda params, dag_run: [repr(params[name]), repr(dag_run.conf.get(name))]

    with DAG("d", params={"p": Param(given, schema=schema)}) as dag:
        task(show("p"), task_id="of_dag")()
        task(show("own"), task_id="of_task", params={"own": Param(schema=schema)})()
    assert rig.result(dag, "of_dag", conf={"p": given}) == [repr(received)] * 2
    assert rig.result(dag, "of_dag")[0] == repr(received)
    assert rig.result(dag, "of_task", conf={"own": given})[0] == repr(received)


def test_a_float_that_may_have_been_rounded_is_no_integer():
    params = {"id": Param(1, type="integer")}
    assert refusal(params, {"id": 9007199254740993.0}).endswith("is not of type 'integer'")
    assert refusal(params, {"id": 9007199254740993}) is None
