"""The smallest useful DAG, written as for Airflow 2. Trigger it with {"conf": {"name": "you"}}."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator


def greet(params):
    greeting = f"Hello, {params['name']}!"
    print(greeting)
    return greeting


with DAG(
    "hello",
    description="Greets, then shouts the greeting from a shell",
    schedule_interval=None,
    start_date=datetime(2024, 1, 1),
    params={"name": "world"},
    tags=["example"],
):
    greeting = PythonOperator(task_id="greet", python_callable=greet)

    # Text that came from a trigger goes through the environment, never into the command itself.
    shout = BashOperator(
        task_id="shout",
        bash_command='echo "$GREETING" | tr a-z A-Z',
        env={"GREETING": greeting.output},
        append_env=True,
    )
