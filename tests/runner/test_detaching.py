"""What a successful task leaves running lives on. Every other ending kills it."""

import asyncio
import fcntl
import os
import signal
from contextlib import suppress

import pytest

from slipstream.executors.launcher import stop_tasks_in_our_container
from slipstream.protocol.calls import AskToDetach, Reply
from slipstream.protocol.jobs import CallbackJob
from tests.runner.rig import RUN, dag_file, is_alive, new_id, parent_of, until

DAEMON = "tell('daemon', subprocess.Popen(['sleep', '60']).pid)\n"
ORPHAN = "tell('orphan', subprocess.getoutput('setsid sleep 60 >/dev/null 2>&1 & echo $!'))\n"
# When told to, it starts a process that has no parent, session or environment in common with it.
FORKS_LATER = """
    if not (pid := os.fork()):
        wait_for("fork")
        tell("later", subprocess.getoutput("env -i setsid sleep 60 >/dev/null 2>&1 & echo $!"))
        time.sleep(60)
        os._exit(0)
    tell("daemon", pid)
"""


@pytest.fixture
async def pid(rig):
    """Returns a pid that a task has told, and kills that process after the test."""
    handles = []

    async def told(name):
        handles.append(os.pidfd_open(number := int(await rig.told(name))))
        return number

    yield told
    for handle in handles:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)


async def end(rig, body, **options):
    outcome, log = await rig.run(await rig.code(dag_file(body, **options)))
    return outcome.state, log


async def told_is_alive(rig, name):
    return is_alive(await rig.told(name))


@pytest.mark.parametrize(
    ("body", "start_method"),
    [
        (DAEMON, "fork"),
        (DAEMON, "spawn"),
        (DAEMON + "os.environ.clear()\nreturn 'x' * 900_000", "fork"),
        (DAEMON + "import threading; threading.Thread(target=time.sleep, args=[600]).start()", "fork"),
        (
            "from airflow.operators.bash import BashOperator as Bash\n"
            "tell('daemon', Bash(task_id='b', bash_command='nohup sleep 60 &>/dev/null & echo $!').execute({}))",
            "fork",
        ),
        (
            "from multiprocessing import Process\n"
            "(child := Process(target=time.sleep, args=[60])).start(); tell('daemon', child.pid)",
            "fork",
        ),
    ],
    ids=["Popen", "spawn mode", "long result", "thread", "nohup", "multiprocessing"],
)
async def test_what_a_success_leaves_lives_on_and_is_named(rig, pid, body, start_method):
    rig.start_server(SLIPSTREAM_START_METHOD=start_method)
    state, log = await end(rig, body)
    daemon = await pid("daemon")
    assert state == "success" and is_alive(daemon)
    *_, named, last = log.splitlines()
    assert "Left running" in named and f"(pid {daemon})" in named and last.endswith("Ended: success")

    parent = parent_of(daemon)
    os.kill(daemon, signal.SIGKILL)
    await until(lambda: not any(os.path.exists(f"/proc/{one}") for one in (daemon, parent)))


async def test_a_task_that_leaves_nothing_makes_no_call(rig):
    assert (await end(rig, "os.system('true')", arguments="on_success_callback=lambda _: None"))[
        0
    ] == "success"
    assert not rig.server.calls


async def test_they_and_their_later_descendants_outlive_failures_fork_servers_and_supervisors(rig, pid):
    await end(rig, FORKS_LATER)
    daemon = await pid("daemon")
    os.kill(fork_server := parent_of(parent_of(daemon)), signal.SIGKILL)
    await until(lambda: not is_alive(fork_server))
    rig.release("fork")
    later = await pid("later")

    state, log = await end(rig, ORPHAN + "1 / 0")
    assert state == "failed" and not await told_is_alive(rig, "orphan")
    assert log.count("(pid ") == 2  # its own process and its orphan

    # This one's parent is still the child of a fork server, which kills its tasks when the supervisor dies.
    await end(rig, DAEMON.replace("daemon", "second"))
    second = await pid("second")
    await rig.start("tell('running', os.getpid()); time.sleep(60)")
    await rig.told("running")
    os.kill(rig.supervisor(), signal.SIGKILL)
    await until(lambda: rig.server.reconnections)
    await rig.executor.supervisor_snapshot()
    assert not await told_is_alive(rig, "running")

    await end(rig, DAEMON.replace("daemon", "third"))
    third = await pid("third")
    await rig.server.close()
    await until(lambda: not rig.supervisor())
    await rig.start_server().executor.supervisor_snapshot()
    assert all(map(is_alive, (daemon, later, second, third)))


async def test_they_can_write_but_not_call_and_the_tasks_own_locks_are_free(rig, pid):
    body = """
        import fcntl
        if not (pid := os.fork()):
            wait_for("go")
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.killpg(0, signal.SIGTERM)
            print("late words" * 100_000, flush=True)
            try:
                ti.xcom_push("late", 1)
            except RuntimeError as error:
                tell("error", error)
            time.sleep(60)
            os._exit(0)
        tell("daemon", pid)
        os.set_inheritable(lock := os.open(os.environ["SCRATCH"], os.O_RDONLY), True)
        fcntl.flock(lock, fcntl.LOCK_EX)
    """
    await rig.server.outcome(job := await rig.start(body))
    daemon = await pid("daemon")
    fcntl.flock(lock := os.open(rig.scratch, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(lock)
    rig.release("go")
    assert "has ended, so it cannot call the server" in await rig.told("error")
    assert is_alive(daemon) and "late words" not in rig.log(job)
    assert [call for _, call in rig.server.calls] == [AskToDetach()]


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("raise AirflowSkipException", "skipped"),
        ("ti.task.defer(trigger=TimeDeltaTrigger(timedelta(days=1)), method_name='execute')", "waiting"),
        ("os._exit(0)", "failed"),
    ],
)
async def test_any_other_ending_kills_them(rig, ending, state):
    top = """
        from datetime import timedelta
        from airflow.exceptions import AirflowSkipException
        from airflow.triggers.temporal import TimeDeltaTrigger
    """
    assert (await end(rig, ORPHAN + ending, top=top))[0] == state
    assert not await told_is_alive(rig, "orphan")


async def test_a_parse_and_a_callback_job_kill_theirs(rig):
    code = await rig.code(dag_file(top=ORPHAN))
    assert not await told_is_alive(rig, "orphan")
    (rig.scratch / "orphan").unlink()
    rig.executor.submit(
        job := CallbackJob(id=new_id(), code=code, run=RUN, task=None, kind="success", reason="")
    )
    assert (await rig.server.outcome(job)).state == "success"
    assert not await told_is_alive(rig, "orphan")


@pytest.mark.parametrize("how", ["refusal", "stop", "the server's container ends"])
async def test_a_success_that_is_overruled_before_the_server_consents_kills_them(rig, monkeypatch, how):
    code = await rig.code(dag_file(ORPHAN))
    asked = asyncio.Event()
    answer = rig.server.answer

    async def refuse_or_wait(job_id, call):
        if not isinstance(call, AskToDetach):
            return await answer(job_id, call)
        asked.set()
        return Reply(refused="cleared by admin") if how == "refusal" else await asyncio.Future()

    monkeypatch.setattr(rig.server, "answer", refuse_or_wait)
    job = rig.submit(code)
    await asked.wait()
    if how == "stop":
        rig.executor.stop(job.id, "cleared by admin")
    elif how != "refusal":
        await stop_tasks_in_our_container(rig.home, "cleared by admin")
    await rig.server.outcome(job)
    assert not await told_is_alive(rig, "orphan")
    assert "cleared by admin" in rig.log(job) and "Left running" not in rig.log(job)
