"""Two tasks, of which any number of runs may be active."""

from airflow import DAG
from stamping import COMMON, name_and_size, python

NAME, SIZE = name_and_size(__file__)

with DAG(NAME, max_active_runs=SIZE, is_paused_upon_creation=True, **COMMON):
    python("first") >> python("second")
