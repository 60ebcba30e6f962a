import json
import os
import signal
from datetime import timedelta

import pytest

from slipstream import DAG, BashOperator
from slipstream.common import limits


def bash(command, **options):
    with DAG("d") as dag:
        BashOperator(task_id="t", bash_command=command, **options)
    return dag


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        ("echo a; echo '  끝  ' >&2", {}, "  끝"),
        ("true", {}, ""),
        ("echo a; echo", {}, ""),
        (r"printf 'a\nb\xff'", {}, r"b\xff"),
        (r"printf '\xe9'", {"output_encoding": "latin-1"}, "é"),
        ("echo a; printf '%0200000d\n' 0", {}, "0" * 200_000),
        ("echo [1]", {"output_processor": json.loads}, [1]),
        ("echo a", {"do_xcom_push": False}, None),
        ("echo $A-$INHERITED-$AIRFLOW_CTX_TASK_ID", {"env": {"A": "{{ run_id }}"}}, "run--t"),
        ("echo $A-$INHERITED", {"env": {"A": "1"}, "append_env": True}, "1-yes"),
        ("pwd", {"cwd": "/usr"}, "/usr"),
        ("echo long #" + "x" * 200_000, {}, "long"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_command_returns_its_last_line(rig, monkeypatch, command, options, expected):
    monkeypatch.setenv("INHERITED", "yes")
    assert rig.result(bash(command, **options), "t") == expected


@pytest.mark.parametrize(
    ("command", "options", "state", "message"),
    [
        ("exit 99", {}, "skipped", ""),
        ("exit 4", {"skip_on_exit_code": [3, 4]}, "skipped", ""),
        ("exit 99", {"skip_on_exit_code": None}, "failed", "exit code 99"),
        ("kill -9 $$", {}, "failed", "SIGKILL"),
        ("true", {"cwd": "/no/such/folder"}, "failed", "is not a directory"),
        ("true", {"env": {"N": 1}}, "failed", "env['N'] must be a string"),
    ],
)
def test_how_a_command_ends_decides_the_state(rig, command, options, state, message):
    outcome = rig.attempt(bash(command, **options), "t")
    assert outcome.state == state
    assert message in (outcome.error or "")


def test_a_command_runs_in_an_empty_folder_that_is_then_removed(rig, capsys):
    folder = rig.result(bash("ls -A; touch left-behind; pwd"), "t")
    assert capsys.readouterr().out == f"{folder}\n"
    assert not os.path.exists(folder)


def test_a_script_is_a_template(rig):
    rig.pinned_files = {f"{rig.folder}/job.sh": b"#!/bin/bash\necho {{ ds }} ${BASH_SOURCE:+from a file}\n"}
    dag = bash("job.sh")
    dag.fileloc = f"{rig.folder}/dag.py"
    assert rig.result(dag, "t") == "2024-03-10 from a file"


def test_a_command_lasts_until_the_children_that_hold_its_output_are_done(rig):
    assert rig.result(bash("(sleep 1.5; echo loaded) & echo started"), "t") == "loaded"


def test_a_timeout_stops_a_child_that_has_outlived_bash(rig, capsys):
    command = "(trap 'echo child stopped; exit' TERM; sleep 600 & wait) &"
    assert "execution_timeout" in rig.error(bash(command, execution_timeout=timedelta(seconds=1)), "t")
    assert "child stopped" in capsys.readouterr().out


def test_a_background_child_with_its_own_output_does_not_hold_the_task(rig):
    child = int(rig.result(bash("sleep 600 >/dev/null 2>&1 & echo $!"), "t"))
    os.kill(child, signal.SIGKILL)  # raises unless it outlived the task


def test_a_timeout_stops_the_command_and_its_children(rig, capsys):
    command = "(trap 'echo child stopped; exit' TERM; sleep 600 & wait) & wait"
    assert "execution_timeout" in rig.error(bash(command, execution_timeout=timedelta(seconds=1)), "t")
    assert "child stopped" in capsys.readouterr().out


def test_a_last_line_too_long_to_store_fails_only_if_it_is_wanted(rig, monkeypatch):
    monkeypatch.setattr(limits, "XCOM_BYTES", 100)
    flood = "printf '%0999d\n' 0"
    assert "do_xcom_push=False" in rig.error(bash(flood), "t")
    assert rig.result(bash(flood, do_xcom_push=False), "t") is None
    assert rig.result(bash(f"{flood}; echo done"), "t") == "done"
