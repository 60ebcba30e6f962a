"""Each limit applies at exactly its number, through every interface, and is named in the error."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slipstream.common import conf, limits
from slipstream.common.limits import MB
from tests.support.server import NATIVE, run_path, until

pytestmark = pytest.mark.slow

IMPORTS = NATIVE + (
    "from slipstream import Asset, TaskGroup, Variable, cross_downstream, task_group\n"
    "from airflow.operators.trigger_dagrun import TriggerDagRunOperator\n"
)
TARGET = "with DAG('target'):\n    EmptyOperator(task_id='t')"


def nested(depth):
    return json.loads('{"a":' * depth + "0" + "}" * depth)


def problem(response):
    assert response.status == 422, response.body
    return response.body["detail"][0]["msg"]


def test_the_table_in_the_docs_has_the_modules_numbers_in_its_order():
    page = Path(__file__).parents[2].joinpath("docs/promises.md").read_text().partition("## Limits")[2]
    rows = re.findall(r"^\|.*\| ([\d,]+)( MB)? \|.*\|$", page, re.MULTILINE)
    stated = [int(number.replace(",", "")) * (MB if unit else 1) for number, unit in rows]
    assert stated == [value for name, value in vars(limits).items() if name.isupper() and name != "MB"]


tricky_text = st.text('[]{}"\\é\n', max_size=6)


@given(st.recursive(tricky_text, lambda inner: st.lists(inner) | st.dictionaries(tricky_text, inner)))
def test_depth_is_read_from_the_text_alone(value):
    def depth(part):
        if isinstance(part, str):
            return 0
        return 1 + max(map(depth, part.values() if isinstance(part, dict) else part), default=0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conf, "_CHUNK_BYTES", 3)
        assert conf.depth_of(json.dumps(value, ensure_ascii=False).encode()) == depth(value)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_trigger_is_taken_up_to_each_limit_and_no_further(shared, version):
    shared.define("target", TARGET)

    def post(body):
        return shared.request("POST", f"/api/{version}/dags/target/dagRuns", body)

    def of_size(size):
        return b'{"conf":{"a":"' + b"x" * (size - 17) + b'"}}'

    assert post(of_size(limits.REQUEST_BYTES)).status == 200
    too_large = post(of_size(limits.REQUEST_BYTES + 1))
    assert (too_large.status, "limit of 8 MB" in too_large.body["detail"]) == (413, True)

    longest = {"conf": nested(100), "note": "n" * 10_000, "dag_run_id": version * 125}
    assert post(longest).body.items() >= longest.items()
    assert "more than 100 deep" in problem(post({"conf": nested(101)}))
    assert "more than 100 deep" in problem(post(b'{"conf":{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}}"))
    assert "up to 10000" in problem(post({"note": "n" * 10_001}))
    assert "1 to 250" in problem(post({"dag_run_id": "r" * 251}))
    assert "4,300 digits" in problem(post(b'{"conf":{"a":' + b"7" * 4301 + b"}}"))
    assert post({"conf": {"a": "7" * 4301}}).status == 200


def test_a_command_names_the_limit(shared):
    shared.define("target", TARGET)
    for command in (["dags", "trigger", "target"], ["run", str(shared.dags / "target.py")]):
        refused = shared.command(*command, "--conf", json.dumps(nested(101)))
        assert refused.returncode
        assert "more than 100 deep" in refused.stderr


def test_a_variable_is_refused_before_indenting_has_multiplied_it(shared):
    gigabytes_when_indented = b"[" * 500 + b"0," * 2_000_000 + b"0" + b"]" * 500
    body = b'{"key":"deep","value":' + gigabytes_when_indented + b"}"
    assert "limit of 1,048,576" in problem(shared.request("POST", "/api/v2/variables", body))
    shared.call("POST", "/variables", {"key": "k" * 250, "value": "x" * limits.SETTING_LENGTH}, 201)


def test_a_bulk_request_counts_the_entities_of_all_its_actions(shared):
    half = {"action": "delete", "action_on_non_existence": "skip", "entities": ["absent"] * 50_000}
    shared.call("PATCH", "/variables", {"actions": [half, half]})
    over = {"actions": [half, half, half | {"entities": ["one more"]}]}
    assert "limit of 100,000 entities" in problem(shared.request("PATCH", "/api/v2/variables", over))


@pytest.fixture(scope="module")
def attempt(shared):
    """Runs an expression in a task, and returns the task's state and log."""
    shared.define("target", TARGET)
    source = """
        def nested(depth):
            value = 0
            for _ in range(depth):
                value = {"a": value}
            return value

        with DAG("asks"):
            @task(outlets=[Asset("one"), Asset("two")])
            def asks(**context):
                def trigger(**given):
                    TriggerDagRunOperator(task_id="x", trigger_dag_id="target", **given).execute(context)

                def describe(size):
                    for name in ("one", "two"):
                        context["outlet_events"][Asset(name)].extra = {"a": "x" * size}

                return eval(context["params"]["code"], globals() | locals() | {"ti": context["ti"]})

            asks()
    """
    shared.define("asks", source, IMPORTS)

    def run(code):
        run_id = shared.trigger("asks", None, conf={"code": code})["dag_run_id"]
        return shared.finish("asks", run_id), shared.log("asks", "asks", run_id)

    return run


@pytest.mark.parametrize(
    ("code", "limit", "named"),
    [
        ("trigger(conf={{'a': 'x' * ({} - 9)}})", limits.CONF_BYTES, "limit of 8 MB"),
        ("trigger(conf=nested({}))", 100, "more than 100 deep"),
        ("trigger(note='n' * {})", 10_000, "limit of 10,000 characters"),
        ("ti.xcom_push('k' * {}, 1)", 512, "1 to 512 characters"),
        ("ti.xcom_push('k', nested({}))", 100, "nested over 100 deep"),
        ("nested({})", 100, "nested over 100 deep"),
        ("Variable.set('v', 'x' * {})", limits.SETTING_LENGTH, "limit of 1,048,576 characters"),
        ("Variable.set('v' * {}, 'x')", 250, "1 to 250 characters"),
        ("Variable.set('v', 'x', description='d' * {})", 10_000, "limit of 10,000 characters"),
    ],
)
def test_a_task_may_go_up_to_each_limit_and_no_further(attempt, code, limit, named):
    assert attempt(code.format(limit))[0] == "success"
    state, log = attempt(code.format(limit + 1))
    assert state == "failed"
    assert named in log


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("trigger(conf=nested(50_000))", "more than 100 deep"),
        ("'x' * (64 << 20)", "limit of 64 MB"),
        ("describe(32 << 20)", "together over the limit of 64 MB"),
    ],
)
def test_what_is_far_too_much_fails_its_task_by_name(attempt, code, named):
    state, log = attempt(code)
    assert state == "failed"
    assert named in log.splitlines()[-1]


def test_a_large_conf_goes_only_to_the_tasks_that_read_it_and_is_masked_there(shared):
    shared.call("POST", "/variables", {"key": "password", "value": "open sesame"}, 201)
    source = """
        with DAG("large"):
            @task
            def ignores(dag_run):
                return len(dag_run.info.conf), "conf_text" in vars(dag_run)

            @task
            def reads(params):
                print("got", params["word"])
                return len(params["rows"])

            ignores(), reads()
            BashOperator(task_id="renders", bash_command="echo {{ dag_run.conf.rows | length }}")
    """
    shared.define("large", source)
    assert shared.run("large", conf={"word": "open sesame", "rows": ["row"] * 50_000}) == "success"
    returned = [shared.xcom("large", task_id) for task_id in ("ignores", "reads", "renders")]
    assert returned == [[0, False], 50_000, "50000"]
    assert "got ***" in shared.log("large", "reads")


def test_a_pull_of_more_than_one_reply_holds_arrives_whole_and_in_order(shared):
    source = """
        with DAG("pulls"):
            @task
            def make(letter):
                return letter * (17 << 20)

            @task
            def gather(texts, ti):
                assert list(texts) == ti.xcom_pull(task_ids="make")
                return [(text[0], len(text) >> 20) for text in texts]

            gather(make.expand(letter=["a", "b", "c"]))
    """
    shared.define("pulls", source)
    assert shared.run("pulls") == "success"
    assert shared.xcom("pulls", "gather") == [["a", 17], ["b", 17], ["c", 17]]


GROUPS = """
    group = None
    for level in range({}):
        group = TaskGroup(f"g{{level}}", parent_group=group, prefix_group_id=False)
    EmptyOperator(task_id="t", task_group=group)
"""
ALL_TO_ALL = """
    sides = [[EmptyOperator(task_id=f"{side}{i}") for i in range(1001)] for side in "ab"]
    cross_downstream(*sides)
    raise AssertionError("they were drawn")
"""
GROUP_TO_GROUP = """
    sides = [TaskGroup("a"), TaskGroup("b")]
    [EmptyOperator(task_id=f"t{i}", task_group=side) for i in range(1001) for side in sides]
    sides[0] >> sides[1]
    raise AssertionError("they were drawn")
"""
SHORT_CIRCUITS = """
    steps = [task.short_circuit(bool, task_id=f"t{n}")() for n in range(3200)]
    for above, below in zip(steps, steps[1:]):
        above >> below
"""
PRODUCT = """
    task(lambda a, b, c: None, task_id="t").expand(a=range(50), b=range(50), c=range(50))
"""


def test_a_file_past_a_limit_gets_an_import_error_that_names_it(shared):
    cases = {
        "groups.py": (GROUPS.format(129), "limit of 128 deep"),
        "lists.py": (ALL_TO_ALL, "1,002,001 dependencies, and the limit is 1,000,000"),
        "blocks.py": (GROUP_TO_GROUP, "1,002,001 dependencies, and the limit is 1,000,000"),
        "skips.py": (SHORT_CIRCUITS, "5,118,400 tasks below them in all, and the limit is 5,000,000"),
        "product.py": (PRODUCT, "125,000 elements exceeds the limit of 100,000"),
        "long.py": ("\n    pass\n" + "#" * limits.FILE_BYTES, "limit of 32 MB"),
    }
    for name, (body, _) in cases.items():
        shared.write(name, f"{IMPORTS}with DAG('over'):{body}".encode())
    until(lambda: cases.keys() <= shared.import_errors().keys(), "the import errors")
    errors = shared.import_errors()
    for name, (_, named) in cases.items():
        assert named in errors[name]["cause"]


def test_the_deepest_groups_run_and_are_shown(shared):
    shared.define("deep", "with DAG('deep'):" + GROUPS.format(128), IMPORTS)
    assert shared.run("deep") == "success"
    assert len(shared.get("/dags/deep/structure")["groups"]) == 128
    shared.get(run_path("deep", "r") + "/progress")


def test_a_product_of_outputs_that_is_too_wide_fails_the_mapped_task(shared):
    source = """
        with DAG("too_wide"):
            numbers = task(lambda: list(range(317)), task_id="numbers")()
            task(lambda a, b: None, task_id="pairs").expand(a=numbers, b=numbers)
    """
    shared.define("too_wide", source)
    assert shared.run("too_wide") == "failed"
    assert "100,489 instances; the limit is 100,000" in json.dumps(shared.instances("too_wide")["pairs"])


def test_the_list_of_tasks_does_not_multiply_large_params(shared):
    source = """
        with DAG("wordy", params={"text": "x" * (1 << 20)}):
            [EmptyOperator(task_id=f"t{i}") for i in range(64)]
    """
    shared.define("wordy", source)
    assert [task["params"] for task in shared.get("/dags/wordy/tasks")["tasks"]] == [None] * 64
    assert len(shared.get("/dags/wordy/details")["params"]["text"]["value"]) == MB
