"""A server with a lived-in history. To look at it: python -m tests.ui.showcase"""

import signal
import tempfile
from pathlib import Path

from slipstream.store.cluster.private import private_cluster
from tests.support.server import PASSWORD, Server, until

# Each try gets a likely length, and each run starts when it was due.
AGEING = [
    """
    WITH long AS (
        SELECT ti.id, ti.run, ti.ended_at, (ti.try_number > 0)::integer * interval '1 s'
            * (8 + (hashtext(task_id) & 63)) * (1 + (hashtext(ti.id::text) & 15) / 30.0) AS took
        FROM task_instance ti
    ), laid AS (
        SELECT *, sum(took) OVER (PARTITION BY run ORDER BY ended_at, id) AS until FROM long
    )
    UPDATE task_instance ti SET started_at = run_after + until - took, ended_at = run_after + until
    FROM laid JOIN run ON run.id = laid.run WHERE ti.id = laid.id AND run_type = 'scheduled'
    """,
    """
    UPDATE attempt SET started_at = ti.started_at, ended_at = ti.ended_at FROM task_instance ti
    WHERE ti.id = instance AND ti.ended_at IS NOT NULL
    """,
    """
    UPDATE run SET queued_at = run_after, started_at = run_after,
        ended_at = (SELECT max(ended_at) FROM task_instance WHERE run = run.id)
    WHERE run_type = 'scheduled'
    """,
]


def fill(server):
    server.write("sales.py", Path(__file__).with_name("showcase_dags").joinpath("sales.py").read_bytes())
    server.write("churn_model.py", "from airflow.sdk import DAG\n\nimport scikit_learn\n")
    server.call("POST", "/pools", {"name": "warehouse", "slots": 4, "description": "Queries at once"}, 201)
    for key, value in {
        "shop_url": "https://shop.example",
        "api_token": "made-up-token",
        "limits": {"rows": 9},
    }.items():
        server.call("POST", "/variables", {"key": key, "value": value}, 201)
    connection = {
        "connection_id": "warehouse",
        "conn_type": "fs",
        "login": "etl",
        "password": "made-up-password",
    }
    server.call("POST", "/connections", connection, 201)
    until(lambda: server.dag("daily_sales"))
    server.finish_runs("daily_sales", 45)
    until(lambda: not server.get("/dags/~/dagRuns?state=queued&state=running")["total_entries"])
    for statement in AGEING:
        server.sql(statement)
    for dag_id in ("train_forecast", "partner_upload", "release_prices"):
        server.trigger(dag_id, "first")
    server.trigger("train_forecast", "second", conf={"horizon": 28})
    server.sql(
        "UPDATE run SET queued_at = now() - '9 min'::interval, run_after = now() - '9 min'::interval WHERE run_id = 'second'"
    )
    until(lambda: server.get("/overview")["questions"]["total"])
    return server


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        with private_cluster(Path(folder)) as url, Server(Path(folder), url) as shown:
            fill(shown.start())
            print(f"http://127.0.0.1:{shown.port} as admin, with: {PASSWORD}", flush=True)
            signal.pause()
