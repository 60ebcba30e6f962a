"""One DAG of many chains of ten."""

from airflow import DAG
from airflow.sdk import chain
from stamping import COMMON, name_and_size, python

NAME, SIZE = name_and_size(__file__)

with DAG(NAME, **COMMON):
    for table in range(SIZE // 10):
        chain(*(python(f"table_{table}_step_{step}") for step in range(10)))
