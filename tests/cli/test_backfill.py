import json
import shlex
import signal

import pytest

from tests.cli.kit import Session, data, pipeline, refusal, rows, succeeds
from tests.support.server import until

MARCH = ("--from", "2024-03-01", "--to", "2024-03-04")
CALM_DAYS = ("--from", "2024-03-10", "--to", "2024-03-12")


def gated(name):
    return ("--conf", json.dumps({"gate": name}), "--max-active-runs", "1")


def test_a_dry_run_lists_the_runs_in_the_dags_zone_and_makes_none(shared):
    pipeline(shared, "planned")
    shown = succeeds(shared, "backfill", "planned", "--from", "2024/03/01", "--to", "20240302", "--dry-run")
    assert rows(shown) == [
        "Starts at (Asia/Seoul) Covers from To ds Action",
        "2024-03-02 12:00 2024-03-01 12:00 2024-03-02 12:00 2024-03-01 create",
        "2024-03-03 12:00 2024-03-02 12:00 2024-03-03 12:00 2024-03-02 create",
        "",
        "This backfill would create 2 runs.",
    ]
    airflows = ("-s", "2024-03-01", "--end-date", "2024-03-02", "--reprocess-behavior", "completed")
    steps = data(shared, "backfill", "planned", *airflows, "--run-backwards", "--dry-run")
    assert [step["covers_from"] for step in steps] == ["2024-03-02T03:00:00Z", "2024-03-01T03:00:00Z"]
    assert shared.runs("planned") == []


def test_a_failed_backfill_names_its_failures_and_a_command_that_reruns_only_them(shared):
    pipeline(shared, "mended")
    failed = shared.command("backfill", "mended", *MARCH)
    assert failed.returncode == 1
    assert "3 of 4 runs succeeded, 1 failed" in failed.stdout
    assert "Failed runs:\n  backfill__2024-03-03T03:00:00+00:00\n\n" in failed.stdout
    assert "\x1b" not in failed.stdout + failed.stderr
    shared.open_gate("mended-fixed")
    _, *again = shlex.split(failed.stdout.partition("Rerun them:")[2])
    assert "will rerun 1 run, leaving 3 existing runs alone" in succeeds(shared, *again)
    assert [run["state"] for run in shared.runs("mended")] == ["success"] * 4
    assert shared.dag("mended")["is_paused"]


def test_json_gives_the_outcome_with_the_failed_runs(shared):
    pipeline(shared, "scripted")
    done = shared.command("backfill", "scripted", *MARCH, "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["failed_runs"] == ["backfill__2024-03-03T03:00:00+00:00"]


def test_with_nothing_to_do_it_says_why_and_starts_no_backfill(shared):
    pipeline(shared, "filled")
    succeeds(shared, "backfill", "filled", *CALM_DAYS)
    assert "exists (3 in all). Add --rerun" in succeeds(shared, "backfill", "filled", *CALM_DAYS)
    assert "none has failed" in succeeds(shared, "backfill", "filled", *CALM_DAYS, "--rerun", "failed")
    assert len(data(shared, "backfills", "list", "filled")) == 1


def test_chosen_tasks_are_rerun_on_the_chosen_code(shared):
    pipeline(shared, "partial")
    day, run_id = ("--from", "2024-03-10", "--to", "2024-03-10"), "backfill__2024-03-10T03:00:00+00:00"
    succeeds(shared, "backfill", "partial", *day, "--task", "load", "--upstream")
    assert shared.states("partial", run_id) == {"extract": "success", "load": "success"}
    pipeline(shared, "partial", code="second")
    again = ("backfill", "partial", *day, "--rerun", "all", "--task", "extract")
    succeeds(shared, *again, "--original-code")
    assert "first code" in shared.log("partial", "extract", run_id, 2)
    succeeds(shared, *again)
    assert "second code" in shared.log("partial", "extract", run_id, 3)
    assert shared.instances("partial", run_id)["load"]["try_number"] == 1


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        (("--from", "01/02/2024", "--to", "2024-03-01"), "--from: cannot read '01/02/2024'"),
        (("-s", "2024-03-02", "-e", "2024-03-01"), "--to: "),
        ((*MARCH, "--task", "lod"), "--task: refused has no task 'lod'"),
        ((*MARCH, "--downstream"), "--downstream needs a --task"),
        ((*MARCH, "--conf", "[1]"), "--conf: it must be a JSON object"),
        ((*MARCH, "--max-active-runs", "99999"), "--max-active-runs: "),
    ],
)
def test_a_refusal_is_one_line_that_names_the_flag(shared, flags, start):
    if not shared.dag("refused"):
        pipeline(shared, "refused")
    assert refusal(shared.command("backfill", "refused", *flags)).startswith(start)


def test_a_terminal_shows_a_bar_and_ctrl_c_stops_only_the_watching(shared):
    pipeline(shared, "watched")
    with Session(shared, "backfill", "watched", *CALM_DAYS, *gated("watched")) as session:
        session.expect("[--------------------] 0/3 done, 1 running")
        session.process.send_signal(signal.SIGINT)
        assert session.exit_code() == 130
        (listed,) = data(shared, "backfills", "list", "watched")
        for verb in ("watch", "pause", "cancel"):
            assert f"slipstream backfills {verb} {listed['id']}" in session.screen()
    shared.open_gate("watched")
    assert "3 of 3 runs succeeded" in succeeds(shared, "backfills", "watch", str(listed["id"]))


def test_a_backfill_is_paused_resumed_and_listed(shared):
    pipeline(shared, "steered")
    key = str(data(shared, "backfill", "steered", *CALM_DAYS, *gated("steered"), "--no-wait")["id"])
    until(lambda: shared.runs("steered")[0]["state"] == "running")
    succeeds(shared, "backfills", "pause", key)
    assert f"Backfill {key} of this DAG is paused" in succeeds(shared, "backfill", "steered", *CALM_DAYS)
    shared.open_gate("steered")
    with Session(shared, "backfills", "watch", key) as session:
        session.expect("[######--------------] 1/3 done, paused")
        assert f"{key} steered 2024-03-10 2024-03-12 paused 1/3" in "".join(
            rows(succeeds(shared, "backfills", "list"))
        )
        succeeds(shared, "backfills", "resume", key)
        assert session.exit_code() == 0
    assert refusal(shared.command("backfills", "cancel", key)) == f"backfill {key} has ended"


def test_watching_a_cancelled_backfill_fails(shared):
    pipeline(shared, "dropped")
    key = str(data(shared, "backfill", "dropped", *CALM_DAYS, *gated("dropped"), "--no-wait")["id"])
    until(lambda: shared.runs("dropped")[0]["state"] == "running")
    succeeds(shared, "backfills", "cancel", key)
    shared.open_gate("dropped")
    watched = shared.command("backfills", "watch", key)
    assert watched.returncode == 1
    assert "was cancelled" in watched.stdout
    assert "1 of 3 runs succeeded, 2 did not start" in watched.stdout


def test_watching_survives_a_restart_on_another_port(server):
    pipeline(server.start(), "patient")
    with Session(server, "backfill", "patient", *CALM_DAYS, *gated("go"), terminal=False) as session:
        session.expect("0/3 done")
        until(lambda: "extract began" in server.journal())
        server.stop(signal.SIGKILL)
        session.expect("waiting for the server")
        server.start().open_gate("go")
        assert session.exit_code() == 0
        assert "3 of 3 runs succeeded" in session.screen()
