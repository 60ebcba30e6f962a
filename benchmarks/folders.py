"""Folders of many DAG files, each with ten tasks."""

SOURCE = """
from datetime import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task

{top_level}
with DAG(
    "dag_{number}",
    schedule="{schedule}",
    start_date=datetime.fromisoformat("{start}"),
    catchup=False,
    is_paused_upon_creation=False,
):

    @task
    def transform(part):
        return part + {number}

    extract = BashOperator(task_id="extract", bash_command="echo extract {number} {{{{ run_id }}}}")
    extract >> [transform(part) for part in range(8)] >> BashOperator(task_id="load", bash_command="true")
"""


def many_files(count: int, reading_the_clock: int = 0) -> dict[str, str]:
    """Each DAG is on, and has a daily schedule whose first run lies far ahead."""
    return {
        f"dag_{number}": SOURCE.format(
            number=number,
            schedule=f"{number % 60} {number % 24} * * *",
            start="2100-01-01",
            top_level="TODAY = datetime.now()" * (number < reading_the_clock),
        )
        for number in range(count)
    }
