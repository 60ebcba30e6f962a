"""From a DAG file to its spec."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from slipstream import (
    DAG,
    BaseOperator,
    BashOperator,
    EmptyOperator,
    Label,
    Param,
    PythonOperator,
    chain,
    chain_linear,
    cross_downstream,
    task,
)
from slipstream.common import limits
from tests.sdk.rig import edges, spec_of


def empties(names):
    return [EmptyOperator(task_id=name) for name in names]


def test_a_file_gives_its_global_and_entered_dags_with_their_lines(rig):
    specs = rig.specs("""
        from airflow import DAG
        from airflow.decorators import dag
        exposed = DAG("exposed")
        DAG("forgotten")
        with DAG("entered"): pass
        with DAG("opted_out", auto_register=False): pass
        @dag
        def called(): "Its *docs*."
        @dag()
        def never_called(): pass
        called()
        for name in "ab":
            globals()[name] = DAG(name)
        if __name__ == "__main__":
            exposed.test()
    """)
    assert {spec.dag_id: spec.line for spec in specs} == {
        "exposed": 3,
        "entered": 5,
        "called": 11,
        "a": 13,
        "b": 13,
    }
    assert [spec.doc_md for spec in specs if spec.doc_md] == ["Its *docs*."]


def test_a_dag_id_twice_in_a_file_names_both_lines(rig):
    with pytest.raises(Exception, match="'same' twice, first on line 2") as caught:
        rig.load("from airflow import DAG\na = DAG('same')\nb = DAG('same')")
    assert caught.value.lineno == 3


def test_a_cycle_is_named_with_the_dags_line(rig):
    with pytest.raises(Exception, match="cycle: b >> c >> d >> b") as caught:
        rig.specs("""
            from slipstream import DAG, EmptyOperator
            with DAG("loop"):
                a, b, c, d, e = (EmptyOperator(task_id=name) for name in "abcde")
                e >> b >> c >> d >> [a, b]
        """)
    assert caught.value.lineno == 2


@pytest.mark.parametrize(
    ("wire", "expected"),
    [
        (lambda a, b, c, d: a >> [b, c] >> d, "a>b a>c b>d c>d"),
        (lambda a, b, c, d: d << (b, c) << a, "a>b a>c b>d c>d"),
        (lambda a, b, c, d: (a.set_downstream({b}), d.set_upstream([b, c])), "a>b b>d c>d"),
        (lambda a, b, c, d: chain([a, b], [c, d]), "a>c b>d"),
        (lambda a, b, c, d: chain(a, [Label("x"), Label("y")], [b, c], d), "a>b a>c b>d c>d"),
        (lambda a, b, c, d: chain_linear([a, b], [c, d]), "a>c a>d b>c b>d"),
        (lambda a, b, c, d: cross_downstream([a, b], [c, d.output]), "a>c a>d b>c b>d"),
        (lambda a, b, c, d: [a, b] >> Label("x") >> [c, d], "a>c a>d b>c b>d"),
        (lambda a, b, c, d: a << Label("x") << b, "b>a"),
        (lambda a, b, c, d: a >> [] >> b, ""),
    ],
)
def test_wiring_draws_the_edges_that_airflow_draws(wire, expected):
    with DAG("d") as dag:
        wire(*empties("abcd"))
    assert edges(dag) == set(expected.split())


def test_a_label_is_kept_on_its_edge():
    with DAG("d") as dag:
        a, b, c = empties("abc")
        a >> Label("ok") >> b
        a >> c
    assert spec_of(dag).tasks[0].edge_labels == {"b": "ok"}


def test_an_output_draws_its_edge_from_any_depth_even_when_assigned_later():
    class Query:
        template_fields = ("sql",)

        def __init__(self, sql):
            self.sql = sql

    with DAG("d") as dag:
        a, b, c = empties("abc")
        use = PythonOperator(task_id="use", python_callable=id, op_args=[{"x": (a.output,)}, Query(b.output)])
        use.op_kwargs = {"late": c.output}
    assert edges(dag) == {"a>use", "b>use", "c>use"}


def test_a_task_without_a_dag_joins_that_of_its_neighbour():
    dag = DAG("d")
    EmptyOperator(task_id="a", dag=dag) >> EmptyOperator(task_id="b")
    assert edges(dag) == {"a>b"}


def test_a_long_chain_is_ordered_without_recursion():
    with DAG("d") as dag:
        tasks = empties(f"t{10_000 - index}" for index in range(10_000))
        chain(*tasks)
    assert [spec.task_id for spec in spec_of(dag).tasks] == [each.task_id for each in tasks]
    assert len(tasks[0].get_flat_relative_ids()) == 9_999


def test_a_spec_does_not_depend_on_the_order_in_which_things_were_made():
    def build(names):
        with DAG("d", tags=names) as dag:
            EmptyOperator(task_id="first") >> empties(names)
        return spec_of(dag)

    assert build(list("abc")) == build(list("cab"))


def test_repeated_calls_of_a_task_function_get_numbered_ids():
    @task
    def step():
        pass

    with DAG("d") as dag:
        step(), step(), step.override(task_id="step__7")(), step(), step.override(task_id="other")()
    assert dag.task_ids == ["step", "step__1", "step__7", "step__8", "other"]


def test_default_args_reach_every_constructor_of_a_subclass_unless_overridden():
    class Export(BaseOperator):
        def __init__(self, bucket, region="none", **kwargs):
            super().__init__(**kwargs)
            self.target = bucket, region

    with DAG("d", default_args={"bucket": "lake", "region": "eu", "retries": 2, "owner": "data"}):
        inherits = Export(task_id="a")
        overrules = Export(task_id="b", region="us", default_args={"retries": 5, "region": "ap"})
    assert (inherits.target, inherits.retries) == (("lake", "eu"), 2)
    assert (overrules.target, overrules.retries, overrules.owner) == (("lake", "us"), 5, "data")


def test_a_tasks_settings_reach_its_spec():
    with DAG("d") as dag:
        made = BashOperator(
            task_id="t",
            bash_command="true",
            retries="3",
            retry_delay=1.5,
            retry_exponential_backoff=True,
            max_retry_delay=timedelta(minutes=1),
            execution_timeout=timedelta(seconds=9),
            wait_for_downstream=True,
            task_concurrency=2,
            on_retry_callback=print,
        )
    made.trigger_rule = "none_failed_or_skipped"
    made.doc_md = "nul \0"
    (spec,) = spec_of(dag).tasks
    assert (spec.retries, spec.retry_delay, spec.retry_backoff, spec.max_retry_delay) == (3, 1.5, 2, 60)
    assert (spec.execution_timeout, spec.depends_on_past, spec.max_active_tis_per_dag) == (9, True, 2)
    assert (spec.trigger_rule, spec.callbacks, spec.doc_md) == (
        "none_failed_min_one_success",
        ("retry",),
        r"nul \x00",
    )


def test_an_empty_task_needs_a_process_only_for_its_callbacks():
    with DAG("d") as dag:
        EmptyOperator(task_id="a", on_failure_callback=print)
        EmptyOperator(task_id="b", on_success_callback=print)
    assert [spec.empty for spec in spec_of(dag).tasks] == [True, False]


def test_a_dag_spans_its_tasks_dates_and_a_task_keeps_only_those_that_differ():
    def day(number):
        return datetime(2024, 1, number, tzinfo=UTC)

    with DAG("d", default_args={"start_date": "2024-01-05"}, end_date=day(20)) as dag:
        EmptyOperator(task_id="a", end_date=day(25))
        EmptyOperator(task_id="b", start_date=day(2), end_date=day(9))
    spec = spec_of(dag)
    assert (spec.start_date, spec.end_date) == (day(2), day(20))
    assert [(each.start_date, each.end_date) for each in spec.tasks] == [(day(5), None), (None, day(9))]


def test_params_are_described_even_when_a_default_is_not_json():
    dag = DAG("d", params={"n": Param(3, "Rows", type="integer"), "day": datetime(2024, 1, 1), "f": print})
    params = json.loads(spec_of(dag).params)
    assert params["n"] == {"value": 3, "description": "Rows", "schema": {"type": "integer"}}
    assert [params[name]["value"] for name in ("day", "f")] == [
        "2024-01-01T00:00:00",
        "<builtin_function_or_method>",
    ]


def test_doc_md_may_name_a_file_beside_the_dag(rig):
    (rig.folder / "about.md").write_text("# 소개")
    (spec,) = rig.specs("from airflow import DAG\ndag = DAG('d', doc_md='about.md')")
    assert spec.doc_md == "# 소개"


def test_whatever_is_ignored_gets_one_warning():
    defaults = {"depend_on_past": True, "resources": {"cpus": 2}, "owner": "data"}
    with DAG("d", default_args=defaults, access_control={"x": 1}) as dag:
        empties("abcd")
        EmptyOperator(task_id="e", executor="x", on_failure_callback="alert")
    assert spec_of(dag).warnings == (
        "access_control is not supported by Slipstream, and is ignored",
        "resources is not supported by Slipstream, and is ignored on a, b, c and 2 more",
        "executor is not supported by Slipstream, and is ignored on e",
        "an on_failure_callback is not callable; pass the function without calling it",
        "no task takes 'depend_on_past' from default_args, so it has no effect;"
        " did you mean 'depends_on_past'?",
    )


@task
def one_argument(x):
    pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DAG("a b"), "dag_id 'a b' must consist of"),
        (lambda: DAG(".."), "must consist of"),
        (lambda: DAG("x", shedule=None), "no argument 'shedule'; did you mean 'schedule'"),
        (lambda: DAG("x", schedule=None, schedule_interval=None), "schedule and schedule_interval are both"),
        (lambda: DAG("x", schedule=5), "schedule must be a cron string"),
        (lambda: DAG("x", start_date="soon"), "start_date is not a date: 'soon'"),
        (lambda: DAG("x", start_date=datetime(2024, 1, 1).date()), "start_date must be a datetime"),
        (lambda: DAG("x", dialect="airflow1"), "not one of airflow2, airflow3, native"),
        (
            lambda: DAG("x", allowed_run_types=["manual"]),
            r"allowed_run_types=...\) is not supported by Slipstream",
        ),
        (lambda: empties("aa"), "already has a task 'a'"),
        (lambda: empties(["x" * 251]), "longer than 250"),
        (lambda: EmptyOperator("a"), "keyword arguments only"),
        (lambda: EmptyOperator(task_id="a", retrys=1), "no argument 'retrys'; did you mean 'retries'"),
        (lambda: EmptyOperator(task_id="a", retries=-1), "retries must be from 0"),
        (lambda: EmptyOperator(task_id="a", retry_delay="5m"), "retry_delay must be a timedelta"),
        (lambda: EmptyOperator(task_id="a", trigger_rule="all_sucess"), "did you mean 'all_success'"),
        (lambda: EmptyOperator(task_id="a", run_as_user="etl"), "run_as_user is not supported"),
        (lambda: BashOperator(task_id="a"), "BashOperator needs the argument 'bash_command'"),
        (lambda: PythonOperator(task_id="a", python_callable=None), "must be a function, not None"),
        (lambda: empties("a")[0] >> one_argument, "must be called first"),
        (lambda: empties("a")[0] >> EmptyOperator(task_id="b", dag=DAG("e")), "cannot also join 'd'"),
        (lambda: chain(empties("ab"), empties("cde")), "have 2 and 3 tasks"),
        (lambda: one_argument(), "'one_argument' is missing the argument 'x'"),
        (lambda: one_argument(1, y=2), "unexpected keyword argument 'y'"),
        (lambda: list(one_argument(1)), "cannot be iterated"),
        (lambda: DAG("x").pickle(), "dag.pickle is not supported by Slipstream"),
        (lambda: task.docker, "@task.docker needs .* `slipstream providers add docker`"),
        (lambda: task.nothing, "@task.nothing is not supported by Slipstream"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(mistake, message):
    with DAG("d"), pytest.raises(Exception, match=message):
        mistake()


def test_a_dag_refuses_tasks_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "TASKS", 3)
    with DAG("d"):
        empties("abc")
        with pytest.raises(Exception, match="limit of 3 tasks"):
            empties("d")


def test_a_dag_with_too_many_dependencies_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "EDGES", 3)
    with DAG("d") as dag:
        chain(*empties("abcde"))
    with pytest.raises(ValueError, match="the DAG has 4 dependencies, and the limit is 3"):
        spec_of(dag)
