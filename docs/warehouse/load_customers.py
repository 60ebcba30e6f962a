"""A full refresh: the table is replaced in one transaction."""

from datetime import datetime

from airflow.providers.postgres.hooks.postgres import PostgresHook

from slipstream import DAG, Asset, task

with DAG("load_customers", schedule="@daily", start_date=datetime(2024, 3, 1)):

    @task(outlets=[Asset("customers")], retries=2)
    def refresh():
        rows = PostgresHook("shop").get_records("SELECT id, country FROM customers")
        if not rows:
            raise ValueError("the shop has no customers, so the warehouse keeps those that it has")
        # The block commits at its end, and rolls back on an error.
        with PostgresHook("warehouse").get_conn() as connection, connection.cursor() as cursor:
            cursor.execute("LOCK TABLE customers IN EXCLUSIVE MODE")
            cursor.execute("DELETE FROM customers")
            cursor.executemany("INSERT INTO customers VALUES (%s, %s)", rows)

    refresh()
