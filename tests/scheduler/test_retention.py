"""Pruning: what goes, what stays, and that nothing is run again or left behind."""

import asyncio
import json
import os
import random
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest
from cryptography.fernet import Fernet

from slipstream.common.dates import INSTANT
from slipstream.core.retention import RunTraits, fold
from slipstream.store.encryption.cipher import Cipher
from slipstream.store.maintenance import unused_code
from slipstream.store.tables import files
from tests.support.server import SLIPSTREAM, Server, run_path, until

NOW = "2100-01-01"  # the server takes it as the present
DAILY = """
with DAG("{0}", schedule="@daily", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, {1}),
         catchup=True, is_paused_upon_creation=False):
    @task({2})
    def work(ds=None, prev_data_interval_start_success=None):
        note(f"{0} {{ds}} after {{str(prev_data_interval_start_success)[:10]}}")
        assert ds not in {3!r}
    work()
"""
ASSETS = "from airflow.sdk import DAG, Asset, task\n"


def daily(server, dag_id, days, options="", failing=()):
    server.define(dag_id, DAILY.format(dag_id, days, options, failing))


def clean(server, *flags, before=NOW):
    done = server.command("db", "clean", "--clean-before-timestamp", before, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return {item: count for item, count in json.loads(done.stdout)["counts"].items() if count}


def prune(server, *dag_ids, **more):
    body = {"before": NOW, "dry_run": False, "dag_ids": dag_ids or None, **more}
    while cursor := server.call("POST", "/storage/clean", body)["cursor"]:
        body["cursor"] = cursor


def days(server, dag_id):
    return [int(run["logical_date"][8:10]) for run in server.runs(dag_id)]


def run_ids(server, dag_id):
    return {run["dag_run_id"] for run in server.runs(dag_id)}


def log_files(server):
    return {path.stem for path in server.home.glob("logs/*/*.log")}


def named_logs(server):
    return {
        str(row["log"]) for row in server.sql("SELECT log FROM attempt UNION SELECT log FROM callback_result")
    }


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def add_history(server, dag_id, runs, tasks):
    """Manual runs of 2020, whose tries' logs lie in that year's first folder."""
    server.sql(
        """
        WITH runs AS (
            INSERT INTO run (
                dag_id, run_id, run_type, state, version, snapshot, dialect, logical_date, run_after, conf,
                created_by, started_at, ended_at
            )
            SELECT dag_id, 'old' || n, 'manual', 'success', version, snapshot, dialect, at, at, '{}', 'admin', at, at
            FROM dag, folder, generate_series(1, $2) n,
                LATERAL (SELECT '2020-01-01Z'::timestamptz + n * interval '1 min') dated(at)
            WHERE dag_id = $1 RETURNING id, version
        ), instances AS (
            INSERT INTO task_instance (run, task_id, state, try_number, max_tries)
            SELECT id, 't' || n, 'success', 1, 0 FROM runs, generate_series(1, $3) n RETURNING id, run
        )
        INSERT INTO attempt (id, log, instance, run, try_number, version, home, supervisor, state, started_at, ended_at)
        SELECT log, log, id, run, 1, (SELECT min(version) FROM runs), '', '', 'success', now(), now()
        FROM instances, LATERAL (SELECT ('016f5e66e80070008000' || lpad(id::text, 12, '0'))::uuid) named(log)
        """,
        *(dag_id, runs, tasks),
    )


def test_stretches_give_back_exactly_the_dates_that_were_folded_in():
    kinds = [RunTraits("scheduled", state, None, 0) for state in ("success", "failed")]
    for seed in range(200):
        chance, stored, ticks, date = random.Random(seed), {}, [], datetime(2024, 1, 1, tzinfo=UTC)
        for _ in range(8):
            batch = []
            for _ in range(chance.randrange(8)):
                date += timedelta(days=chance.choice([1, 1, 1, 3]))
                batch.append((date, kinds[chance.random() < 0.2]))
            ticks += batch
            for stretch in fold(sorted(stored.values(), key=lambda one: one.last), batch):
                key = len(stored) if stretch.key is None else stretch.key
                stored[key] = stretch._replace(key=key)
        unfolded = [
            (one.first + offset * INSTANT, one.likeness)
            for one in stored.values()
            for offset in range(0, (one.last - one.first) // INSTANT + 1, one.step)
        ]
        assert sorted(unfolded) == ticks
    assert len(fold([], [(date + timedelta(hours=n), kinds[0]) for n in range(1000)])) == 1


def test_a_dry_run_tells_what_a_cleaning_deletes_and_pruned_dates_are_not_missing(shared):
    daily(shared, "daily", 8, failing=["2024-01-03"])
    runs = shared.finish_runs("daily", 8)
    shared.call("DELETE", run_path("daily", runs[4]["dag_run_id"]), status=204)
    expected = {"runs": 6, "task_instances": 6}
    assert clean(shared, "--dag-ids=daily", "--dry-run", before="2025-01-01") == {}  # age counts from the end
    assert clean(shared, "--dag-ids=daily", "--dry-run") == expected
    unasked = shared.command("db", "clean", "--clean-before-timestamp", NOW)
    assert unasked.returncode == 1 and "add --yes" in unasked.stderr
    assert (
        len(days(shared, "daily")) == 7 and not shared.get("/eventLogs?event=history_cleaned")["event_logs"]
    )

    assert clean(shared, "--dag-ids=daily", "--yes") == expected
    assert days(shared, "daily") == [8] and log_files(shared) == named_logs(shared)
    audited = shared.get("/eventLogs?event=history_cleaned")["event_logs"][-1]
    assert audited["owner"] == "admin" and audited["subject"].endswith("of daily")
    calendar = shared.get("/dags/daily/calendar?from_date=2024-01-02&to_date=2024-01-08")["days"]
    assert [day["pruned"] for day in calendar] == [1, 1, 1, 0, 1, 1, 0]
    assert [day["missing"] for day in calendar] == [0, 0, 0, 1, 0, 0, 0]

    def backfilled(reprocess):
        order = {
            "dag_id": "daily",
            "from_date": "2024-01-01",
            "to_date": "2024-01-07",
            "reprocess_behavior": reprocess,
        }
        return [
            int(run["logical_date"][8:10])
            for run in shared.call("POST", "/backfills/dry_run", order)["backfills"]
        ]

    assert [*map(backfilled, ("none", "failed", "completed"))] == [[5], [3, 5], [1, 2, 3, 4, 5, 6, 7]]
    assert '"pruned"' in json.dumps(shared.get("/dags/daily/why?date=2024-01-02"))
    assert '"dropped_tick"' in json.dumps(shared.get("/dags/daily/why?date=2024-01-05"))


def test_catch_up_goes_on_from_the_past_that_it_needs_and_makes_nothing_again(shared):
    daily(shared, "past", 5, failing=["2024-01-04", "2024-01-05"])
    shared.finish_runs("past", 5)
    shared.call("POST", "/backfills", {"dag_id": "past", "from_date": "2024-01-07", "to_date": "2024-01-08"})
    shared.finish_runs("past", 7)
    until(lambda: shared.get("/backfills?dag_id=past")["backfills"][0]["completed_at"])
    prune(shared, "past")
    assert days(shared, "past") == [
        3,
        5,
        7,
        8,
    ]  # the last success, the last run, and those ahead of the schedule
    assert shared.get("/backfills?dag_id=past")["backfills"] == []

    daily(shared, "past", 9, "depends_on_past=True")
    until(lambda: days(shared, "past") == [3, 5, 6, 7, 8, 9])
    fifth, sixth = (run["dag_run_id"] for run in shared.runs("past")[1:3])
    held = "SELECT FROM task_instance WHERE strpos(error, $1) > 0"
    until(lambda: shared.sql(held, f"work is failed in {fifth}"))
    prune(shared, "past")
    shared.call("PATCH", run_path("past", fifth) + "/taskInstances/work", {"new_state": "skipped"})
    assert shared.finish("past", sixth) == "success"
    shared.finish_runs("past", 1)
    ran = [line for line in shared.journal() if line.startswith("past ")]
    assert sorted(line.split()[1] for line in ran) == [f"2024-01-0{day}" for day in range(1, 10)]


def test_wait_for_downstream_still_sees_the_failure_in_the_run_before(shared):
    source = """
    with DAG("waits", schedule="@daily", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, {}),
             catchup=True, is_paused_upon_creation=False):
        first = EmptyOperator(task_id="first", wait_for_downstream=True)
        first >> BashOperator(task_id="second", bash_command="test {{{{ ds }}}} != 2024-01-04")
    """
    shared.define("waits", source.format(4))
    fourth = shared.finish_runs("waits", 4)[-1]["dag_run_id"]
    shared.define("waits", source.format(5))
    until(lambda: len(shared.runs("waits")) == 5)
    # A newer run that has ended, so that the fourth does not stay merely as the newest.
    shared.trigger("waits", "newer", logical_date="2024-01-05T12:00:00Z")
    shared.call("PATCH", run_path("waits", "newer"), {"state": "failed"})
    shared.finish("waits", "newer")
    prune(shared, "waits")
    assert days(shared, "waits") == [3, 4, 5, 5]
    fifth, held = shared.runs("waits")[2]["dag_run_id"], f"second is failed in {fourth}"
    until(lambda: shared.sql("SELECT FROM task_instance WHERE strpos(error, $1) > 0", held))
    assert shared.states("waits", fifth)["first"] is None
    shared.call("PATCH", run_path("waits", fourth) + "/taskInstances/second", {"new_state": "success"})
    assert shared.finish("waits", fifth) == "success"


def test_pending_asset_events_stay_with_their_sources_and_taken_ones_are_not_delivered_again(shared):
    source = """
    for name in "ab":
        with DAG("makes_" + name):
            task(lambda: None, task_id="t", outlets=[Asset("file:///" + name)])()
    with DAG("takes", schedule=[Asset("file:///a"), Asset("file:///b")], is_paused_upon_creation=False):
        @task
        def read(triggering_asset_events=None):
            note("takes " + " ".join(sorted(e.source_run_id for es in triggering_asset_events.values() for e in es)))
        read()
    """
    shared.define("takes", source, ASSETS)
    for number in (1, 2):
        shared.run("makes_a", f"a{number}")
        shared.run("makes_b", f"b{number}")
        shared.finish_runs("takes", number)
    for name in ("a3", "a4"):
        shared.run("makes_a", name)
    prune(shared, kinds=["runs"])
    assert run_ids(shared, "makes_a") == {"a3", "a4"} and len(shared.runs("takes")) == 1
    assert len(shared.get("/assets/events")["asset_events"]) == 4
    shared.run("makes_b", "b3")
    shared.finish_runs("takes", 2)
    taken = [line for line in shared.journal() if line.startswith("takes")]
    assert taken == ["takes a1 b1", "takes a2 b2", "takes a3 a4 b3"]


def test_a_run_that_is_being_cleared_is_passed_over_and_its_tries_keep_their_versions(shared):
    for edit in (1, 2, 3):
        shared.define(
            "edited", f'with DAG("edited"):\n    BashOperator(task_id="t", bash_command="echo {edit}")'
        )
        if edit == 1:
            assert [shared.run("edited", name) for name in "abc"] == ["success"] * 3
    shared.call("POST", run_path("edited", "b") + "/clear", {"dry_run": False})
    until(lambda: shared.instances("edited", "b")["t"]["try_number"] == 2)
    shared.finish("edited", "b")
    shared.call("DELETE", run_path("edited", "c"), status=204)
    shared.run("edited", "d")
    with shared.holding("SELECT FROM run WHERE dag_id = 'edited' AND run_id = 'b' FOR NO KEY UPDATE"):
        shared.sql("UPDATE dag_version SET created_at = now() - interval '1 day'")
        prune(shared, "edited")
    assert run_ids(shared, "edited") == {"b", "d"}

    def versions():
        return sorted(one["version_number"] for one in shared.get("/dags/edited/dagVersions")["dag_versions"])

    assert versions() == [1, 3]
    assert len(shared.get(run_path("edited", "b") + "/taskInstances/t/tries")["task_instances"]) == 2
    prune(shared, "edited")
    assert versions() == [3]


def test_old_logs_go_without_their_runs_but_not_those_of_running_tasks(shared):
    shared.define("logged", 'with DAG("logged"):\n    task(lambda run_id: gate(run_id), task_id="t")()')
    shared.open_gate("ended")
    shared.run("logged", "ended")
    shared.trigger("logged", "running")
    until(
        lambda: shared.states("logged", "running")["t"] == "running" and shared.log("logged", "t", "running")
    )
    assert clean(shared, "--tables=logs", "--dry-run")["log_files"] == len(log_files(shared)) - 1
    prune(shared, kinds=["logs"])
    assert len(log_files(shared)) == 1 and "Starting" in shared.log("logged", "t", "running")
    assert shared.log("logged", "t", "ended") == ""
    shared.open_gate("running")


def test_only_the_oldest_events_go(shared):
    for number in range(6):
        shared.call("POST", "/pools", {"name": f"pool{number}", "slots": 1}, 201)
    ((last,),) = shared.sql("SELECT max(id) FROM event")
    shared.sql("UPDATE event SET at = at - interval '1 day' WHERE id <> $1", last - 3)
    assert clean(shared, "-t", "log", "--dry-run") == {"events": last - 4}
    prune(shared, kinds=["events"])
    assert shared.sql("SELECT min(id), max(id) - min(id) + 1 = count(*) FROM event")[0][:] == (last - 3, True)
    assert shared.request("GET", f"/api/v2/events?after={last - 5}").status == 410


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--tables=xcom"], "go with their runs"),
        (["--exclude-dag-ids=absent"], "there is no DAG 'absent'"),
        (["--tables=log", "--dag-ids=daily"], "--tables: events can be cleaned only for all DAGs"),
        (["--clean-before-timestamp=soon"], "--clean-before-timestamp: "),
    ],
)
def test_a_mistaken_order_is_refused(shared, flags, complaint):
    done = shared.command("db", "clean", "--clean-before-timestamp", NOW, "--yes", *flags)
    assert done.returncode and complaint in done.stderr


def test_killed_midway_and_run_again_it_leaves_nothing_and_holds_up_no_run(server):
    server.start()
    daily(server, "daily", 4)
    server.finish_runs("daily", 4)
    server.define("busy", 'with DAG("busy"):\n    task(lambda: None, task_id="t")()')
    add_history(server, "busy", 300, 10)
    (folder := server.home / "logs/2020-01-01").mkdir()
    for log in named_logs(server) - log_files(server):
        (folder / f"{log}.log").touch()
    command = [
        SLIPSTREAM,
        "db",
        "clean",
        f"--home={server.home}",
        "--clean-before-timestamp",
        NOW,
        "-y",
        "-t",
        "runs",
    ]
    # The second batch stops in its transaction, with its runs locked.
    with (
        server.holding(
            "SELECT FROM attempt WHERE run = (SELECT id FROM run WHERE run_id = 'old150') FOR UPDATE"
        ),
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as cleaning,
    ):
        until(lambda: server.sql("SELECT FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'"))
        until(lambda: len(server.runs("busy")) == 200)
        assert server.run("busy", "meanwhile") == "success"
        server.stop(signal.SIGKILL)
        assert "is the server running?" in cleaning.stderr.read()
    # As if it had died between a commit and the removal of the files.
    (folder / f"{(stray := '016f5e66-e800-7000-8000-ffffffffffff')}.log").touch()
    server.sql("INSERT INTO discarded_log VALUES ($1)", stray)

    server.start()
    assert clean(server, "-y", "-t", "runs")["runs"] == 203
    assert log_files(server) == named_logs(server) and len(log_files(server)) == 2
    assert not server.sql("SELECT FROM discarded_log")
    daily(server, "daily", 5)
    server.finish_runs("daily", 2)
    assert days(server, "daily") == [4, 5] and len(server.journal()) == 5


def test_a_batch_reads_no_more_for_a_longer_history(server):
    server.start()
    server.define("long", 'with DAG("long"):\n    EmptyOperator(task_id="t")')
    add_history(server, "long", 5000, 4)
    tables = "relname IN ('run', 'task_instance', 'attempt')"
    reads = f"SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables WHERE {tables}"

    def read_so_far():
        server.stop()  # connections report when they end
        until(
            lambda: (
                len(
                    server.sql(
                        "SELECT FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL"
                    )
                )
                == 1
            )
        )
        return server.sql(reads)[0][0]

    before = read_so_far()
    server.start()
    assert clean(server, "-y", before="2020-01-01 00:52")["runs"] == 50
    assert 200 < read_so_far() - before < 4000


def test_a_file_that_a_scan_wants_again_survives_a_sweep_that_has_found_it_unused(shared):
    async def race():
        db = await asyncpg.connect(shared.database_url, server_settings={"search_path": "slipstream"})
        cipher = Cipher(Fernet.generate_key())
        await files.save_files(db, cipher, {"~wanted": b"", "~unwanted": b""})
        await unused_code.sweep(db, cipher, set(), timedelta(0), "~")
        assert await files.missing_digests(db, cipher, ["~wanted"]) == set()
        await unused_code.sweep(db, cipher, set(), timedelta(0), "~")
        missing = await files.missing_digests(db, cipher, ["~wanted", "~unwanted"])
        await db.close()
        return missing

    assert asyncio.run(race()) == {"~unwanted"}


def test_by_default_history_stays_and_the_rest_is_bounded_and_a_setting_prunes(tmp_path, new_database):
    with Server(tmp_path, new_database()) as server:
        server.start()
        server.write("late.sql", "first")
        for edit in (1, 2, 3):
            source = f"""
            with DAG("kept", on_success_callback=lambda _: note("called")):
                BashOperator(task_id="t", bash_command="echo {edit}")
            """
            server.define("kept", source)
            if edit == 1:
                assert [server.run("kept", name) for name in "ab"] == ["success"] * 2
                until(lambda: len(server.journal()) == 2 and not server.sql("SELECT FROM callback"))
                server.write("late.sql", "second")
        server.stop()
        for change in (
            "run SET ended_at = ended_at - interval '99 days', logical_date = logical_date - interval '99 days'",
            "event SET at = at - interval '99 days'",
            "dag_version SET created_at = now() - interval '99 days'",
            "code SET unused_since = now() - interval '1 day'",
        ):
            server.sql(f"UPDATE {change}")
        server.sql("INSERT INTO home VALUES ('gone', now() - interval '99 days')")
        (old := server.home / "logs/2020-01-01").mkdir()
        (empty := server.home / "logs/2020-01-02").mkdir()
        for path in list(server.home.glob("logs/*/*.log")):
            age(path.rename(old / path.name), 99)
        for path in (server.home / "code").iterdir():
            age(path, 99)
        cached = set((server.home / "code").iterdir())
        (diary := server.home / "runner/supervisor.log").write_bytes(b"x" * (11 << 20))

        server.start()
        until(
            lambda: set() < set((server.home / "code").iterdir()) & cached < cached,
            "the last housekeeping job",
        )
        assert run_ids(server, "kept") == {"a", "b"} and server.sql("SELECT FROM event WHERE id = 1")
        assert log_files(server) == named_logs(server) and not empty.exists()
        assert diary.stat().st_size < 1 << 20 and not server.sql("SELECT FROM home WHERE id = 'gone'")
        assert [row[0] for row in server.sql("SELECT number FROM dag_version ORDER BY 1")] == [1, 3]
        cipher = Cipher((server.home / "secret-key").read_bytes().strip())
        stored = b"".join(cipher.unseal_file(row[0]) for row in server.sql("SELECT content FROM code"))
        assert [word in stored for word in (b"echo 1", b"first", b"echo 2", b"echo 3")] == [
            True,
            True,
            False,
            True,
        ]
        sizes = server.get("/storage")["bytes"]
        assert sizes["logs"] == sum(path.stat().st_size for path in old.iterdir()) > 0
        assert (
            f'slipstream_stored_bytes{{part="logs"}} {sizes["logs"]}.0'
            in server.request("GET", "/metrics").body
        )
        assert server.request("GET", "/health").body["stored_bytes"]["runs"] > 0
        server.call(
            "POST", run_path("kept", "b") + "/clear", {"dry_run": False, "run_on_latest_version": False}
        )
        until(lambda: len(server.journal()) == 3)
        assert "echo 1" in server.log("kept", "t", "b", 2)
        server.run("kept", "c")
        server.sql("UPDATE run SET ended_at = now() - interval '99 days' WHERE run_id = 'b'")
        server.stop()

        server.start("--keep-runs-days=90", SLIPSTREAM_KEEP_EVENTS_DAYS="90", SLIPSTREAM_KEEP_LOGS_DAYS="90")
        until(lambda: not server.sql("SELECT FROM event WHERE id = 1"))
        assert run_ids(server, "kept") == {"b", "c"} and not list(old.glob("*"))
