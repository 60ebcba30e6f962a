"""Tasks that share processes."""

import os
import re
import signal

import pytest
from msgspec.structs import replace

from tests.runner.rig import HEAD, RUN, is_alive, task_job, until

SECRET = "hunter2-hunter2"


def dag_file(first="pass", second="pass", *, top="", arguments=""):
    return f"""{HEAD}
{top}
def first(ti, **_):
    print("out of first")
    {first}
def second(ti, **_):
    print("out of second")
    {second}
with DAG("d", schedule=None, reuse_process=True):
    PythonOperator(task_id="first", python_callable=first, {arguments})
    PythonOperator(task_id="second", python_callable=second, {arguments})
"""


def submit(rig, code, task_id, run=RUN):
    job = task_job(code, task_id, run)
    rig.executor.submit(job := replace(job, task=replace(job.task, shares_process=True)))
    return job


async def run(rig, code, task_id, run=RUN):
    """The outcome, the log and the process."""
    outcome = await rig.server.outcome(job := submit(rig, code, task_id, run))
    return outcome, rig.log(job), int(re.search(r"\(pid (\d+)", rig.log(job))[1])


async def run_both(rig, *bodies, **options):
    code = await rig.code(dag_file(*bodies, **options))
    return await run(rig, code, "first"), await run(rig, code, "second")


async def test_tasks_of_a_run_share_a_process_but_no_log_context_or_environment(rig):
    look = "return [ti.task_id, os.environ['AIRFLOW_CTX_TASK_ID'], 'LEFT' in os.environ, 'SCRATCH' in os.environ]"
    change = "os.environ['LEFT'] = 'x'; del os.environ['SCRATCH']; print('unended', end='')"
    (_, first_log, pid), (outcome, log, same) = await run_both(rig, change, look)
    assert pid == same
    assert outcome.xcoms["return_value"].replace(" ", "") == '["second","second",false,true]'
    assert "out of first" in first_log and "unended" in first_log and "out of second" not in first_log
    assert "out of second" in log and "first" not in log and "unended" not in log


async def test_another_run_gets_another_process(rig):
    code = await rig.code(dag_file())
    *_, pid = await run(rig, code, "first")
    assert (await run(rig, code, "second", replace(RUN, run_id="other")))[2] != pid
    assert (await run(rig, code, "second"))[2] == pid


@pytest.mark.parametrize(
    ("body", "state"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "failed"),
        ("raise ValueError", "failed"),
        ("os.chdir('/proc')", "success"),
        ("sys.stdout.close()", "success"),
        ("os.dup2(os.open(os.devnull, os.O_WRONLY), 1)", "success"),
        ("signal.alarm(100)", "success"),
        ("signal.signal(signal.SIGINT, signal.SIG_IGN)", "success"),
        ("import logging; logging.disable()", "success"),
        ("import logging; logging.getLogger('etl').addHandler(logging.StreamHandler())", "success"),
        ("ti.task.lock = open(os.devnull)", "success"),
        ("subprocess.Popen(['cat'], stdin=os.pipe()[0])", "success"),
        ("import threading; threading.Thread(target=time.sleep, args=[100], daemon=True).start()", "success"),
    ],
)
async def test_a_process_whose_state_cannot_be_restored_gets_no_further_task(rig, body, state):
    (first, _, pid), (second, log, other) = await run_both(rig, body)
    assert (first.state, second.state) == (state, "success")
    assert pid != other and "out of second" in log
    await until(lambda: not is_alive(pid))


@pytest.mark.parametrize(
    ("options", "change"),
    [
        (".partial(task_id='t', given={'a': []}).expand(n=[1, 2])", "self.given['a']"),
        (".partial(task_id='t').expand(given=[[]], n=[1, 2])", "self.given"),
        (".partial(task_id='t', given=0, params={'a': []}).expand(n=[1, 2])", "context['params']['a']"),
    ],
)
async def test_an_instance_never_sees_what_another_did_to_its_arguments(rig, options, change):
    code = await rig.code(f"""{HEAD}
from airflow.sdk import BaseOperator
class Adding(BaseOperator):
    def __init__(self, given, n, **rest):
        super().__init__(**rest)
        self.given, self.n = given, n
    def execute(self, context):
        {change}.append(self.n)
        return {change}
with DAG("d", schedule=None, reuse_process=True):
    Adding{options}
""")
    assert code.program.cacheable
    for index in range(2):
        job = task_job(code)
        rig.executor.submit(replace(job, task=replace(job.task, shares_process=True, map_index=index)))
        assert (await rig.server.outcome(job)).xcoms["return_value"] == f"[{index + 1}]"


async def test_the_time_zone_goes_back_with_the_environment(rig):
    change = "before = time.timezone; os.environ['TZ'] = 'XYZ-9:17'; time.tzset(); return before"
    (first, _, pid), (second, _, same) = await run_both(rig, change, "return time.timezone")
    assert pid == same and first.xcoms == second.xcoms


async def test_an_object_store_gets_its_connection_anew_for_each_task(rig):
    top = "from airflow.sdk import ObjectStoragePath\nPATH = ObjectStoragePath('memory://c@bucket/key')"
    body = "os.environ['AIRFLOW_CONN_C'] = f'x://{ti.task_id}'; return PATH.fs.storage_options['host']"
    (*_, pid), (second, _, same) = await run_both(rig, body, body, top=top)
    assert pid == same and second.xcoms["return_value"] == '"second"'


async def test_a_crash_fails_only_the_task_that_was_running(rig):
    code = await rig.code(dag_file(second="os._exit(3)"))
    results = [await run(rig, code, name) for name in ("first", "second", "first")]
    assert [outcome.state for outcome, *_ in results] == ["success", "failed", "success"]
    assert results[0][2] == results[1][2] != results[2][2]


async def test_a_process_that_dies_between_tasks_fails_no_task(rig):
    code = await rig.code(dag_file())
    *_, pid = await run(rig, code, "first")
    os.kill(pid, signal.SIGKILL)
    await until(lambda: not is_alive(pid))
    assert (await run(rig, code, "second"))[0].state == "success"


async def test_each_task_has_its_own_timeout(rig):
    options = {"top": "from datetime import timedelta", "arguments": "execution_timeout=timedelta(seconds=1)"}
    (first, _, pid), (second, _, same) = await run_both(rig, "pass", "time.sleep(100)", **options)
    assert (first.state, pid) == ("success", same)
    assert "execution_timeout of 1 s" in second.error


async def test_a_later_task_can_be_stopped(rig):
    code = await rig.code(dag_file(second="tell('pid', os.getpid()); time.sleep(100)"))
    *_, pid = await run(rig, code, "first")
    job = submit(rig, code, "second")
    assert await rig.told("pid") == str(pid)
    rig.executor.stop(job.id, "cleared")
    assert (await rig.server.outcome(job)).error.startswith("stopped (cleared)")
    assert not is_alive(pid)


async def test_a_secret_of_one_task_stays_masked_for_the_next(rig):
    hide = f"from airflow.sdk.log import mask_secret; mask_secret({SECRET!r}); print({SECRET!r})"
    (*_, pid), (_, log, same) = await run_both(rig, hide, hide)
    assert pid == same and "***" in log and SECRET not in log


@pytest.mark.parametrize("size", [1, 2_000_000])
async def test_callbacks_run_in_their_tasks_log_and_the_process_stays(rig, size):
    callback = "on_success_callback=lambda context: print('called for', context['ti'].task_id)"
    both = await run_both(rig, f"return 'a' * {size}", f"return 'b' * {size}", arguments=callback)
    assert both[0][2] == both[1][2]
    for (outcome, log, _), name, letter in zip(both, ("first", "second"), "ab", strict=True):
        assert outcome.callbacks_done and outcome.xcoms["return_value"] == f'"{letter * size}"'
        assert re.findall(r"called for (\w+)", log) == [name]


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("AT = time.time_ns()", "return AT"),
        ("from clock import AT", "return AT"),
        ("from spaced import clock", "return clock.AT"),
        ("", "from clock import AT; return AT"),
    ],
)
async def test_code_that_is_not_cacheable_is_executed_again_for_each_task(rig, top, body):
    for name in ("clock.py", "spaced/clock.py"):
        rig.write(name, "import time\nAT = time.time_ns()")
    (first, _, pid), (second, _, same) = await run_both(rig, body, body, top=top)
    assert pid == same and int(first.xcoms["return_value"]) < int(second.xcoms["return_value"])


async def test_an_object_that_tasks_share_is_rendered_for_each(rig):
    top = "class Note:\n    template_fields = ('text',)\n    text = '{{ ti.task_id }}'\nNOTE = Note()"
    body = "return _['note'].text"
    (*_, pid), (second, _, same) = await run_both(
        rig, body, body, top=top, arguments="op_kwargs={'note': NOTE}"
    )
    assert pid == same and second.xcoms["return_value"] == '"second"'


async def test_a_process_that_gets_no_further_task_runs_its_exit_handlers_and_exits(rig):
    *_, pid = await run(
        rig, await rig.code(dag_file("import atexit; atexit.register(tell, 'left', 1)")), "first"
    )
    assert await rig.told("left") == "1"
    await until(lambda: not is_alive(pid))
