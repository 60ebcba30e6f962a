"""A scheduled TaskFlow DAG, written as for Airflow 3. It starts paused; try a backfill on it."""

import random

import pendulum
from airflow.sdk import dag, task


@dag(
    schedule="0 2 * * *",
    start_date=pendulum.datetime(2024, 1, 1, tz="UTC"),
    description="Sums one day's made-up orders",
    tags=["example"],
)
def daily_sales():
    @task
    def extract(ds=None):
        orders = random.Random(ds)
        return [round(orders.uniform(5, 80), 2) for _ in range(orders.randint(20, 60))]

    @task
    def summarize(amounts) -> dict[str, float]:
        return {"orders": len(amounts), "revenue": round(sum(amounts), 2)}

    @task
    def report(orders, revenue, ds=None):
        print(f"{ds}: {orders} orders, {revenue:.2f} in all")

    summary = summarize(extract())
    report(summary["orders"], summary["revenue"])


daily_sales()
