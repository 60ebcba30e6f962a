"""What `slipstream check` finds in DAGs that load, and what it leaves alone. One run checks all the cases."""

from textwrap import dedent, indent
from typing import NamedTuple

import pytest

from tests.devtools.check_kit import line_of, report, write

HEAD = """\
import random
from datetime import datetime, timedelta

import jinja2
import pendulum
from airflow import DAG, Dataset
from airflow.decorators import task
from airflow.models import BaseOperator
from airflow.models.param import Param
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator, PythonOperator, ShortCircuitOperator
from airflow.operators.weekday import BranchDayOfWeekOperator
from airflow.utils.dates import days_ago
from airflow.utils.task_group import TaskGroup

import lib.dates
from lib.operators import Query

FIXED = datetime(2024, 1, 1)
"""
BESIDE = {
    "lib/dates.py": "import pendulum\n\ndef recent():\n    day = pendulum.today()\n    return day.add(days=-1)\n",
    "lib/operators.py": """
        from airflow.models import BaseOperator

        class Query(BaseOperator):
            template_fields = ("sql",)
            template_ext = (".sql",)

            def __init__(self, sql, **kwargs):
                super().__init__(**kwargs)
                self.sql = sql
    """,
    "sql/sound.sql": "{% set day = ds %}{% from 'sql/macros.sql' import cut %}{% include 'sql/part.sql' %}{{ cut(1) }}",
    "lib/zendesk.py": "import airflow.providers.zendesk",
    "sql/part.sql": "SELECT '{{ day }}'",
    "sql/macros.sql": "{% macro cut(n) %}LIMIT {{ n }}{% endmacro %}",
    "sql/outer.sql": "{% include 'sql/outer.sql' %}{% include 'sql/faulty.sql' %}",
    "sql/faulty.sql": "SELECT 1\nWHERE day = '{{ dss }}'\n",
    "../plugins/ours.py": """
        from airflow.plugins_manager import AirflowPlugin

        class Ours(AirflowPlugin):
            name, macros = "ours", [len]
    """,
}


class Case(NamedTuple):
    expected: str | None  # its severity, its kind and a part of its message; the line is marked "here"
    body: str
    arguments: dict

    def text(self, name):
        given = {"schedule": "'@daily'", "start_date": "FIXED", "dialect": "'airflow2'"} | self.arguments
        lines = "".join(
            f"    {key}={value}\n" if "#" in value else f"    {key}={value},\n"
            for key, value in given.items()
        )
        mark = "  # here" if "# here" not in lines + self.body else ""
        return f"{HEAD}\nwith DAG({mark}\n    {name!r},\n{lines}):\n{indent(dedent(self.body), '    ')}\n"


def case(expected, body="pass", **arguments):
    return Case(expected, body, arguments)


def bash(expected, command, **arguments):
    return case(
        expected, f"BashOperator(\n    task_id='t',\n    bash_command={command!r},  # here\n)", **arguments
    )


def query(expected, sql, **arguments):
    return case(expected, f"Query(task_id='t', sql={sql!r})  # here", **arguments)


def branch(expected, returns, rule="all_success", wiring="b >> [x, y] >> join"):
    body = f"""
        def choose(ds):
            {returns}

        b = BranchPythonOperator(task_id="b", python_callable=choose)
        x, y, z = (EmptyOperator(task_id=name) for name in "xyz")
        join = EmptyOperator(task_id="join", trigger_rule={rule!r})  # here
        {wiring}
    """
    return case(expected, body)


def cleanup(expected, wiring, function="print"):
    body = f"""
        @(lambda function: function)
        def judge():
            raise ValueError

        work, other = (BashOperator(task_id=name, bash_command="true") for name in ("work", "other"))
        last = PythonOperator(task_id="last", python_callable={function}, trigger_rule="all_done")  # here
        {wiring}
    """
    return case(expected, body)


INTERVAL = "load {{ data_interval_start }} {{ data_interval_end }}"
READS_INTERVAL = f"BashOperator(task_id='t', bash_command={INTERVAL!r})"
AIRFLOW3 = "'airflow3'"
ASSETS = "[Dataset('a')]"
EITHER = "return 'x' if ds else 'y'"
NEVER_RUNS = "warning skipped-join it never runs: b always skips"
MOVES = "warning moving-start-date"

CASES = {
    "misspelt_name": bash(
        "error undefined-name 'dss' is undefined in bash_command; did you mean 'ds'", "{{ dss }}"
    ),
    "templated_pool": case(
        "error bad-template pool is never rendered",
        "BashOperator(task_id='t', bash_command='true', pool='{{ ds }}')  # here",
    ),
    "templated_queue": case(
        "warning bad-template queue is never rendered", "EmptyOperator(task_id='t', queue='{{ ds }}')  # here"
    ),
    "name_out_of_scope": bash("error undefined-name 'n'", "{% for n in [1] %}{% endfor %}{{ n }}"),
    "own_names": bash(None, "{% set a = 1 %}{% for b in range(a) %}{{ b }}{{ loop.index }}{% endfor %}"),
    "allowed_for": bash(None, "{{ a | default(1) }}{% if b is defined %}{{ b }}{% endif %}"),
    "raw": bash(None, "{% raw %}{{.State}}{% endraw %}"),
    "own_macro": bash(
        None,
        "{{ mine(ds) | twice }}",
        user_defined_macros="{'mine': str}",
        user_defined_filters="{'twice': str}",
    ),
    "unknown_filter": bash("error undefined-name no filter 'twice'", "{{ ds | twice }}"),
    "lenient": bash("warning undefined-name 'dss'", "{{ dss }}", template_undefined="jinja2.Undefined"),
    "own_delimiters": bash(
        None,
        "{{ a }} [[ ds ]]",
        jinja_environment_kwargs="dict(variable_start_string='[[', variable_end_string=']]')",
    ),
    "syntax": bash("error bad-template not a valid template", "docker inspect -f {{.State}}"),
    "script_by_ending": bash("error bad-template 'bash /opt/run.sh'", "bash /opt/run.sh"),
    "script_with_space": bash(None, "bash /opt/run.sh "),
    "missing_file": query("error bad-template 'sql/none.sql'", "sql/none.sql"),
    "excused": case(
        None, "# slipstream: ignore[undefined-name]\nBashOperator(task_id='t', bash_command='{{ c }}')"
    ),
    "excused_of_another": case(
        "error undefined-name",
        "BashOperator(task_id='t', bash_command='{{ c }}')  # here, slipstream: ignore[dialect]",
    ),
    "file_on_the_server": query(
        "warning bad-template 'a.sql'", "a.sql", template_searchpath="'/no/such/folder'"
    ),
    "files": query(None, "sql/sound.sql"),
    "misspelt_macro": bash("error undefined-name did you mean 'ds_add'", "{{ macros.ds_ad(ds, 1) }}"),
    "macros": bash(None, "{{ macros.ds_add(ds, 1) }} {{ macros.uuid.uuid4() }} {{ macros.ours.len(ds) }}"),
    "bare_var": bash("error undefined-name 'var.bucket'", "{{ var.bucket }} {{ var.value.bucket }}"),
    "misspelt_param": bash(
        "error undefined-param did you mean 'size'", "{{ params.sise }}", params="{'size': 1}"
    ),
    "param_from_conf": bash("warning undefined-param 'params.size'", "{{ params['size'] }}", schedule="None"),
    "optional_param": bash(
        None, "{% if 'a' in params %}{{ params.a }}{% endif %}{{ params.b | default(1) }}"
    ),
    "old_name_in_airflow3": bash(None, "{{ execution_date }}", dialect=AIRFLOW3),
    "undated_by_assets": bash("error undated-run 'ds'", "{{ ds }}", dialect=AIRFLOW3, schedule=ASSETS),
    "undated_by_hand": bash("note undated-run 'ds'", "{{ ds }}", dialect=AIRFLOW3, schedule="None"),
    "dated_by_assets": bash(None, "{{ ds }}", schedule=ASSETS),
    "asks_for_date": bash(None, "{{ ds if dag_run.logical_date else 1 }}", dialect=AIRFLOW3, schedule=ASSETS),
    "nested": case(
        "error undefined-name op_kwargs", "task(lambda a: a, task_id='t')(a={'b': ['{{ c }}']})  # here"
    ),
    "mapped": case(
        "error undefined-name 'c'",
        "BashOperator.partial(task_id='t').expand(bash_command=['{{ c }}'])  # here",
    ),
    "said_once": case(
        "error undefined-name 'c'",
        "for n in range(9):\n    BashOperator(task_id=f't{n}', bash_command=str(n) + '{{ c }}')  # here",
    ),
    "renders_itself": case(
        None,
        """
        class Extra(BashOperator):
            def render_template_fields(self, context, jinja_env=None):
                super().render_template_fields({**context, "extra": 1}, jinja_env)

        Extra(task_id="t", bash_command="{{ extra }}")
        """,
    ),
    "failing_extension": case(
        "warning not-checked RuntimeError: no",
        "BashOperator(task_id='t', bash_command='{{ ds }}')\nBashOperator.get_template_env = lambda _: exec('raise RuntimeError(\"no\")')",
        schedule="None",
    ),
    # Trigger text.
    "conf": bash("warning trigger-text dag_run.conf['a']", "echo '{{ dag_run.conf['a'] }}'"),
    "conf_by_variable": bash(
        "warning trigger-text conf['a']", "{% set a = dag_run.conf.get('a') %}{{ a | upper }}"
    ),
    "conf_in_sql": query("warning trigger-text statement", "SELECT {{ dag_run.conf.a or 1 }}"),
    "text_param": bash("warning trigger-text params.a", "echo {{ params.a }}", params="{'a': 'b'}"),
    "quoted": bash(
        None, "{{ dag_run.conf.a | shell_quote }} {{ dag_run.conf.b | int }} {{ 1 if dag_run.conf.c else 2 }}"
    ),
    "narrow_params": bash(
        None, "{{ params.a }} {{ params.b }}", params="{'a': Param('x', enum=['x']), 'b': 1}"
    ),
    "tasks_constant": case(
        None, "BashOperator(task_id='t', bash_command='{{ params.a }}', params={'a': 'b'})"
    ),
    "in_env": case(
        None, "BashOperator(task_id='t', bash_command='echo $A', env={'A': '{{ dag_run.conf.a }}'})"
    ),
    "trusted": bash(None, "{{ dag_run.conf.a }}", trusts_trigger_text="True"),
    # Start dates.
    "now": case(f"{MOVES} datetime.now()", start_date="datetime.now(),  # here"),
    "days_ago": case(f"{MOVES} days_ago(2)", start_date="days_ago(2),  # here"),
    "in_defaults": case(
        MOVES,
        "EmptyOperator(task_id='t')",
        start_date="None",
        default_args="{'start_date': pendulum.yesterday()},  # here",
    ),
    "from_helper": case(f"{MOVES} lib.dates.recent()", start_date="lib.dates.recent(),  # here"),
    "by_any_way": case(MOVES, start_date="getattr(datetime, 'n' + 'ow')().replace(microsecond=5)"),
    "unscheduled": case(None, start_date="days_ago(2)", schedule="None"),
    "another_start_date": case(
        None, "PythonOperator(task_id='t', python_callable=print, op_kwargs={'start_date': days_ago(1)})"
    ),
    "fixed_today": case(None, "print(datetime.now())", start_date="datetime(2020, 1, 1)"),
    # Intervals.
    "zero_width": case("warning zero-width-interval the two are equal", READS_INTERVAL, dialect=AIRFLOW3),
    "wide": case(None, READS_INTERVAL),
    # Joins.
    "join": branch(NEVER_RUNS, EITHER),
    "join_further_down": branch(
        NEVER_RUNS,
        "return random.choice('xy')",
        wiring="b >> [x, y]; y >> z; [x, z] >> join >> EmptyOperator(task_id='end')",
    ),
    "join_by_variable": branch(NEVER_RUNS, "name = f'{ds}'; return name"),
    "join_with_rule": branch(None, EITHER, rule="none_failed_min_one_success"),
    "both_at_times": branch(None, "return ['x', 'y'] if ds else 'y'"),
    "growing_list": branch(None, "names = ['x']; names.append('y'); return names"),
    "unknown_choice": branch(None, "return lib.dates.recent()"),
    "one_arm_leads_to_other": branch(None, EITHER, wiring="b >> [x, y] >> join; x >> y"),
    "join_of_groups": case(
        NEVER_RUNS,
        """
        groups = [TaskGroup(name) for name in "xy"]
        firsts = [EmptyOperator(task_id="t", task_group=group) for group in groups]
        b = BranchDayOfWeekOperator(
            task_id="b", week_day="Monday", follow_task_ids_if_true="x", follow_task_ids_if_false=["y"]
        )
        b >> firsts >> EmptyOperator(task_id="join")  # here
        """,
    ),
    "join_of_taskflow": case(
        NEVER_RUNS,
        """
        @task.branch
        def b(ds):
            if ds:
                return "x"
            return "y"

        join = EmptyOperator(task_id="join")  # here
        b() >> [EmptyOperator(task_id=name) for name in "xy"] >> join
        """,
    ),
    "short_circuit": case(
        None,
        "gate = ShortCircuitOperator(task_id='s', python_callable=lambda: 'x')\n"
        "gate >> [EmptyOperator(task_id=name) for name in 'xy'] >> EmptyOperator(task_id='join')",
    ),
    # Leaves.
    "hides": cleanup("warning hidden-failure even if work fails", "work >> last"),
    "hides_one": cleanup(
        "warning hidden-failure even if other fails",
        "[work, other] >> last; work >> EmptyOperator(task_id='end')",
    ),
    "another_leaf_tells": cleanup(None, "work >> [last, other]"),
    "behind_empty": cleanup(
        "warning hidden-failure even if work fails", "work >> EmptyOperator(task_id='e') >> last"
    ),
    "nothing_to_fail": cleanup(None, "EmptyOperator(task_id='e') >> last"),
    "passes_judgement": cleanup(None, "work >> last", function="judge"),
    "watched": cleanup(
        None, "work >> [last, PythonOperator(task_id='w', python_callable=judge, trigger_rule='one_failed')]"
    ),
    "teardown": cleanup(None, "work >> last.as_teardown()"),
    # Providers.
    "late_provider": case(
        "warning missing-provider zendesk", "def f():\n    import airflow.providers.zendesk.hooks  # here"
    ),
    "optional_provider": case(
        None, "try:\n    import airflow.providers.zendesk\nexcept ImportError:\n    pass"
    ),
    "provider_elsewhere": case(None, "@task.virtualenv\ndef f():\n    import airflow.providers.zendesk"),
    "optional_module": case(None, "try:\n    import lib.zendesk\nexcept ImportError:\n    pass"),
    "own_provider": case(None, "def f():\n    import airflow.providers.standard.operators.bash"),
}


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    files = {f"{name}.py": each.text(name) for name, each in CASES.items()}
    files["included.py"] = query(None, "sql/outer.sql").text("included")
    found = report(write(tmp_path_factory.mktemp("cases"), files | BESIDE))
    assert found["files"] == len(files)
    return found["findings"]


@pytest.mark.parametrize("name", CASES)
def test_it_finds_the_fault_and_nothing_else(findings, name):
    found = [each for each in findings if each["file"] == f"dags/{name}.py" or each["dag_id"] == name]
    if not CASES[name].expected:
        assert found == []
        return
    severity, kind, *words = CASES[name].expected.split(" ")
    line = line_of(CASES[name].text(name))
    assert [(each["severity"], each["kind"], each["line"]) for each in found] == [(severity, kind, line)]
    assert " ".join(words) in found[0]["message"]


def test_a_fault_in_an_included_file_is_placed_there(findings):
    (found,) = [each for each in findings if each["dag_id"] == "included"]
    assert (found["file"], found["line"], found["task_id"]) == ("dags/sql/faulty.sql", 2, "t")
