"""The error and the log of a task whose process died."""

import os
import re
import signal
from pathlib import Path

import pytest

from slipstream.protocol.wire import Exited
from slipstream.runner.supervisor.exit_status import OomKills, explain
from tests.runner.rig import dag_file

BASH = "from airflow.operators.bash import BashOperator"
PEAK = r" \(peak memory [1-9]\d* MB\)"
NOT_OURS = "; Slipstream did not send that signal"


def handicap_of(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def bash(command):
    return f"BashOperator(task_id='b', bash_command={command!r}).execute({{}})"


@pytest.mark.parametrize(
    ("body", "account"),
    [
        ("os._exit(3)", f"the process exited with code 3{PEAK}"),
        ("os._exit(0)", f"the process exited with code 0{PEAK}"),
        ("os.kill(os.getpid(), signal.SIGKILL)", f"the process was killed by SIGKILL{PEAK}{NOT_OURS}"),
        ("os.kill(os.getpid(), signal.SIGTERM)", f".*: the task received SIGTERM{PEAK}{NOT_OURS}"),
        ("bytearray(2**60)", f"MemoryError{PEAK}"),
        (bash("kill -9 $$"), f".*: it was ended by SIGKILL{PEAK}{NOT_OURS}"),
        (
            bash("sh -c 'kill -9 $$'; exit"),
            f".*code 137, which is how a shell reports SIGKILL{PEAK}{NOT_OURS}",
        ),
        (bash("exit 2"), ".*Bash command failed with exit code 2"),
    ],
)
async def test_a_task_that_dies_says_how_after_its_last_line(rig, body, account):
    outcome, log = await rig.run(await rig.code(dag_file(f"print('last line')\n{body}", top=BASH)))
    assert outcome.state == "failed"
    assert re.fullmatch(account, outcome.error)
    assert log.index("last line") < log.index(f"Ended: failed: {outcome.error}")


async def test_a_segfault_leaves_its_python_stack_in_the_log(rig):
    source = dag_file("import ctypes; ctypes.string_at(0)", arguments="on_failure_callback=print")
    outcome, log = await rig.run(await rig.code(source))
    assert re.fullmatch(f"the process was killed by SIGSEGV{PEAK}", outcome.error)
    assert not outcome.callbacks_done
    line = source[: source.index("string_at")].count("\n") + 1
    assert f'dag.py", line {line} in work' in log


async def test_a_stop_keeps_its_reason_when_the_supervisor_dies_before_the_task(rig):
    job = await rig.start(
        "signal.signal(signal.SIGTERM, lambda *_: tell('told'))\ntell('up')\nwait_for('never')"
    )
    await rig.told("up")
    rig.executor.stop(job.id, "a test")
    await rig.told("told")
    os.kill(rig.supervisor(), signal.SIGKILL)
    outcome = await rig.server.outcome(job)
    assert outcome.error == "stopped (a test): the process ended together with its supervisor"


async def test_the_kernel_would_kill_a_task_sooner_than_its_supervisor(rig):
    await rig.start("tell('pid', os.getpid())\nwait_for('never')")
    pids = (await rig.told("pid"), rig.supervisor(), os.getpid())
    task, supervisor, ours = map(handicap_of, pids)
    assert (task, supervisor) == (min(ours + 500, 1000), ours)


@pytest.mark.parametrize(
    ("memberships", "counter"),
    [
        ("0::/a/b\n", "a/b/memory.events"),
        ("0::/a/b\n", "a/memory.events"),
        ("0::/\n", "memory.events"),
        ("4:cpu,memory:/a\n0::/\n", "memory/a/memory.oom_control"),
        ("4:memory:/docker/abc\n0::/\n", "memory/memory.oom_control"),
    ],
)
def test_kills_for_lack_of_memory_are_read_from_either_kind_of_cgroup(tmp_path, memberships, counter):
    (tmp_path / "cgroup").write_text(memberships)
    assert OomKills(str(tmp_path / "cgroup"), str(tmp_path)).count() == 0
    (tmp_path / counter).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / counter).touch()
    kills = OomKills(str(tmp_path / "cgroup"), str(tmp_path))
    for count in (3, 14):
        (tmp_path / counter).write_text(f"oom_kill_disable 1\noom 99\noom_kill {count}\noom_group_kill 7\n")
        assert kills.count() == count


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("oom_killed", [False, True])
@pytest.mark.parametrize("error", ["it was ended by SIGKILL", "it was ended by SIGTERM", "ValueError: no"])
def test_out_of_memory_is_reported_only_for_a_kill_that_was_not_ours_while_the_counter_rose(
    error, oom_killed, ours
):
    said = explain(error, Exited(pid=1, code=0, peak_memory=10**7), ours=ours, oom_killed=oom_killed)
    assert ("out of memory" in said) == ("SIGKILL" in error and oom_killed and not ours)
