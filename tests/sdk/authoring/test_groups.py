"""Task groups, setups and teardowns, as graphs."""

import pytest

from slipstream import DAG, EmptyOperator, Label, TaskGroup, setup, task, task_group, teardown
from tests.sdk.rig import edges, spec_of


def empty(name, **options):
    return EmptyOperator(task_id=name, **options)


@task
def step(value=None):
    return value


def test_groups_prefix_ids_and_hand_down_defaults():
    with DAG("d", default_args={"owner": "dag", "retries": 1}) as dag:
        with TaskGroup("outer", default_args={"owner": "outer"}, tooltip="tip"):
            empty("a")
            with TaskGroup("flat", prefix_group_id=False, default_args={"retries": 2}) as flat:
                empty("b")
        empty("c", task_group=flat, retries=3)
        empty("a")
    spec = spec_of(dag)
    assert {t.task_id: (t.group, t.owner, t.retries) for t in spec.tasks} == {
        "a": (None, "dag", 1),
        "outer.a": ("outer", "outer", 1),
        "b": ("outer.flat", "outer", 2),
        "c": ("outer.flat", "outer", 3),
    }
    assert [(g.group_id, g.parent, g.tooltip) for g in spec.groups] == [
        ("outer", None, "tip"),
        ("outer.flat", "outer", ""),
    ]


def test_repeated_calls_get_suffixes_within_their_group():
    @task_group
    def inner():
        step(), step()

    with DAG("d") as dag, TaskGroup("g"):
        inner(), inner(), inner()
    assert dag.task_ids == [f"g.inner{a}.step{b}" for a in ("", "__1", "__2") for b in ("", "__1")]


def test_a_subclass_fills_itself():
    class Pair(TaskGroup):
        def __init__(self, group_id, **kwargs):
            super().__init__(group_id=group_id, **kwargs)
            step.override(task_group=self)() >> empty("end", task_group=self)

    dag = DAG("d")
    Pair("x", dag=dag) >> Pair("y", dag=dag)
    assert edges(dag) == {"x.step>x.end", "x.end>y.step", "y.step>y.end"}


def test_edges_reach_a_groups_ends_and_pass_through_an_empty_one():
    with DAG("d") as dag:
        with TaskGroup("g") as group:
            [empty("a"), empty("b")] >> empty("c")
        empty("start") >> Label("go") >> group >> TaskGroup("nothing") >> empty("end")
    assert edges(dag) == {"start>g.a", "start>g.b", "g.a>g.c", "g.b>g.c", "g.c>end"}
    assert spec_of(dag).tasks[0].edge_labels == {"g.a": "go", "g.b": "go"}


def test_a_label_that_leaves_a_group_starts_from_its_last_tasks_as_in_airflow():
    with DAG("d") as dag:
        with TaskGroup("g"):
            (first := empty("a")) >> Label("within") >> empty("b")
        first >> Label("out") >> empty("c")
    assert edges(dag) == {"g.a>g.b", "g.b>c"}


def test_what_follows_a_group_waits_for_its_work_and_not_its_teardown():
    with DAG("d") as dag:
        with TaskGroup("g", prefix_group_id=False) as group:
            (up := empty("up")) >> empty("work") >> empty("down").as_teardown(setups=up)
        group >> empty("next")
    assert edges(dag) == {"up>work", "work>down", "up>down", "work>next"}
    assert [(t.role, t.trigger_rule) for t in spec_of(dag).tasks if t.role] == [
        ("setup", "all_success"),
        ("teardown", "all_done_setup_success"),
    ]


def test_blocks_put_their_work_between_setup_and_teardown_and_nest():
    up, down = setup(step), teardown(on_failure_fail_dagrun=True)(step)
    with DAG("d") as dag:
        earlier = empty("earlier")
        with up.override(task_id="S")() >> down.override(task_id="T")() as block:
            empty("a") >> empty("b")
            block.add_task(earlier)
            with empty("t").as_teardown(setups=empty("s")):
                step()
    outer = {"S>T", "S>a", "a>b", "b>T", "S>earlier", "earlier>T"}
    assert edges(dag) == outer | {"S>s", "s>t", "s>step", "step>t", "t>T"}
    assert [t.task_id for t in spec_of(dag).tasks if t.fails_run] == ["T"]
    assert not dag.get_task("step").is_setup


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: (TaskGroup("g"), TaskGroup("g")), "already has a group 'g'"),
        (lambda: (empty("g"), TaskGroup("g")), "already has a task 'g'"),
        (lambda: empty("a", task_group="g"), "task_group must be a TaskGroup"),
        (lambda: empty("a").__enter__(), "only setup tasks, or only teardown tasks"),
        (lambda: empty("a").as_setup().as_teardown(), "both a setup and a teardown"),
        (lambda: empty("a").as_setup() >> empty("b", trigger_rule="all_done"), "follows a setup"),
        (lambda: step.override(on_failure_fail_dagrun=True)(), "only a teardown"),
        (lambda: teardown(step).override(trigger_rule="always")(), "cannot have a trigger_rule"),
        (lambda: setup(task_group(print)), "a task group cannot be"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(Exception, match=message), DAG("d") as dag:
        mistake()
        spec_of(dag)


@pytest.mark.parametrize(("argument", "dialect"), [("fail_stop", "airflow2"), ("fail_fast", "airflow3")])
def test_fail_fast_allows_only_the_default_rule_and_teardowns(argument, dialect):
    with DAG("d", **{argument: True}) as dag:
        empty("a") >> empty("b").as_teardown()
    spec = spec_of(dag)
    assert (spec.fail_fast, spec.dialect.dialect) == (True, dialect)
    empty("c", dag=dag, trigger_rule="all_done")
    with pytest.raises(ValueError, match="must be all_success, not all_done"):
        spec_of(dag)
