"""Branches, short circuits and conditions."""

import pytest

from slipstream import DAG, EmptyOperator, PythonOperator, SkipMixin, TaskGroup, task
from tests.sdk.rig import spec_of


def empty(name):
    return EmptyOperator(task_id=name)


def branching(choice):
    with DAG("d") as dag:
        with TaskGroup("g") as group:
            empty("x"), empty("y")
        a, join = empty("a"), empty("join")
        task.branch(lambda: choice, task_id="t")() >> [a, empty("b"), group, join]
        a >> join
    return dag


@pytest.mark.parametrize(
    ("choice", "skipped"),
    [
        ("a", "b g.x g.y"),
        (["b", "g"], "a join"),
        (iter(["g.x", "join"]), "a b g.y"),
        (None, "a b g.x g.y join"),
    ],
)
def test_a_branch_skips_its_other_children_but_no_join_below_the_chosen(rig, choice, skipped):
    assert rig.attempt(branching(choice), "t").skips == tuple(skipped.split())


@pytest.mark.parametrize(
    ("choice", "message"),
    [("joim", "'joim' is not a task or group of this DAG; did you mean 'join'"), ([1], "or None, not 1")],
)
def test_a_wrong_choice_fails_the_branch(rig, choice, message):
    assert message in rig.error(branching(choice), "t")


def test_only_airflow2_stores_a_choice_that_skips(rig):
    assert [rig.result(branching("a"), "t", dialect=d) for d in ("airflow2", "airflow3")] == ["a", None]


@pytest.mark.parametrize(
    ("verdict", "everything", "skipped", "reach"),
    [(0, True, ("a", "b"), "descendants"), (0, False, ("a",), "children"), (1, True, (), "descendants")],
)
def test_a_short_circuit_spares_teardowns(rig, verdict, everything, skipped, reach):
    with DAG("d") as dag:
        gate = task.short_circuit(lambda: verdict, task_id="t", ignore_downstream_trigger_rules=everything)()
        gate >> [empty("a"), empty("clean").as_teardown()] >> empty("b")
    assert rig.attempt(dag, "t").skips == skipped
    assert spec_of(dag).tasks[0].may_skip == reach


@pytest.mark.parametrize(
    "leading", [lambda c: [c["ti"]], lambda c: [c["dag_run"], c["logical_date"]]], ids=["3", "2"]
)
def test_skip_takes_the_arguments_of_either_version(rig, leading):
    class Gate(PythonOperator, SkipMixin):
        def execute(self, context):
            self.skip(*leading(context), [self.dag.get_task(context["params"]["whom"])])

    with DAG("d") as dag:
        Gate(task_id="t", python_callable=print) >> empty("a") >> empty("b")
        empty("apart")
    assert rig.attempt(dag, "t", conf={"whom": "b"}).skips == ("b",)
    assert "only its descendants, and not 'apart'" in rig.error(dag, "t", conf={"whom": "apart"})


@pytest.mark.parametrize(("n", "state"), [(0, "skipped"), (1, "success"), (2, "skipped")])
def test_conditions_add_up(rig, n, state):
    @task.run_if(lambda context: context["params"]["n"] > 0)
    @task.skip_if(lambda context: (context["params"]["n"] == 2, "two"))
    @task
    def t():
        pass

    with DAG("d") as dag:
        t()
    assert rig.attempt(dag, "t", conf={"n": n}).state == state
