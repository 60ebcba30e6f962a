"""A made-up shop's pipelines, for looking at the pages."""

import logging
import time
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import DAG, Asset, Param, TaskGroup, task
from airflow.timetables.interval import CronDataIntervalTimetable

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
ORDERS = Asset("s3://warehouse/orders")
log = logging.getLogger("pipeline")
DOCS = """
# Daily sales

Loads the day's **orders**, customers and refunds, and publishes the revenue tables.

| Table | Grain |
|---|---|
| `revenue_by_region` | day, region |
| `refund_rate` | day |

1. If `load_orders` fails, look at the export's columns first.
2. Then retry: every task is idempotent.
"""


def pipeline(dag_id, cron, days, **more):
    schedule = cron and CronDataIntervalTimetable(cron, "UTC")
    more = {"catchup": True, "is_paused_upon_creation": False, "default_args": {"owner": "data"}} | more
    return DAG(dag_id, schedule=schedule, start_date=TODAY - timedelta(days=days), **more)


def step(name, fails_on=(), error=None, **more):
    @task(task_id=name, **more)
    def work(day, logical_date=None):
        for batch in range(1, 9):
            log.info("%s: batch %d of 8, %d rows for %s", name, batch, 1200 + 37 * batch, day)
        if logical_date and (TODAY - logical_date).days in fails_on:
            log.warning("the export has 11 columns, and 12 were expected")
            raise error
        return {"rows": 10_932, "table": name}

    return work("{{ ds }}")


with pipeline(
    "daily_sales", "0 0 * * *", 45, tags=["finance", "core"], doc_md=DOCS,
    description="Orders, customers and refunds into the revenue tables",
    params={
        "region": Param("all", enum=["all", "emea", "apac"], description="Which shops to load"),
        "batch_size": Param(5000, type="integer", minimum=1),
        "full_refresh": Param(False, type="boolean"),
    },
):  # fmt: skip
    with TaskGroup("extract") as extract:
        for source in ("orders", "customers", "refunds"):
            step(source)
    with TaskGroup("load") as load:
        step("customers") >> step("orders", (1, 12, 27), KeyError("discount_code"), outlets=[ORDERS])

    @task
    def regions():
        return ["emea", "apac", "americas"]

    @task(map_index_template="{{ task.op_kwargs.region }}")
    def summarise(region):
        return region

    summaries = summarise.expand(region=(names := regions()))
    extract >> names
    extract >> load >> [summaries, checks := step("check_quality")]
    [summaries, checks] >> step("publish") >> EmptyOperator(task_id="done")

with pipeline("sync_inventory", "0 */6 * * *", 5, tags=["shop"]):
    step("fetch_stock", (0,), TimeoutError("the supplier's API gave no answer in 30 s")) >> step(
        "update_shop"
    )

with pipeline("정산_리포트", "30 1 * * 1-5", 20, tags=["finance"], dag_display_name="월별 정산 리포트"):
    step("매출_집계") >> step("보고서_발송")

with pipeline(
    "marketing_attribution_by_channel_and_campaign_with_lookback_window", "0 4 * * *", 16, tags=["growth"]
):
    step("sessions") >> step("attribute", (6,), ValueError("no sessions"))

with pipeline("archive_logs", "0 3 * * 0", 60, is_paused_upon_creation=True, tags=["platform"]):
    step("compress")

with DAG("refresh_dashboards", schedule=[ORDERS], tags=["finance"]):
    task(lambda: None, task_id="refresh")()

with pipeline("train_forecast", None, 1, tags=["ml"], max_active_runs=1):

    @task
    def fit():
        for epoch in range(1, 3600):
            log.info("epoch %d, loss %.4f", epoch, 1 / epoch)
            time.sleep(2)

    step("features") >> step("split") >> fit() >> step("evaluate")

with pipeline("partner_upload", None, 1, tags=["shop"]):
    FileSensor(task_id="wait_for_file", filepath="/data/partner.csv", mode="reschedule") >> step("ingest")

with pipeline("release_prices", None, 1, tags=["shop"]):
    approval = ApprovalOperator(
        task_id="approve", subject="Publish 214 new prices?", body="The largest rise is **8%**."
    )
    step("compute") >> approval >> step("publish")
