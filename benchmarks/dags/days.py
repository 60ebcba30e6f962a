from airflow import DAG
from stamping import COMMON, python

with DAG("days", **COMMON | {"schedule": "@daily", "catchup": False}):
    python("extract") >> python("load") >> python("report")
