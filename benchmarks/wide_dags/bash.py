"""Bash tasks side by side, each with a command and an environment to render. Bash checks the results."""

from airflow import DAG
from airflow.providers.standard.operators.bash import BashOperator
from stamping import BASH_STAMP, COMMON, name_and_size

NAME, SIZE = name_and_size(__file__)
COMMAND = """
set -e
test "{{ macros.ds_add(params.day, 1) }}" = 2024-03-01
test "{% for column in params.columns %}{{ column | upper }}.{% endfor %}" = ID.NAME.PRICE.
test "{{ ti.task_id }}/{{ dag.dag_id }}" = "load_$PART/$PIPELINE"
"""

with DAG(NAME, params={"day": "2024-02-29", "columns": ["id", "name", "price"]}, **COMMON):
    for part in range(SIZE):
        BashOperator(
            task_id=f"load_{part}",
            bash_command=f"{COMMAND}test $PART = {part}\n{BASH_STAMP}",
            env={"PART": "{{ params.part }}", "PIPELINE": "{{ dag_run.dag_id }}"},
            append_env=True,
            params={"part": part},
        )
