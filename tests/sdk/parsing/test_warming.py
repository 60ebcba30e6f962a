"""A fork server loads all that its tasks need, and nothing else that is heavy."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from slipstream import DAG, BashOperator
from slipstream.sdk.parsing.warming import warm

PROBE = """
import json, sys
from pathlib import Path
from slipstream import compat
from slipstream.sdk.runtime import channel
from slipstream.sdk.parsing.warming import warm
from tests.sdk.rig import Rig

rig = Rig(Path(sys.argv[1]))
channel.connect(rig)
compat.install()
(dag,) = rig.load(sys.argv[2])
warm(dag)
warmed = set(sys.modules)
rig.result(dag, "t", run_type="scheduled")
heavy = warmed & {"croniter", "jinja2", "pendulum", "subprocess"}
print(json.dumps([sorted(heavy), sorted(sys.modules.keys() - warmed)]))
"""
FILE = """
from datetime import datetime
from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator
with DAG("d", schedule="@daily", start_date=datetime(2024, 1, 1)):
    {}
"""


@pytest.mark.parametrize(
    ("task", "needed", "unneeded"),
    [
        (
            "PythonOperator(task_id='t', python_callable=lambda ds, ti, x: ds, op_kwargs={'x': 'text'})",
            "",
            "croniter jinja2 pendulum subprocess",
        ),
        ("BashOperator(task_id='t', bash_command='echo')", "subprocess", "croniter jinja2 pendulum"),
        ("BashOperator(task_id='t', bash_command='echo {{ run_id }}')", "jinja2", "croniter pendulum"),
        (
            "PythonOperator(task_id='t', python_callable=lambda logical_date: 1)",
            "pendulum",
            "croniter jinja2",
        ),
        ("PythonOperator(task_id='t', python_callable=lambda **context: 1)", "pendulum", "jinja2"),
        ("BashOperator.partial(task_id='t').expand(bash_command=['echo {{ ds }}'])", "jinja2 subprocess", ""),
    ],
)
def test_a_task_imports_nothing_after_warming(tmp_path, task, needed, unneeded):
    command = [sys.executable, "-c", PROBE, str(tmp_path), FILE.format(task)]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
    heavy, imported_late = json.loads(output.splitlines()[-1])
    assert set(needed.split()) <= set(heavy)
    assert not set(unneeded.split()) & set(heavy)
    assert imported_late == []


def test_warming_runs_none_of_the_users_code_and_leaves_bad_templates_to_their_tasks(rig):
    calls = []
    with DAG("d", user_defined_filters={"note": calls.append}) as dag:
        BashOperator(task_id="filtered", bash_command="echo {{ 'constant' | note }}")
        BashOperator(task_id="broken", bash_command="echo {{")
    warm(dag)
    assert calls == rig.calls == []
    assert rig.result(dag, "filtered") == "None"
    assert "TemplateSyntaxError" in rig.error(dag, "broken")
