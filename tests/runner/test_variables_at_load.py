"""A file that reads variables as it loads is executed once for each set of their values."""

import json

import pytest
from msgspec.structs import replace

from slipstream.core.timetables.schedules import Manual
from slipstream.protocol.calls import GetSetting, Reply
from slipstream.protocol.jobs import TimetableJob
from tests.runner.rig import NOON, dag_file, new_id, task_job

TOP = """
import json, helper
from airflow.sdk import Variable

def clock():
    return time.time_ns()

MODE = Variable.get("mode", default=None)
if MODE == "patched":
    json.PATCHED = True
AT = clock() if MODE == "clock" else None
"""
SECRET_TOP = "from airflow.sdk import Variable\nWORD = Variable.get('password')"
BODY = "return [MODE, helper.MODE, hasattr(json, 'PATCHED'), AT]"


@pytest.fixture
async def variables(rig):
    values, answer = {"mode": "first"}, rig.server.answer

    async def answer_with_values(job_id, call):
        reply = await answer(job_id, call)
        return Reply(text=values.get(call.key)) if isinstance(call, GetSetting) else reply

    rig.server.answer = answer_with_values
    rig.write("helper.py", "from airflow.sdk import Variable\nMODE = Variable.get('mode', default=None)")
    return values


async def code_of(rig):
    code = await rig.code(dag_file(BODY, top=TOP))
    assert (code.program.cacheable, code.program.cacheable_given_secrets) == (False, True)
    return code


async def seen_by_task(rig, code):
    """What it returned, and how often the variable was read for it."""
    rig.server.calls.clear()
    outcome, log = await rig.run(code)
    assert outcome.state == "success", log
    return json.loads(outcome.xcoms["return_value"]), len(rig.server.calls)


async def test_a_task_only_checks_the_values_and_sees_each_change_at_once(rig, variables):
    code = await code_of(rig)
    for mode in ("first", "patched", "second", None, "first"):
        variables["mode"] = mode
        expected = [mode, mode, mode == "patched", None]
        tasks = [await seen_by_task(rig, code) for _ in range(3)]
        assert [seen for seen, _ in tasks] == [expected] * 3
        assert tasks[-1][1] == 1  # executing the file reads it twice


async def test_a_value_that_makes_the_file_read_the_clock_has_it_executed_for_each_task(rig, variables):
    code = await code_of(rig)
    await seen_by_task(rig, code)
    variables["mode"] = "clock"
    assert len({(await seen_by_task(rig, code))[0][-1] for _ in range(4)} - {None}) == 4


@pytest.mark.parametrize("shares_process", [False, True])
@pytest.mark.parametrize("parsed_with", [None, (1.0, 0.0)], ids=["the first release", "other packages"])
async def test_a_file_that_was_cacheable_with_other_packages_is_checked_again(
    rig, parsed_with, shares_process
):
    code = await rig.code(dag_file("return AT", top="AT = time.time_ns()"))
    outdated = replace(code, program=replace(code.program, cacheable=True, packages_changed_at=parsed_with))
    first, seen = task_job(outdated), set()
    for _ in range(3):
        job = replace(first, id=new_id(), task=replace(first.task, shares_process=shares_process))
        rig.executor.submit(job)
        seen.add((await rig.server.outcome(job)).xcoms["return_value"])
    assert len(seen) == 3


async def test_a_file_that_reads_a_secret_unknown_to_the_server_is_executed_for_each_task(rig, variables):
    variables["password"] = "open-sesame"
    code = await rig.code(dag_file("print(WORD)", top=SECRET_TOP))
    assert not code.program.cacheable_given_secrets
    assert "open-sesame" not in (await rig.run(code))[1]


async def test_a_secret_that_the_fork_server_has_read_is_masked_for_each_task(rig, variables):
    variables["password"] = "open-sesame"
    rig.executor._find_secrets = lambda data: ["open-sesame"] * (b"open-sesame" in data)
    code = await rig.code(dag_file("print('it is', WORD)", top=SECRET_TOP))
    assert code.program.cacheable_given_secrets
    for _ in range(3):
        assert "it is ***" in (await rig.run(code))[1]


async def test_a_shared_process_takes_no_task_once_a_value_has_changed(rig, variables):
    code = await code_of(rig)
    for mode in ("first", "first", "second", "third"):
        variables["mode"] = mode
        job = task_job(code)
        rig.executor.submit(replace(job, task=replace(job.task, shares_process=True)))
        assert json.loads((await rig.server.outcome(job)).xcoms["return_value"])[:2] == [mode, mode]


async def test_a_timetable_is_answered_when_its_fork_server_has_to_read_a_variable_first(rig, variables):
    code = await code_of(rig)
    job = TimetableJob(id=new_id(), code=code, dag_id="d", question=Manual(NOON), timeout=30)
    assert (await rig.executor.ask(job)).ticks
    assert rig.server.reconnections == 0
