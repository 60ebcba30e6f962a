"""An operator's `params` while it runs, and what keeps the conf's text in them from becoming code."""

import pytest

from slipstream.protocol.calls import FindRuns

SOURCE = """
    from airflow import DAG
    from airflow.models import BaseOperator
    from airflow.models.param import Param

    class Report(BaseOperator):
        def execute(self, context):
            return [dict(self.params), self.params is context["params"]]

    class Templated(Report):
        template_fields = ("params",)

    class Query(BaseOperator):
        template_fields = ("params", "sql", "label")
        template_ext = (".sql",)

        def __init__(self, sql="", label="", **kwargs):
            super().__init__(**kwargs)
            self.sql, self.label = sql, label

        def execute(self, context):
            return self.sql or self.label

    class Builder(Query):
        def render_template_fields(self, context, jinja_env=None):
            self.sql = self.sql.replace("REGION", self.params["region"])
            self.label = self.label.replace("REGION", self.params["region"])
            super().render_template_fields(context, jinja_env)

    class Late(Query):
        def execute(self, context):
            built = f"{self.params['region']} on " + "{{ ds }}"
            return self.render_template([dict(self.params), built], context)

    class Part:
        template_fields = ("text",)

        def __init__(self, text):
            self.text = text

    class LatePart(Query):
        def execute(self, context):
            return self.render_template(Part(self.params["region"] + " on {{ ds }}"), context).text

    class Outer(Query):
        def execute(self, context):
            inner = Query(task_id="inner", **{self.label: f"select '{self.params['region']}', " + "'{{ ds }}'"})
            inner.render_template_fields(context)
            return inner.execute(context)

    class Early(BaseOperator):
        def __init__(self, params=None, **kwargs):
            super().__init__(**kwargs)
            self.seen = dict(params)

        def execute(self, context):
            return self.seen

    def computed(context, jinja_env):
        return f"select '{context['task'].params['region']}', " + jinja_env.from_string("{{ 1 + 1 }}").render()

    with DAG("d", schedule=None, params={"region": "north", "day": "{{ ds }}"}):
        Report(task_id="report", params={"size": 1})
        Templated(task_id="templated")
        Late(task_id="late", label="{{ params.region }}")
        LatePart(task_id="late_part")
        Outer(task_id="inner_label", label="label")
        Outer(task_id="inner_sql", label="sql")
        Early(task_id="early", params={"size": 1})
        Query(task_id="through_task", sql="select '{{ task.params.region }}'")
        Query(task_id="chosen", sql="select {{ params.by }}", params={"by": Param("a", enum=["a", "b; c"])})
        Query(task_id="computed", sql=computed)
        Builder(task_id="built_sql", sql="select 'REGION', '{{ ds }}'")
        Builder(task_id="built_label", label="REGION on {{ ds }}")
"""
DEFAULTS = {"region": "north", "day": "{{ ds }}"}


@pytest.fixture
def dag(rig):
    return rig.load(SOURCE)[0]


@pytest.mark.parametrize(
    ("dialect", "undeclared", "shared"),
    [("airflow2", {"other": 2}, True), ("native", {"other": 2}, True), ("airflow3", {}, False)],
)
def test_the_dialect_decides_how_much_of_the_conf_params_hold(rig, dag, dialect, undeclared, shared):
    result = rig.result(dag, "report", dialect=dialect, conf={"region": "south", "other": 2})
    assert result == [DEFAULTS | {"region": "south", "size": 1} | undeclared, shared]
    assert dag.get_task("report").params["region"] == "north"


def test_params_that_are_a_template_field_render_the_dags_text_only(rig, dag):
    (rig.folder / "private.sql").write_text("not for triggers")
    conf = {"region": "{{ 6 * 7 }}", "nested": ["{{ run_id }}"], "day": "{{ ds }}"}
    assert rig.result(dag, "templated", conf=conf)[0] == conf | {"day": "2024-03-10"}
    assert rig.result(dag, "through_task", conf={"region": "private.sql"}) == "select 'private.sql'"


@pytest.mark.parametrize("dialect", ["airflow2", "airflow3"])
@pytest.mark.parametrize("task_id", ["through_task", "built_sql", "computed", "inner_sql"])
def test_the_conf_cannot_become_sql_by_way_of_params(rig, dag, task_id, dialect):
    assert rig.result(dag, task_id, dialect=dialect, conf={"region": "south"}).startswith("select 'south'")
    for text in ("x'; drop table t; --", "'--"):
        assert "would become code in sql" in rig.error(dag, task_id, dialect=dialect, conf={"region": text})


def test_in_airflow3_params_keep_their_schemas_when_the_conf_has_been_checked(rig):
    [dag] = rig.load("""
        from airflow.sdk import DAG, BaseOperator, Param

        class Query(BaseOperator):
            template_fields = ("sql",)
            sql = "select {{ task.params.name | sql_quote }}"

            def execute(self, context):
                return [self.sql, self.params.get_param("name").dump()]

        with DAG("d", params={"name": Param("a", type="string")}):
            Query(task_id="t")
    """)
    sql, param = rig.result(dag, "t", dialect="airflow3", conf={"name": "O'Brien"})
    assert (sql, param["value"], param["schema"]) == ("select 'O''Brien'", "O'Brien", {"type": "string"})


def test_a_field_that_is_built_from_params_renders_only_its_own_tags(rig, dag):
    assert rig.result(dag, "built_label", conf={"region": "{{ 6 * 7 }}"}) == "{{ 6 * 7 }} on 2024-03-10"


def test_params_that_execute_renders_are_templates_only_where_the_dag_wrote_them(rig, dag):
    conf = {"region": "{{ 6 * 7 }}", "day": "{{ ds }}"}
    assert rig.result(dag, "late", conf=conf) == [conf | {"day": "2024-03-10"}, "{{ 6 * 7 }} on 2024-03-10"]
    dag.trusts_trigger_text = True
    assert rig.result(dag, "late", conf=conf)[1] == "42 on 2024-03-10"


@pytest.mark.parametrize(
    ("task_id", "expected"),
    [("late_part", "{{ 6 * 7 }} on 2024-03-10"), ("inner_label", "select '{{ 6 * 7 }}', '2024-03-10'")],
)
def test_the_conf_stays_text_in_the_objects_and_operators_that_execute_makes(rig, dag, task_id, expected):
    assert rig.result(dag, task_id, conf={"region": "{{ 6 * 7 }}"}) == expected


def test_an_operator_that_a_function_makes_keeps_the_functions_own_tags_and_options(rig):
    [dag] = rig.load("""
        from slipstream import DAG, BashOperator, PythonOperator

        def command(**context):
            inner = BashOperator(task_id="inner", bash_command="ls --all {{ ds }} " + context["params"]["path"])
            inner.render_template_fields(context)
            return inner.bash_command

        with DAG("d"):
            PythonOperator(task_id="t", python_callable=command)
    """)
    assert (
        rig.result(dag, "t", conf={"path": "a", "note": "{", "hint": "try --all"}) == "ls --all 2024-03-10 a"
    )
    assert "would become code" in rig.error(dag, "t", conf={"path": "a; reboot"})


def test_a_constructor_gets_the_dags_params_with_its_own(rig, dag):
    assert rig.result(dag, "early") == DEFAULTS | {"size": 1}


def test_a_tasks_own_choices_are_still_allowed(rig, dag):
    assert rig.result(dag, "chosen", conf={"by": "b; c"}) == "select b; c"


def test_a_large_conf_is_not_fetched_for_a_task_that_leaves_its_params_alone(rig, monkeypatch):
    [dag] = rig.load("""
        from slipstream import DAG, PythonOperator
        with DAG("d", params={"a": 1}):
            PythonOperator(task_id="t", python_callable=lambda: 1)
    """)
    monkeypatch.setattr("tests.sdk.rig.json.dumps", lambda *_, **__: "")  # as the server leaves a large one
    assert rig.attempt(dag, "t").state == "success"
    assert not any(isinstance(call, FindRuns) for call in rig.calls)
