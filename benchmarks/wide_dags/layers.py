"""Two layers, in which each task of the second waits for all of the first."""

from airflow import DAG
from airflow.sdk import cross_downstream
from stamping import COMMON, name_and_size, python

NAME, SIZE = name_and_size(__file__)

with DAG(NAME, **COMMON):
    cross_downstream(*([python(f"{layer}{number}") for number in range(SIZE // 2)] for layer in "ab"))
