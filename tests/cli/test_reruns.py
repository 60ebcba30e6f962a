import json

from tests.cli.kit import Session, data, pipeline, refusal, rows, succeeds
from tests.support.server import until


def failed_run(server, dag_id):
    pipeline(server, dag_id, "schedule=None")
    assert server.run(dag_id, logical_date="2024-03-03") == "failed"


def test_without_a_terminal_or_yes_clear_previews_and_changes_nothing(shared):
    failed_run(shared, "kept")
    done = shared.command("tasks", "clear", "kept", "--only-failed", input="y\n")
    assert "nothing was changed" in refusal(done)
    assert "--yes" in done.stderr
    assert rows(done.stdout)[:3] == ["Run Task State", "r load failed", "r report upstream_failed"]
    preview = data(shared, "tasks", "clear", "kept", "--task", "load", "--upstream", "--dry-run", "--yes")
    assert [instance["task_id"] for instance in preview["task_instances"]] == ["extract", "load"]
    assert shared.runs("kept")[0]["state"] == "failed"
    assert shared.tries("kept")["load"] == 1


def test_on_a_terminal_clear_asks(shared):
    failed_run(shared, "asked")
    shared.open_gate("asked-fixed")
    for reply, code, state in (("n", 1, "failed"), ("y", 0, "success")):
        with Session(shared, "tasks", "clear", "asked", "--run", "r", "--task", "load", "-d") as session:
            session.expect("2 task instances would run again, on the newest code")
            session.answer("Clear them?", reply)
            assert session.exit_code() == code
        assert shared.finish("asked") == state
    assert shared.tries("asked")["extract"] == 1


def test_a_range_is_read_in_the_dags_zone_and_includes_its_last_day(shared):
    pipeline(shared, "ranged", "schedule=None")
    for day in (10, 11, 12):
        shared.run("ranged", f"d{day}", logical_date=f"2024-03-{day} 05:00")
    clear = ("tasks", "clear", "ranged", "--yes")
    assert "Cleared 3 task instances" in succeeds(shared, *clear, "-s", "2024-03-11", "-e", "2024-03-11")
    shared.finish("ranged", "d11")
    assert [shared.tries("ranged", f"d{day}")["load"] for day in (10, 11, 12)] == [1, 2, 1]
    assert succeeds(shared, *clear, "--only-failed").startswith("Nothing to clear")
    backwards = shared.command(*clear, "--from", "2024-03-12", "--to", "2024-03-10")
    assert refusal(backwards) == "--to: it is before --from"
    assert refusal(shared.command(*clear, "--run", "d10", "--to", "2024-03-10")).startswith("--run: ")


def test_an_empty_date_does_not_widen_a_clear(shared):
    failed_run(shared, "blank")
    for flag in ("--from", "--to", "--run", "--task"):
        assert shared.command("tasks", "clear", "blank", flag, "", "--yes").returncode == 1
    assert shared.runs("blank")[0]["state"] == "failed"


def test_a_run_is_cleared_on_the_original_or_the_newest_code_and_old_logs_stay(shared):
    failed_run(shared, "edited")
    pipeline(shared, "edited", "schedule=None", code="second")
    for flags in (["--original-code"], []):
        succeeds(shared, "runs", "clear", "edited", "r", "--yes", *flags)
        shared.finish("edited")
    log = ("tasks", "log", "edited", "r", "extract")
    assert "first code" in succeeds(shared, *log, "--try", "2")
    assert "second code" in succeeds(shared, *log)
    assert refusal(shared.command(*log, "--try", "9")) == "extract has no try 9; it has made 3"
    assert "has not run" in refusal(shared.command("tasks", "log", "edited", "r", "report"))


def test_marking_one_task_needs_no_question_and_frees_what_it_stopped(shared):
    failed_run(shared, "excused")
    mark = ("tasks", "mark", "excused", "r", "load", "success")
    assert "1 task instance would be marked success" in succeeds(shared, *mark, "--dry-run")
    assert shared.states("excused")["load"] == "failed"
    assert succeeds(shared, *mark) == "Marked load as success.\n"
    assert shared.finish("excused") == "success"
    assert succeeds(shared, *mark).startswith("Nothing to mark")


def test_marking_other_tasks_too_needs_consent(shared):
    failed_run(shared, "swept")
    mark = ("tasks", "mark", "swept", "r", "load", "skipped", "--downstream")
    assert "--yes" in refusal(shared.command(*mark))
    assert shared.states("swept")["load"] == "failed"
    assert data(shared, *mark, "--yes")["total_entries"] == 2
    assert shared.states("swept") == {"extract": "success", "load": "skipped", "report": "skipped"}


def test_a_run_is_cancelled_taken_up_again_and_marked(shared):
    pipeline(shared, "stopped", "schedule=None")
    shared.trigger("stopped", logical_date="2024-03-10", conf={"gate": "stopped"})
    until(lambda: shared.states("stopped")["extract"] == "running")
    assert "stops 1 running task" in succeeds(shared, "runs", "clear", "stopped", "r", "--dry-run")
    _, *resume = succeeds(shared, "runs", "cancel", "stopped", "r").rpartition(": ")[2].split()
    assert "r of stopped: failed (cancelled by admin)" in succeeds(shared, "tasks", "states", "stopped", "r")
    assert "already ended" in refusal(shared.command("runs", "cancel", "stopped", "r"))
    shared.open_gate("stopped")
    succeeds(shared, *resume, "--yes")
    assert shared.finish("stopped") == "success"
    assert data(shared, "runs", "mark", "stopped", "r", "failed")["state"] == "failed"


def test_states_give_each_failures_reason(shared):
    failed_run(shared, "told")
    shown = rows(succeeds(shared, "tasks", "states-for-dag-run", "told", "r"))
    assert shown[4].startswith("load failed 1 ")
    assert shown[4].endswith(" ValueError: no rows")
    assert shown[5:] == ["report upstream_failed 0", "", "See a log with: slipstream tasks log told r load"]


def test_a_tasks_text_cannot_control_the_terminal(shared):
    shared.define(
        "noisy",
        r"""
        with DAG("noisy"):
            @task
            def shout():
                print("\x1b[31mred\x1b[0m \x1b]0;title\x07 \x9b2J 한글")
                raise ValueError("\x1b]0;title\x07")
            shout()
        """,
    )
    shared.run("noisy")
    for command in (["states", "noisy", "r"], ["log", "noisy", "r", "shout"]):
        with Session(shared, "tasks", *command) as session:
            assert session.exit_code() == 0
            assert r"\x1b]0;title\x07" in session.screen()
            assert not {"\x1b", "\x07", "\x9b"} & set(session.screen())
    lines = succeeds(shared, "tasks", "log", "noisy", "r", "shout", "--json").splitlines()
    assert any(json.loads(line)["event"].endswith("\x9b2J 한글") for line in lines)
