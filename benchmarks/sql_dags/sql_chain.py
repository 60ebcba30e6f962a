"""A chain of tasks that each connect to Postgres, select 1, and note when and in which process."""

import os
import time
from datetime import datetime
from itertools import pairwise

from airflow import DAG
from airflow.operators.python import PythonOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook


def select_one(run_id):
    assert PostgresHook(postgres_conn_id="target").get_first("SELECT 1")[0] == 1
    with open(f"{os.environ['BENCHMARK_SCRATCH']}/{run_id}.stamps", "a") as out:
        out.write(f"{time.time()} {os.getpid()}\n")


with DAG("sql_chain", schedule=None, start_date=datetime(2024, 1, 1)):
    length = int(os.environ.get("SPEED_CHAIN", 30))
    tasks = [PythonOperator(task_id=f"t{i}", python_callable=select_one) for i in range(length)]
    for before, after in pairwise(tasks):
        before >> after
