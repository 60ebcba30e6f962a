import pytest

from tests.cli.kit import Session, data, pipeline, refusal, rows, succeeds
from tests.support.server import until

# Five ticks are due, and no other ever will be.
BEHIND = 'schedule="0 12 * * *", catchup=True, max_active_runs=2, end_date=datetime(2024, 1, 5, 13)'


def test_the_list_shows_dags_and_files_that_failed(shared):
    pipeline(shared, "listed")
    shared.write("broken.py", "# an airflow dag\n1 / 0")
    until(shared.import_errors)
    done = shared.command("dags", "list")
    assert "listed paused 0 12 * * * listed.py" in rows(done.stdout)
    assert "Error in broken.py: ZeroDivisionError" in done.stderr
    assert "listed" in [dag["dag_id"] for dag in data(shared, "dags", "list")]


def test_a_trigger_passes_on_what_was_typed_and_says_when_the_dag_is_paused(shared):
    pipeline(shared, "held")
    flags = ("--run-id", "r", "--logical-date", "2024-03-01 09:00", "--conf", '{"n": 1.10, "이름": 1}')
    done = shared.command("dags", "trigger", "held", *flags)
    assert (done.returncode, done.stdout) == (0, "Triggered r of held.\n")
    assert "held is paused" in done.stderr
    assert shared.runs("held")[0]["logical_date"] == "2024-03-01T00:00:00Z"
    assert shared.sql("SELECT conf FROM run WHERE dag_id = 'held'")[0]["conf"] == flags[-1]
    assert refusal(shared.command("dags", "trigger", "held", *flags)) == "held already has a run 'r'"
    assert refusal(shared.command("dags", "trigger", "held", "-r", "a b")).startswith("--run-id: ")
    assert refusal(shared.command("dags", "trigger", "held", "-c", "{n: 1}")).startswith("--conf: ")
    assert "releases 1 queued run" in shared.command("dags", "unpause", "held").stderr


def test_runs_are_listed_by_state_and_a_cut_list_says_so(shared):
    pipeline(shared, "history", "schedule=None")
    assert succeeds(shared, "dags", "list-runs", "history") == "history has no runs.\n"
    for day in (2, 3, 4):
        shared.run("history", f"day{day}", logical_date=f"2024-03-0{day}")
    (failed,) = rows(succeeds(shared, "dags", "list-runs", "history", "--state", "failed"))[1:]
    assert failed.startswith("day3 failed 2024-03-03 00:00")
    cut = shared.command("dags", "list-runs", "history", "--limit", "2")
    assert [row.split()[0] for row in rows(cut.stdout)[1:]] == ["day4", "day3"]
    assert "newest 2 of 3" in cut.stderr


def test_a_listing_longer_than_a_page_is_whole(shared):
    pipeline(shared, "long", 'schedule="* * * * *"')
    day = ("--from", "2024-03-10", "--to", "2024-03-10", "--task", "report", "--max-active-runs", "1")
    succeeds(shared, "backfills", "cancel", str(data(shared, "backfill", "long", *day, "--no-wait")["id"]))
    assert len({run["dag_run_id"] for run in data(shared, "dags", "list-runs", "long", "--limit=0")}) == 1440


def test_the_schedule_is_explained_with_its_next_runs(shared):
    pipeline(shared, "explained", BEHIND)
    shown = rows(succeeds(shared, "dags", "next-execution", "explained", "-n", "1"))
    assert "Schedule At 12:00 every day (Asia/Seoul)" in shown
    assert "Dialect native: it imports DAG from slipstream" in shown
    assert "Due 2 runs would start at once, and 3 more as those end" in shown
    assert shown[-2:] == [
        "Starts at (Asia/Seoul) Covers from To ds",
        "2024-01-02 12:00 2024-01-01 12:00 2024-01-02 12:00 2024-01-01",
    ]


def test_without_a_terminal_unpause_says_the_number_and_proceeds(shared):
    pipeline(shared, "piped", BEHIND)
    assert "2 runs would start at once, and 3 more" in shared.command("dags", "unpause", "piped").stderr
    assert len(shared.finish_runs("piped", 5)) == 5
    assert succeeds(shared, "dags", "unpause", "piped") == "piped is not paused.\n"
    assert data(shared, "dags", "pause", "piped")["is_paused"]


def test_unpause_tells_of_the_asset_events_that_were_kept(shared):
    source = """
        with DAG("resting", schedule=Asset("kept"), is_paused_upon_creation=True):
            EmptyOperator(task_id="t")
        with DAG("updating"):
            EmptyOperator(task_id="t", outlets=[Asset("kept")])
    """
    shared.define("resting", source, "from slipstream import *\n")
    assert shared.run("updating") == "success"
    assert "1 asset are queued, and may start one run" in shared.command("dags", "unpause", "resting").stderr
    assert len(shared.finish_runs("resting", 1)) == 1


def test_waiting_for_the_next_tick_drops_what_is_due_and_the_schedule_says_so(shared):
    pipeline(shared, "skipping", BEHIND)
    done = shared.command("dags", "unpause", "skipping", "--wait-for-next-tick")
    assert "Dropping 5 due runs" in done.stderr
    until(lambda: shared.get("/dags/skipping/droppedTicks")["dropped_ticks"])
    assert rows(succeeds(shared, "dags", "schedule", "skipping"))[-1] == (
        "2024-01-01 12:00 2024-01-05 12:00 the DAG was unpaused to wait for the next tick"
    )
    assert shared.runs("skipping") == []


@pytest.mark.parametrize("reply", ["start", "w", ""])
def test_on_a_terminal_unpause_offers_to_start_wait_or_abort(shared, reply):
    dag_id = f"asked_{reply}"
    pipeline(shared, dag_id, BEHIND)
    with Session(shared, "dags", "unpause", dag_id) as session:
        session.expect("2 runs would start at once")
        session.answer("Start, wait or abort?", reply)
        assert session.exit_code() == (0 if reply else 1)
    assert shared.dag(dag_id)["is_paused"] == (not reply)
    if reply == "w":
        until(lambda: shared.get(f"/dags/{dag_id}/droppedTicks")["dropped_ticks"])
    assert len(shared.finish_runs(dag_id, 5) if reply == "start" else shared.runs(dag_id)) == (
        5 if reply == "start" else 0
    )


def test_yes_answers_for_a_terminal(shared):
    pipeline(shared, "agreed", BEHIND)
    with Session(shared, "dags", "unpause", "agreed", "--yes") as session:
        assert session.exit_code() == 0
    assert len(shared.finish_runs("agreed", 5)) == 5
