"""`dags trigger --follow`."""

import json
import signal

from tests.cli.kit import Session, pipeline, succeeds


def test_it_exits_by_the_outcome_and_shows_the_root_failure(shared):
    pipeline(shared, "etl", "schedule=None")
    assert "good of etl succeeded after" in succeeds(
        shared, "dags", "trigger", "etl", "-f", "-r", "good", "-l", "2024-03-02"
    )

    done = shared.command("dags", "trigger", "etl", "--follow", "-r", "bad", "-l", "2024-03-03")
    assert done.returncode == 1
    assert "load failed: ValueError: no rows" in done.stdout
    assert '  |     raise ValueError("no rows")' in done.stdout
    assert "report failed" not in done.stdout
    assert "\r" not in done.stderr
    assert "extract: success" not in done.stderr

    done = shared.command("dags", "trigger", "etl", "--follow", "--json", "-l", "2024-04-03")
    run = json.loads(done.stdout)
    assert (done.returncode, run["state"], [t["task_id"] for t in run["failed_tasks"]]) == (
        1,
        "failed",
        ["load"],
    )


def test_mapped_tasks_are_counted_and_ctrl_c_leaves_the_run(shared):
    shared.define(
        "wide",
        """
        with DAG("wide"):
            @task
            def numbers():
                return [0, 1, 2]

            @task
            def each(n):
                if n == 2:
                    gate("wide")

            each.expand(n=numbers())
        """,
    )
    with Session(shared, "dags", "trigger", "wide", "-f", "-r", "r") as session:
        session.expect("numbers: success")
        session.expect("3/4 done, running each[2]")
        session.process.send_signal(signal.SIGINT)
        assert session.exit_code() == 130
    shared.open_gate("wide")
    assert shared.finish("wide") == "success"


def test_it_goes_on_after_a_restart_of_the_server(server):
    pipeline(server.start(), "etl", "schedule=None")
    with Session(
        server, "dags", "trigger", "etl", "-f", "-c", '{"gate": "go"}', "-l", "2024-03-02"
    ) as session:
        session.expect("running extract")
        server.stop(signal.SIGKILL)
        session.expect("waiting for the server")
        server.open_gate("go")
        server.start()
        assert session.exit_code() == 0
        assert session.screen().count("extract: success") == 1
