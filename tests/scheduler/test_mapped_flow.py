"""Rules, branches and empty inputs around mapped tasks, through a real server."""

import json

import pytest

from tests.support.server import run_path, until

IMPORTS = "from slipstream import DAG, AirflowSkipException, EmptyOperator, TaskGroup, task, task_group\n"
S, F, K, U = "success", "failed", "skipped", "upstream_failed"

# What two rules make of one upstream that has succeeded, failed or been skipped.
VERDICTS = {"all_success": [S, U, K], "one_failed": [K, S, K]}


def states(server, dag_id, run_id="r"):
    """Each task's states, by map index."""
    found = {}
    instances = server.get(run_path(dag_id, run_id) + "/taskInstances?limit=10000")["task_instances"]
    for instance in sorted(instances, key=lambda instance: instance["map_index"]):
        if instance["state"] != "removed":
            found.setdefault(instance["task_id"], []).append(instance["state"])
    return found


def clear_and_finish(server, dag_id, run_id="r"):
    server.call("POST", run_path(dag_id, run_id) + "/clear", {"dry_run": False})
    return server.finish(dag_id, run_id)


def test_rules_in_a_mapped_group_see_only_their_index_also_after_a_clear(shared):
    source = f"""
    @task
    def ends():
        return ["succeed", "fail", "skip"]

    @task
    def act(end):
        if end != "succeed":
            raise ValueError() if end == "fail" else AirflowSkipException()

    @task_group(prefix_group_id=False)
    def each(end):
        acted = act(end)
        for rule in {list(VERDICTS)}:
            acted >> EmptyOperator(task_id=rule, trigger_rule=rule)
            with TaskGroup("in_" + rule):
                acted >> EmptyOperator(task_id="nested", trigger_rule=rule)

    with DAG("rules"):
        each.expand(end=ends())
    """
    shared.define("rules", source, IMPORTS)
    expected = {"ends": [S], "act": [S, F, K], **VERDICTS}
    expected |= {f"in_{rule}.nested": verdicts for rule, verdicts in VERDICTS.items()}
    shared.run("rules")
    assert states(shared, "rules") == expected
    clear_and_finish(shared, "rules")
    assert states(shared, "rules") == expected


@pytest.mark.parametrize("dialect", ["airflow2", "airflow3"])
def test_each_index_of_a_mapped_group_follows_its_own_choice(shared, dialect):
    source = f"""
    def step(name, rule="all_success"):
        return task(lambda: None, task_id=name, trigger_rule=rule)()

    @task_group(prefix_group_id=False)
    def each(kind):
        choose = task.branch(lambda kind: kind, task_id="choose")(kind)
        choose >> [step("A"), step("B")] >> step("join", "none_failed_min_one_success")
        only_a = task.short_circuit(lambda kind: kind == "A", task_id="only_a")(kind)
        only_a >> step("next") >> step("last", "all_done")

    with DAG("{dialect}", schedule=None, dialect="{dialect}"):
        each.expand(kind=["A", "B", "A"])
    """
    shared.define(dialect, source, IMPORTS)
    assert shared.run(dialect) == S
    expected = {name: [S, S, S] for name in ("choose", "only_a", "join")} | {"B": [K, S, K]}
    assert states(shared, dialect) == expected | {name: [S, K, S] for name in ("A", "next", "last")}


@pytest.fixture(scope="module")
def produced(shared):
    source = """
    @task
    def produce(params):
        if params["end"] == "skip":
            raise AirflowSkipException()
        if params["end"] == "shrink":
            return [1] if is_open("shrink") else [1, 2, 3]
        return {"empty": [], "none": None}[params["end"]]

    with DAG("produced"):
        items = produce()
        for rule in ("all_success", "all_done", "none_failed", "one_success", "none_failed_min_one_success"):
            task(lambda item: item, task_id=rule, trigger_rule=rule).expand(item=items)
    """
    shared.define("produced", source, IMPORTS)
    return shared


@pytest.mark.parametrize(
    ("end", "producer", "mapped", "run"),
    [("skip", K, K, S), ("empty", S, K, S), ("fail", F, U, F), ("none", F, U, F)],
)
def test_no_input_skips_a_mapped_task_and_failed_input_fails_it(produced, end, producer, mapped, run):
    assert produced.run("produced", end, conf={"end": end}) == run
    found = states(produced, "produced", end)
    assert found.pop("produce") == [producer]
    assert list(found.values()) == [[mapped]] * 5


def test_fewer_items_after_a_clear_leave_fewer_instances(produced):
    assert produced.run("produced", "shrink", conf={"end": "shrink"}) == S
    assert states(produced, "produced", "shrink")["all_done"] == [S, S, S]
    produced.open_gate("shrink")
    assert clear_and_finish(produced, "produced", "shrink") == S
    assert list(states(produced, "produced", "shrink").values()) == [[S]] * 6


def test_a_file_with_groups_branches_and_mapping_stays_cacheable(shared):
    source = """
    from slipstream import DAG, BashOperator, Param, setup, task, task_group, teardown

    @task
    def give(value=(1,)):
        return value

    @task_group
    def each(value):
        task.short_circuit(give.function)(value) >> give(value)

    with DAG("plain", params={"n": Param(1, type="integer")}), setup(give)() >> teardown(give)():
        each.expand(value=give().zip(give()))
        BashOperator.partial(task_id="bash").expand(bash_command=["true"])
    """
    shared.write("plain.py", source)
    until(lambda: shared.dag("plain"))
    query = "SELECT program FROM dag JOIN dag_version ON id = version WHERE dag.dag_id = 'plain'"
    assert json.loads(shared.sql(query)[0]["program"])["plain"]
    assert shared.run("plain") == S
