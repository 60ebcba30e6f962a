"""Text from a run's conf never becomes code, and ordinary values render as they do in Airflow."""

import random

import pytest

DAGS = """
from slipstream import DAG, BaseOperator, BashOperator, Param, dag, task

class Query(BaseOperator):
    template_fields = ("sql", "job")
    template_fields_renderers = {"job.query": "postgresql"}

    def __init__(self, sql=None, job=None, **kwargs):
        super().__init__(**kwargs)
        self.sql, self.job = sql, job

    def execute(self, context):
        return self.sql or self.job

with DAG("d", schedule=None, user_defined_macros={"twice": lambda text: text * 2}, %s):
"""


def one_task(rig, line, options=""):
    return rig.load(DAGS % options + "".join(f"    {each}\n" for each in line.split("\n")))[0]


def bash(rig, command, options=""):
    return one_task(
        rig, f"BashOperator(task_id='t', bash_command={command!r}, cwd={str(rig.folder)!r})", options
    )


def assert_refused(rig, dag, conf):
    outcome = rig.attempt(dag, "t", conf=conf)
    assert (outcome.state, outcome.final) == ("failed", True)
    assert "trusts_trigger_text=True" in outcome.error
    assert not (rig.folder / "marker").exists()
    return outcome.error


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ("echo {{ dag_run.conf.x }}", "a; touch marker"),
        ("echo {{ params.x }}", "a\ntouch marker"),
        ("echo {{ params.x }}", "a >marker"),
        ('echo "{{ params.x }}"', "$(touch marker)"),
        ('echo "{{ params.x }}"', "`touch marker`"),
        ("echo '{{ params.x }}'", "'; touch marker; '"),
        ('echo "{{ params.x | shell_quote }}"', "$(touch marker)"),
        ("echo {{ params.x | lower | trim }}", "A && TOUCH MARKER"),
        ("echo {{ params.x | reverse }}", "rekram hcuot;"),
        ("echo {{ params.x[1:] ~ 'ker' }}", "a;touch mar"),
        ("{% set y = params.x %}{% for c in y %}{{ c }}{% endfor %}", ":;touch marker"),
        ("echo {{ '{}'.format(ti.get_dagrun().conf['x']) }}", "|touch marker"),
        ("echo {{ twice(params.x) }}", ";touch marker;:"),
        ("{% for k in params.x %}echo {{ k }}{% endfor %}", {";touch marker": 1}),
        ("echo '{{ dag_run.conf }}'", "; touch marker;"),
        ("echo {{ params.x | tojson }}", "$(touch marker)"),
        ("{{ params.x }}", "touch marker"),
        ("{{ params.x }}", "{touch,marker}"),
        ("A={{ params.x }} true", "a touch marker"),
        ("true # {{ params.x }}", "\ntouch marker"),
        ("cat <<EOF\n{{ params.x }}\nEOF", "$(touch marker)"),
        ("cat <<'EOF'\n{{ params.x }}\nEOF", "\nEOF\ntouch marker"),
        ('echo "$(echo {{ params.x }})"', "; touch marker"),
        ('echo "$(case a in a) echo {{ params.x }};; esac)"', "; touch marker"),
        ("bash -c 'echo {{ params.x }}'", "; touch marker"),
        ("bash -c {{ params.x | shell_quote }}", "touch marker"),
        ("psql -c 'DELETE FROM a WHERE b = {{ params.x }}'", "1 OR true"),
        ("echo 'echo {{ params.x }}' | sh", "; touch marker"),
        ("python3 -c \"print('{{ params.x }}')\"", "', open('marker', 'w'), '"),
        ("[[ '{{ params.x }}' -gt 1 ]]", "a[$(touch marker)]"),
        ("echo {{ params.x }}", "$(" * 5000),
    ],
)
def test_text_that_would_be_code_in_a_command_fails_the_task_before_it_starts(rig, command, value):
    error = assert_refused(rig, bash(rig, command), {"x": value})
    assert "env=" in error and "shell_quote" in error and "'x'" in error


@pytest.mark.parametrize(
    ("command", "value", "output"),
    [
        ("echo {{ params.x }}", "안녕 세계, héllo wörld!", None),
        ("echo {{ params.x }}", "s3://bucket/a=1/2024-03-10T06:30:00+00:00_*.csv", None),
        ("echo {{ params.x }}", "{{ 7+7 }}", None),
        ("echo {{ params.x }}", -1.5, "-1.5"),
        ("echo {{ params.x }}", ["a b", "c"], "[a b, c]"),
        ("echo {{ params.x | join(';echo ') }}", ["a", "b"], "b"),
        ('echo "{{ params.x }}"', "O'Brien (Jr.) & sons; 5$", None),
        ("echo '{{ params.x }}'", 'https://a/?b=1&c="$(d)"', None),
        ("echo '{{ params.x | tojson }}'", {"a": "b;c"}, '{"a": "b;c"}'),
        ("{% if params.x == 'full refresh' %}true && {% endif %}echo a", "full refresh", "a"),
        ("echo {{ params.x.split(' ')[1] }}", "2024-03-10 06:30", "06:30"),
        ("echo {{ params.x | urlencode }}", "a;b", "a%3Bb"),
        ("echo {{ params.x | length }} | cat", "a | b", "5"),
        ("echo {{ params.x | shell_quote }}", "it's; $(touch marker)", None),
        ("cat <<EOF\n{{ params.x }}\nEOF", "it's; fine", None),
        ("bash -c 'echo {{ params.x }}'", "hello world", None),
    ],
)
def test_harmless_or_quoted_text_renders_as_in_airflow(rig, command, value, output):
    conf = {"x": value, "unused": "; touch marker"}
    assert rig.result(bash(rig, command), "t", conf=conf) == (output or value)


def test_no_mix_of_special_characters_gets_a_command_run(rig):
    pieces = [*"'\"`\\;&|()\n #{}$<", "$(", "\nE\n", *["touch marker"] * 3, ";touch marker;"]
    places = [
        "%s",
        "'%s'",
        '"%s"',
        '"$(echo %s)"',
        "`echo '%s'`",
        '"${A:-%s}"',
        "$'%s'",
        "<<E\n%s\nE",
        "'%s' \"%s\"",
    ]
    chance, states = random.Random(35), set()
    for place in places:
        dag = bash(rig, "echo " + place.replace("%s", "{{ params.x }}"))
        for _ in range(60):
            value = "".join(chance.choices(pieces, k=chance.randint(1, 5)))
            states.add(rig.attempt(dag, "t", conf={"x": value}).state)
            assert not (rig.folder / "marker").exists(), (place, value)
    assert states == {"success", "failed"}


@pytest.mark.parametrize(
    ("sql", "value", "expected"),
    [
        ("a = '{{ params.x }}'", "' OR ''='", None),
        ("a = {{ params.x }}", "1 OR true", None),
        ("a = {{ params.x }} AND b", "1--", None),
        ("a = {{ params.x }}", "1;DROP", None),
        ("a = '{{ params.x }}' AND b = 'c'", "a\\", None),
        ("-- it's for {{ params.x }}\nSELECT 1", "\nDROP", None),
        pytest.param("a = '{{ params.x }}'", "\\'" * 200_000, None, id="many quotes"),
        ("DO $$ SELECT '{{ params.x }}' $$", "$$;DROP", None),
        ("a = '{{ params.x }}'", "New York; 50% (or more)", "a = 'New York; 50% (or more)'"),
        ("a IN ({{ params.x }})", "1, 2, 3", "a IN (1, 2, 3)"),
        ("a IN ('{{ params.x | join(\"','\") }}')", ["a b", "c"], "a IN ('a b','c')"),
        ("FROM {{ params.x }}", "판매.orders_2024", "FROM 판매.orders_2024"),
        ("a IN ({{ params.x | sql_quote }})", ["O'Brien; --", 1, None], "a IN ('O''Brien; --', 1, NULL)"),
    ],
)
def test_sql_takes_values_but_no_syntax(rig, sql, value, expected):
    dag = one_task(rig, f"Query(task_id='t', sql=[{sql!r}])")
    if expected:
        assert rig.result(dag, "t", conf={"x": value}) == [expected]
    else:
        assert "parameters=" in assert_refused(rig, dag, {"x": value})


def test_a_renderer_marks_a_part_of_a_field_as_sql(rig):
    dag = one_task(rig, "Query(task_id='t', job={'query': '{{ params.a }}', 'label': '{{ params.b }}'})")
    assert rig.result(dag, "t", conf={"a": "1", "b": "x;y"}) == {"query": "1", "label": "x;y"}
    assert_refused(rig, dag, {"a": "x;y", "b": "1"})


def test_defaults_and_choices_are_the_dags_own_text(rig):
    dag = bash(
        rig, "{{ params.x }}", "params={'x': Param('true; echo a', enum=['true; echo a', 'echo b | cat'])}"
    )
    assert rig.result(dag, "t", conf={"other": ";"}) == "a"
    assert rig.result(dag, "t", conf={"x": "true; echo a"}) == "a"
    assert rig.result(dag, "t", conf={"x": "echo b | cat"}) == "b"


def test_a_dag_can_trust_its_triggers(rig):
    assert (
        rig.result(bash(rig, "{{ params.x }}", "trusts_trigger_text=True"), "t", conf={"x": ":; echo a"})
        == "a"
    )


def test_the_argument_of_a_dag_function_is_checked_as_a_whole_command(rig):
    dag = one_task(
        rig,
        "from slipstream.sdk.params import DagParam\nBashOperator(task_id='t', bash_command=DagParam('x'))",
    )
    assert_refused(rig, dag, {"x": "touch marker"})


def test_conf_that_an_xcom_passes_on_unchanged_is_still_recognised(rig):
    dag = one_task(
        rig,
        "first = task(lambda params: params['x'], task_id='first')()\n"
        "BashOperator(task_id='t', bash_command=f'echo {first}')",
    )
    rig.result(dag, "first", conf=(conf := {"x": "; touch marker"}))
    assert_refused(rig, dag, conf)


def bash_task(rig, expression):
    return one_task(
        rig,
        f"import shlex\n@task.bash(cwd={str(rig.folder)!r})\ndef t(x):\n    return {expression}\nt('{{{{ params.x }}}}')",
    )


@pytest.mark.parametrize("expression", ["f'echo {x}'", "'echo ' + x.lower()[1:]", "'echo {{ params.x }}'"])
def test_a_bash_function_cannot_paste_code(rig, expression):
    assert_refused(rig, bash_task(rig, expression), {"x": "A; touch marker"})


@pytest.mark.parametrize(
    "value", ["it's; $(touch marker)", "{{ 7 * 7 }}", "{% if %}", "{{ ds_nodash }}", "plain text"]
)
def test_a_bash_functions_result_is_a_template_but_the_conf_in_it_is_not(rig, value):
    dag = bash_task(rig, "'echo {{ ds }} ' + shlex.quote(x) + ' | cat'")
    assert rig.result(dag, "t", conf={"x": value}) == f"2024-03-10 {value}"


def test_rendering_again_leaves_the_conf_literal(rig):
    dag = one_task(
        rig,
        "Query(task_id='t', job='{{ params.x }}', pre_execute=lambda context: context['ti'].render_templates())",
    )
    assert rig.result(dag, "t", conf={"x": "{{ 7 * 7 }}"}) == "{{ 7 * 7 }}"


@pytest.mark.parametrize("piece", ["a;touch M", "a;id"])
def test_conf_that_a_task_has_cut_up_is_still_recognised(rig, piece):
    (dag,) = rig.load("""
        from airflow import DAG
        from airflow.decorators import task
        from airflow.operators.bash import BashOperator

        with DAG("d"):
            task(lambda params: params["name"].split(","), task_id="names")()
            first = "ti.xcom_pull(task_ids='names')[0]"
            BashOperator(task_id="bare", bash_command="true; echo {{ %s }}" % first)
            BashOperator(task_id="quoted", bash_command="true; echo {{ %s | shell_quote }}" % first)
    """)
    conf = {"name": f"{piece},b"}
    rig.result(dag, "names", conf=conf)
    assert "would become code" in rig.error(dag, "bare", conf=conf)
    assert rig.result(dag, "quoted", conf=conf) == piece
