"""An incremental load: each run upserts the rows that changed in its data interval."""

from datetime import datetime

from airflow.providers.postgres.hooks.postgres import PostgresHook

from slipstream import DAG, Asset, task

CHANGED = """
SELECT id, customer_id, amount, created_at, modified_at, deleted_at FROM orders
WHERE modified_at >= %s AND modified_at < %s ORDER BY id
"""
UPSERT = """
INSERT INTO orders VALUES (%s, %s, %s, %s, %s, %s)
ON CONFLICT (id) DO UPDATE SET
    customer_id = excluded.customer_id, amount = excluded.amount,
    modified_at = excluded.modified_at, deleted_at = excluded.deleted_at
WHERE orders.modified_at <= excluded.modified_at
"""

with DAG("load_orders", schedule="@daily", start_date=datetime(2024, 3, 1)):

    @task(outlets=[Asset("orders")], retries=2)
    def upsert(data_interval_start, data_interval_end):
        rows = PostgresHook("shop").get_records(CHANGED, (data_interval_start, data_interval_end))
        with PostgresHook("warehouse").get_conn() as connection, connection.cursor() as cursor:
            cursor.executemany(UPSERT, rows)

    upsert()
