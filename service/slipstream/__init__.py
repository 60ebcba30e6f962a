"""Slipstream runs Apache Airflow DAG files from one small process and Postgres."""
