"""A chain of tasks that each connect to Postgres, select 1, and note when and in which process."""

from airflow import DAG
from airflow.providers.postgres.hooks.postgres import PostgresHook
from stamp import stamp
from stamping import COMMON, in_line, python


def select_one(run_id):
    assert PostgresHook(postgres_conn_id="target").get_first("SELECT 1")[0] == 1
    stamp(run_id)


with DAG("sql_chain", **COMMON):
    in_line(lambda task_id: python(task_id, select_one), 30)
