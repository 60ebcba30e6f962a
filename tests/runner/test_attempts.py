"""One attempt: its process, its log, and the end of everything that it started."""

import asyncio
import os
import re
import signal
from pathlib import Path

import pytest

from slipstream.protocol.jobs import CallbackJob
from tests.runner.rig import RUN, dag_file, is_alive, new_id, until
from tests.support.clocks import WallClock

STUBBORN = """
    command = ["sh", "-c", "trap '' TERM; echo; exec sleep 600"]
    child = subprocess.Popen(command, start_new_session=True, env={}, stdout=subprocess.PIPE)
    child.stdout.readline()
    tell("child", child.pid)
"""


async def test_the_log_holds_all_output_in_order_with_times(rig):
    job = await rig.start("""
        import logging
        print("안녕")
        logging.getLogger("mine").info("logged")
        os.system("echo from a child >&2")
        os.write(1, b"not UTF-8: \\xff\\n")
        print(repr(sys.stdin.read()), end="")
        return 7
    """)
    outcome = await rig.server.outcome(job)
    assert (outcome.state, outcome.xcoms, outcome.callbacks_done) == ("success", {"return_value": "7"}, True)
    assert outcome.ended_at
    lines = rig.log_file(job).read_bytes().splitlines()
    assert all(re.match(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z ", line) for line in lines)
    texts = [line[25:] for line in lines]
    assert texts[0].startswith(b"Starting DAG d, run r, task t, try 1")
    ours = ["안녕".encode(), b"INFO mine: logged", b"from a child", b"not UTF-8: \xff"]
    assert [text for text in texts if text in ours] == ours
    assert any(text.startswith(b"''") for text in texts)
    assert texts[-1] == b"Ended: success"


@pytest.mark.parametrize("top", ["", "time.time()"], ids=["cacheable", "not cacheable"])
async def test_each_attempt_has_a_fresh_process_and_session(rig, top):
    body = """
        import random
        SEEN.append(1)
        assert SEEN == [1] and os.getsid(0) == os.getpid()
        return [os.getpid(), random.random()]
    """
    code = await rig.code(dag_file(body, top=f"SEEN = []\n{top}"))
    assert code.program.cacheable == (not top)
    outcomes = [outcome for outcome, _ in await asyncio.gather(*(rig.run(code) for _ in range(12)))]
    assert {outcome.state for outcome in outcomes} == {"success"}
    pids, numbers = zip(*(outcome.xcoms["return_value"].split(",") for outcome in outcomes), strict=True)
    assert len(set(pids)) == len(set(numbers)) == 12


async def test_a_failed_attempt_is_over_only_when_what_it_left_running_is_gone(rig):
    job = await rig.start(STUBBORN + "    1 / 0")
    outcome = await rig.server.outcome(job)
    child = await rig.told("child")
    assert outcome.state == "failed"
    assert not is_alive(child)
    assert f"(pid {child})" in rig.log(job)


async def test_cleaning_up_after_one_attempt_spares_the_orphans_of_another(rig):
    keeper = await rig.start("""
        tell("orphan", subprocess.getoutput("setsid sleep 600 >/dev/null 2>&1 & echo $!"))
        wait_for("go")
        1 / 0
    """)
    orphan = await rig.told("orphan")
    await rig.server.outcome(await rig.start("os.system('sleep 600 &'); 1 / 0"))
    assert is_alive(orphan)
    rig.release("go")
    await rig.server.outcome(keeper)
    assert not is_alive(orphan)


async def test_stop_and_a_missed_deadline_end_a_tree_that_ignores_signals(rig):
    deaf = "    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGALRM])\n"
    overdue = await rig.start(
        deaf + "    time.sleep(600)",
        top="from datetime import timedelta",
        arguments="execution_timeout=timedelta(seconds=0.5)",
    )
    stopped = await rig.start(deaf + STUBBORN + "    time.sleep(600)")
    child = await rig.told("child")
    rig.executor.stop(stopped.id, "admin cleared it")
    assert (
        "(admin cleared it): the process was killed by SIGKILL" in (await rig.server.outcome(stopped)).error
    )
    assert not is_alive(child)
    assert "execution_timeout" in (await rig.server.outcome(overdue)).error


async def test_a_stopped_task_can_still_call_the_server_while_another_call_waits(rig):
    rig.server.answering.clear()
    job = await rig.start("""
        signal.signal(signal.SIGTERM, lambda *_: ti.xcom_push("last", 2))
        ti.xcom_push("first", 1)
    """)
    await until(lambda: rig.server.calls)
    rig.executor.stop(job.id, "a test")
    await until(lambda: len(rig.server.calls) == 2)
    rig.server.answering.set()
    assert (await rig.server.outcome(job)).state == "success"
    assert [(caller, call.key) for caller, call in rig.server.calls] == [(job.id, "first"), (job.id, "last")]


async def test_a_job_that_is_stopped_before_it_has_a_process_never_begins(rig):
    code = await rig.code(dag_file("tell('ran')"))
    await rig.server.close()
    rig.start_server()
    job = rig.submit(code)
    rig.executor.stop(job.id, "a test")
    assert (await rig.server.outcome(job)).error == "stopped (a test): it had not begun"
    assert not (rig.scratch / "ran").exists()


async def test_threads_and_exit_handlers_finish_before_the_outcome(rig):
    for body in (
        "import atexit; atexit.register(print, 'last words')",
        "import threading; threading.Timer(0.05, print, ['last words']).start()",
    ):
        outcome, log = await rig.run(await rig.code(dag_file(body)))
        assert outcome.state == "success"
        assert "last words" in log


async def test_a_fork_of_the_task_never_reports_for_it(rig):
    body = """
        if not os.fork():
            return "the copy"
        os.wait()
        return "the task"
    """
    outcome, _ = await rig.run(await rig.code(dag_file(body)))
    assert outcome.xcoms == {"return_value": '"the task"'}


async def test_the_fork_hooks_that_fork_servers_skip_still_run_for_a_tasks_own_fork(rig):
    body = """
        import threading
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        if not os.fork():
            os._exit(threading.active_count())
        return os.waitstatus_to_exitcode(os.wait()[1])
    """
    outcome, _ = await rig.run(await rig.code(dag_file(body)))
    assert outcome.xcoms == {"return_value": "1"}


async def test_threads_and_forks_can_call_the_server_at_once_with_large_values(rig):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        pid = os.fork()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: ti.xcom_push(f"{bool(pid)}{n}", "x" * 300_000), range(8)))
        if not pid:
            os._exit(0)
        os.wait()
        return "y" * 900_000
    """
    outcome, _ = await rig.run(await rig.code(dag_file(body)))
    assert len(outcome.xcoms["return_value"]) == 900_002
    assert len({call.key for _, call in rig.server.calls if len(call.value) == 300_002}) == 16


async def test_an_outcome_stands_when_its_callback_kills_the_process(rig):
    job = await rig.start(
        "return 1",
        top="def callback(context):\n    tell('pid', os.getpid())\n    wait_for('never')",
        arguments="on_success_callback=callback",
    )
    pid = int(await rig.told("pid"))
    await rig.executor.supervisor_snapshot()
    assert not rig.server.offered
    os.kill(pid, signal.SIGKILL)
    outcome = await rig.server.outcome(job)
    assert (outcome.state, outcome.callbacks_done) == ("success", True)


async def test_a_callback_job_calls_the_callbacks_of_a_task_that_died(rig):
    job = await rig.start("os._exit(1)", arguments="on_failure_callback=lambda context: print('called back')")
    callback = CallbackJob(
        id=new_id(), code=job.code, run=RUN, task=job.task, kind="failure", reason="it died"
    )
    rig.executor.submit(callback)
    assert (await rig.server.outcome(callback)).state == "success"
    assert "called back" in rig.log(callback)


async def test_a_task_that_never_stops_printing_does_not_hold_up_another(rig):
    chatty = await rig.start("tell('printing')\nwhile True: os.write(1, b'x' * 10_000)")
    await rig.told("printing")
    outcome, _ = await rig.run(await rig.code(dag_file()))
    rig.executor.stop(chatty.id, "enough")
    assert outcome.state == "success"
    assert (await rig.server.outcome(chatty)).state == "failed"
    rig.log_file(chatty).unlink()


async def test_a_huge_line_that_is_not_text_is_stored_whole_and_does_not_grow_the_supervisor(rig):
    def peak_kb():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{rig.supervisor()}/status").read_text())[1])

    code = await rig.code(dag_file("sys.stdout.buffer.write(b'\\xff' * 100_000_000)"))
    before = peak_kb()
    job = rig.submit(code)
    assert (await rig.server.outcome(job)).state == "success"
    assert peak_kb() - before < 5000
    with rig.log_file(job).open("rb") as log:
        assert sum(line.count(b"\xff") for line in log) == 100_000_000
    rig.log_file(job).unlink()


async def test_a_wall_clock_that_jumps_neither_hastens_nor_delays_a_timer(rig, tmp_path):
    clock = WallClock(tmp_path)
    rig.start_server(**clock.variables)
    job = await rig.start(
        "tell('up')\nwait_for('go')",
        top="from datetime import timedelta",
        arguments="execution_timeout=timedelta(hours=1)",
    )
    await rig.told("up")
    clock.set_off_by(86_400)
    await rig.executor.supervisor_snapshot()  # the supervisor looks at its timers
    rig.release("go")
    assert (await rig.server.outcome(job)).state == "success"
    parsing = asyncio.create_task(rig.parse(dag_file(top="tell('parsing')\nwait_for('never')"), seconds=1))
    await rig.told("parsing")
    clock.set_off_by(-86_400)
    assert "within 1 s" in (await asyncio.wait_for(parsing, 30)).cause


async def test_tasks_run_when_neither_logs_nor_code_can_be_written(rig):
    rig.home.mkdir()
    (rig.home / "logs").touch()
    (rig.home / "code").touch()
    assert (await rig.server.outcome(await rig.start("print('lost')"))).state == "success"


async def test_an_error_that_is_not_valid_text_still_arrives(rig):
    outcome, _ = await rig.run(await rig.code(dag_file("raise ValueError(os.fsdecode(b'\\xff'))")))
    assert outcome.error == "ValueError: \\udcff"


async def test_what_a_cacheable_file_adds_to_every_task_is_called_for_its_own_tasks_alone(rig):
    top = "PythonOperator.pre_execute = lambda self, context: tell(f'{self.dag_id}.{self.task_id}')"
    code = await rig.code(dag_file(top=top))
    assert code.program.cacheable
    await rig.run(code)
    assert [path.name for path in rig.scratch.iterdir()] == ["d.t"]
