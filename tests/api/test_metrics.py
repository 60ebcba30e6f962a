"""What Prometheus scrapes, and what the manual says of it."""

import re
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from slipstream.api.monitoring.run_counters import LABELS_AT_MOST
from tests.support.server import Server, until

MANUAL = (Path(__file__).parents[2] / "docs/operating.md").read_text()


def families(server):
    response = server.request("GET", "/metrics")
    assert response.status == 200
    return list(text_string_to_metric_families(response.body))


def scrape(server):
    """By a sample's short name and then its labels' values, in the order of the labels' names."""
    return {
        (
            sample.name.removeprefix("slipstream_"),
            *(v for _, v in sorted(sample.labels.items())),
        ): sample.value
        for family in families(server)
        for sample in family.samples
    }


def test_the_manual_and_its_alerts_name_the_metrics_and_labels_that_exist(shared):
    labels = {sample.name: set(sample.labels) for family in families(shared) for sample in family.samples}
    blocks = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)]
    (rules,) = (block["groups"][0]["rules"] for block in blocks if "groups" in block)
    for rule in rules:
        named = re.findall(r"slipstream_\w+", rule["expr"])
        assert set(named) <= labels.keys() and (named or "up{" in rule["expr"]), rule
        for label in re.findall(r"by \((\w+)", rule["expr"]):
            assert all(label in labels[name] for name in named), rule
        for name, label in re.findall(r"(slipstream_\w+)\{(\w+)", rule["expr"]):
            assert label in labels[name], rule
    exported = {
        re.sub(r"_(bucket|sum|count)$", "", name) for name in labels if name.startswith("slipstream_")
    } | {family.name for family in families(shared) if not family.samples and family.type == "gauge"}
    assert set(re.findall(r"^\| `(slipstream_\w+)`", MANUAL, re.MULTILINE)) == exported
    (probes,) = (block for block in blocks if "livenessProbe" in block)
    assert {shared.request("GET", probe["httpGet"]["path"]).status for probe in probes.values()} == {200}


def test_the_leader_and_a_standby_report_the_same_metrics(server, tmp_path):
    server.start("--parallelism=4").call("POST", "/pools", {"name": 'one "slot"', "slots": 1}, 201)
    server.define(
        "work",
        """
        with DAG("work", max_active_runs=1, default_args={"pool": 'one "slot"', "retry_delay": timedelta(0)}):
            PythonOperator(task_id="wait", python_callable=lambda: (gate("go"), time.sleep(0.11)), priority_weight=9)
            PythonOperator(task_id="fail", python_callable=lambda: 1 / 0, retries=1)
        """,
    )
    server.write("broken.py", "import airflow_dag_that_is_missing")
    until(server.import_errors)
    with Server(tmp_path, server.database_url) as standby:
        standby.output = tmp_path / "standby.log"
        standby.start()
        server.trigger("work", "first")
        server.trigger("work", "second")
        until(lambda: server.states("work", "first") == {"wait": "running", "fail": "scheduled"})
        busy = {
            ("runs", "running"): 1,
            ("runs", "queued"): 1,
            ("tasks", "running"): 1,
            ("tasks", "scheduled"): 1,
            ("pool_slots", "default_pool"): float("inf"),
            ("pool_slots", 'one "slot"'): 1,
            ("pool_used_slots", 'one "slot"'): 1,
            ("pool_wanted_slots", 'one "slot"'): 1,
            ("import_errors",): 1,
            ("dags", "active"): 1,
            ("run_failures_total", "work"): 0,
            ("overdue_seconds", "tick"): 0,
        }
        for seen in map(scrape, (server, standby)):
            assert {key: seen[key] for key in busy} == busy
            assert seen["overdue_seconds", "run"] > 0 and seen["heartbeat_age_seconds",] < 15
        server.open_gate("go")
        runs = server.finish_runs("work", 2)
        done = {
            ("run_failures_total", "work"): 2,
            ("run_successes_total", "work"): 0,
            ("task_failures_total", "work"): 2,
            ("task_retries_total", "work"): 2,
            ("task_duration_seconds_bucket", "0.1", "success"): 0,
            ("task_duration_seconds_bucket", "120.0", "success"): 2,
            ("task_duration_seconds_count", "failed"): 4,
            ("run_duration_seconds_count", "failed"): 2,
            ("tasks", "running"): 0,
            ("overdue_seconds", "run"): 0,
        }
        for seen in map(scrape, (server, server, standby)):
            assert {key: seen[key] for key in done} == done
            assert (
                abs(seen["run_duration_seconds_sum", "failed"] - sum(run["duration"] for run in runs)) < 0.01
            )


def test_a_stalled_scheduler_shows_in_the_probe_and_the_metrics_and_recovers(shared):
    shared.define(
        "hourly",
        'with DAG("hourly", schedule="@hourly", start_date=datetime(2999, 1, 1), is_paused_upon_creation=False):\n    EmptyOperator(task_id="t")',
    )
    until(lambda: shared.dag("hourly")["next_dagrun_run_after"])
    # Only the loop's own write waits, so the process goes on answering.
    shared.sql(
        """
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE EXISTS (SELECT FROM pool WHERE name = 'stall') LOOP PERFORM pg_sleep(0.02); END LOOP;
            RETURN NULL;
        END $$
        """
    )
    shared.sql("CREATE TRIGGER stall BEFORE INSERT ON heartbeat EXECUTE FUNCTION stall()")
    shared.sql("INSERT INTO pool VALUES ('stall', 1)")
    stalled = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    until(lambda: shared.sql(stalled))
    shared.sql("UPDATE heartbeat SET at = at - interval '1 hour'")
    shared.sql("UPDATE dag SET next_run_after = now() - interval '1 hour' WHERE dag_id = 'hourly'")
    health, seen = shared.request("GET", "/health"), scrape(shared)
    assert health.status == 503 and "last heartbeat" in health.body["reason"]
    assert shared.request("GET", "/health/live").status == 200
    assert seen["heartbeat_age_seconds",] > 3600 and seen["overdue_seconds", "tick"] > 3599
    shared.sql("DELETE FROM pool WHERE name = 'stall'")
    until(lambda: shared.request("GET", "/health").status == 200)
    assert scrape(shared)["heartbeat_age_seconds",] < 15


def test_labels_are_bounded(shared):
    shared.sql("INSERT INTO pool SELECT n, 1 FROM generate_series(1, $1) n", LABELS_AT_MOST + 5)
    shared.sql(
        """
        SELECT log_changes(ARRAY(
            SELECT ('run', 'scheduler', 'gone' || n, 'failed', NULL, 'r', NULL, NULL, NULL, NULL)::change
            FROM generate_series(1, 50) n
        ))
        """
    )
    seen = scrape(shared)
    assert sum(key[0] == "pool_slots" for key in seen) == LABELS_AT_MOST
    assert seen["run_failures_total", "~"] == 50 and not any("gone1" in key for key in seen)
