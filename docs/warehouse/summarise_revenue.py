"""A summary built in SQL, inside the warehouse, after a check for duplicate keys."""

from airflow.providers.common.sql.operators.sql import SQLCheckOperator, SQLExecuteQueryOperator

from slipstream import DAG, Asset

SUMMARISE = """
INSERT INTO daily_revenue
SELECT (created_at AT TIME ZONE 'UTC')::date, coalesce(country, 'unknown'), sum(amount)
FROM orders LEFT JOIN customers ON customers.id = customer_id
WHERE deleted_at IS NULL GROUP BY 1, 2
"""

with DAG(
    "summarise_revenue",
    schedule=Asset("customers") | Asset("orders"),
    max_active_runs=1,
    default_args={"conn_id": "warehouse"},
):
    check = SQLCheckOperator(
        task_id="no_duplicates", sql="SELECT count(*) = count(DISTINCT id) FROM customers"
    )
    check >> SQLExecuteQueryOperator(task_id="rebuild", sql=["DELETE FROM daily_revenue", SUMMARISE])
