"""What happens to jobs when a server, a supervisor or a fork server dies."""

import asyncio
import os
import signal
import stat

import pytest
from msgspec.structs import replace

from slipstream.common.errors import SlipstreamError
from slipstream.executors.local import LocalExecutor
from slipstream.protocol.jobs import Parsed
from tests.runner.rig import children_of, dag_file, is_alive, parent_of, until

pytestmark = pytest.mark.slow

WAITS = "tell('pid', os.getpid())\nwait_for('go')"


async def test_a_task_and_its_open_call_outlive_the_server(rig):
    rig.server.answering.clear()
    job = await rig.start("ti.xcom_push('k', 1)")
    before = await rig.executor.supervisor_snapshot()
    await until(lambda: rig.server.calls)
    await rig.server.close()
    rig.start_server().answering.clear()
    assert await rig.executor.supervisor_snapshot() == before
    assert before.jobs == {job.id}
    rig.server.answering.set()
    assert (await rig.server.outcome(job)).state == "success"


async def test_a_supervisor_with_no_server_saves_the_result_and_exits_with_its_fork_servers(rig):
    job = await rig.start(WAITS)
    fork_server = parent_of(await rig.told("pid"))
    ancestors = [fork_server, parent_of(fork_server), rig.supervisor()]
    before = await rig.executor.supervisor_snapshot()
    await rig.server.close()
    rig.release("go")
    await until(lambda: not any(map(is_alive, ancestors)))
    rig.start_server().committing.clear()
    after = await rig.executor.supervisor_snapshot()
    assert (after.home, after.jobs) == (before.home, {job.id})
    assert after.supervisor == before.supervisor  # it lost no job, so the next supervisor keeps its id
    rig.server.committing.set()
    assert (await rig.server.outcome(job)).state == "success"
    assert not (await rig.executor.supervisor_snapshot()).jobs


async def test_a_result_is_offered_again_until_it_is_committed(rig):
    rig.server.committing.clear()
    job = await rig.start("pass")
    await until(lambda: rig.server.offered)
    os.kill(rig.supervisor(), signal.SIGKILL)
    await until(lambda: rig.server.offered == [job.id, job.id])
    assert rig.server.reconnections >= 1  # a dying supervisor may still be listening for an instant


async def test_a_success_survives_a_supervisor_that_dies_during_its_callbacks(rig):
    top = "def callback(context):\n    tell('pid')\n    wait_for('never')"
    job = await rig.start("pass", top=top, arguments="on_success_callback=callback")
    await rig.told("pid")
    await rig.executor.supervisor_snapshot()
    os.kill(rig.supervisor(), signal.SIGKILL)
    outcome = await rig.server.outcome(job)
    assert (outcome.state, outcome.callbacks_done) == ("success", False)


@pytest.mark.parametrize("with_parents", [False, True])
async def test_a_job_that_the_snapshot_of_a_new_supervisor_lacks_is_dead(rig, with_parents):
    await rig.start(
        "tell('child', subprocess.Popen(['sleep', '600'], start_new_session=True, env={}).pid)\n" + WAITS
    )
    pid, child = await rig.told("pid"), await rig.told("child")
    victims = [rig.supervisor(), *([parent_of(pid), parent_of(parent_of(pid))] if with_parents else [])]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            os.kill(victim, number)
    await until(lambda: rig.server.reconnections)
    assert not (await rig.executor.supervisor_snapshot()).jobs
    assert not is_alive(pid)
    assert not is_alive(child)


async def test_a_successor_ends_an_orphan_that_has_a_new_session_and_environment(rig):
    await rig.start(
        "tell('child', subprocess.Popen(['sleep', '600'], start_new_session=True, env={}).pid)\n" + WAITS
    )
    pid, child = int(await rig.told("pid")), await rig.told("child")
    victims = [rig.supervisor(), parent_of(parent_of(pid)), parent_of(pid), pid]
    await rig.server.close()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            os.kill(victim, number)
    await until(lambda: not any(map(is_alive, victims)))
    assert is_alive(child)
    assert not (await rig.start_server().executor.supervisor_snapshot()).jobs
    assert not is_alive(child)


async def test_tasks_end_with_a_supervisor_that_is_killed_while_no_server_is_up(rig):
    await rig.start(
        "tell('child', subprocess.Popen(['sleep', '600'], start_new_session=True, env={}).pid)\n" + WAITS
    )
    pid, child = await rig.told("pid"), await rig.told("child")
    processes = [child, pid, parent_of(pid), parent_of(parent_of(pid))]
    await rig.server.close()
    os.kill(rig.supervisor(), signal.SIGKILL)
    await until(lambda: not any(map(is_alive, processes)))


async def test_a_spare_that_is_killed_costs_no_try(rig):
    job = await rig.start(WAITS)
    pid = int(await rig.told("pid"))
    fork_server = parent_of(pid)
    await until(lambda: len(children_of(fork_server)) == 3)
    spares = {*children_of(fork_server)} - {pid}
    for spare in spares:
        os.kill(spare, signal.SIGKILL)
    await until(lambda: not any(map(is_alive, spares)))
    second = rig.submit(job.code)
    rig.release("go")
    assert [(await rig.server.outcome(each)).state for each in (job, second)] == ["success"] * 2


async def test_a_task_outlives_its_fork_servers_and_new_ones_take_their_place(rig):
    job = await rig.start(WAITS + "\nos._exit(5)")
    fork_server = parent_of(await rig.told("pid"))
    root = parent_of(fork_server)
    os.kill(root, signal.SIGKILL)
    os.kill(fork_server, signal.SIGKILL)
    await until(lambda: not parent_of(fork_server) and not parent_of(root))
    rig.release("go")
    assert "exited with code 5" in (await rig.server.outcome(job)).error
    assert "exited with code 5" in (await rig.run(job.code))[0].error


async def test_jobs_run_when_their_fork_server_cannot_warm_up(rig):
    code = await rig.code(dag_file())
    broken = replace(code, program=replace(code.program, preload=("uninstalled_since_the_parse",)))
    for _ in range(2):
        assert (await rig.run(broken))[0].state == "success"


async def test_a_job_fails_with_the_cause_when_no_root_can_start(rig):
    code = await rig.code(dag_file())
    await rig.start_server(PYTHONHASHSEED="not a number").executor.supervisor_snapshot()
    outcome, _ = await rig.run(code)
    assert "no process could be started" in outcome.error
    assert "PYTHONHASHSEED" in outcome.error


async def test_fork_servers_are_bounded_in_number(rig):
    for number in range(20):
        outcome, _ = await rig.run(await rig.code(dag_file(f"return {number}")))
        assert outcome.xcoms == {"return_value": str(number)}
    [root] = children_of(rig.supervisor())
    await until(lambda: 16 <= len(children_of(root)) <= 16 + 2)  # the root may still have spares


async def test_edits_do_not_raise_the_number_of_fork_servers(rig):
    for number in range(80):
        code = await rig.code(dag_file(f"return {number}"))
        for _ in range(2):  # at its second job a file evicts another's fork server
            await rig.run(code)
    [root] = children_of(rig.supervisor())
    # The fork server for parses, and the root's spares.
    await until(lambda: len(children_of(root)) <= 16 + 1 + 2)


async def test_a_job_that_is_sent_again_runs_once(rig):
    job = await rig.start(WAITS)
    await rig.told("pid")
    rig.executor.submit(job)
    rig.release("go")
    await rig.server.outcome(job)
    rig.executor.submit(job)
    assert not (await rig.executor.supervisor_snapshot()).jobs
    assert rig.log(job).count("Starting") == 1


async def test_a_job_from_a_leader_that_has_been_replaced_is_not_run(rig):
    new, old = rig.start_server(), rig.start_server()
    await old.executor.supervisor_snapshot()
    await new.executor.supervisor_snapshot()
    await old.executor.home()  # unlike a leader's snapshot, this does not make it the leader
    job = await rig.start(WAITS)
    assert job.id not in (await old.executor.supervisor_snapshot()).jobs
    old.executor.submit(job)
    assert job.id in (await old.executor.supervisor_snapshot()).jobs
    rig.release("go")
    await old.outcome(job)


async def test_results_go_to_the_server_with_the_latest_supervisor_snapshot_and_then_to_the_other(rig):
    standby, leader = rig.start_server(WHO="standby"), rig.start_server(WHO="leader")
    assert await standby.executor.supervisor_snapshot() == await leader.executor.supervisor_snapshot()
    leader.committing.clear()
    job = await rig.start("return os.environ['WHO']")
    await until(lambda: leader.offered)
    assert not standby.offered
    await leader.close()
    assert (await standby.outcome(job)).xcoms == {"return_value": '"leader"'}


async def test_a_parse_is_tried_again_when_the_supervisor_dies(rig):
    parsing = asyncio.create_task(rig.parse(dag_file(top=WAITS)))
    await rig.told("pid")
    os.kill(rig.supervisor(), signal.SIGKILL)
    rig.release("go")
    assert isinstance(await parsing, Parsed)


async def test_a_parse_that_nobody_awaits_is_ended(rig):
    parsing = asyncio.create_task(rig.parse(dag_file(top=WAITS)))
    pid = await rig.told("pid")
    parsing.cancel()
    await until(lambda: not is_alive(pid))


async def test_only_the_user_can_reach_the_socket(rig):
    (rig.home / "runner").mkdir(parents=True, mode=0o755)
    await rig.executor.supervisor_snapshot()
    assert len(os.fsencode(rig.home)) > 107
    assert (rig.home / "runner/socket").is_socket()
    assert stat.S_IMODE((rig.home / "runner").stat().st_mode) == 0o700


async def test_a_supervisor_that_cannot_start_is_one_clear_error(rig):
    (rig.home / "runner/lock").mkdir(parents=True)
    with pytest.raises(
        SlipstreamError, match=r"cannot start the task supervisor in .*Is a directory: 'lock'"
    ):
        await LocalExecutor(rig.home, rig.dags, os.environ, 1).run(None)


def with_sitecustomize(rig, text):
    (rig.scratch / "sitecustomize.py").write_text(text)
    return {"PYTHONPATH": str(rig.scratch)}


async def test_tasks_run_on_a_python_whose_posix_spawn_cannot_start_a_session(rig):
    without_setsid = """
import os
def spawn(*arguments, real=os.posix_spawn, setsid=False, **options):
    if setsid:
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
    return real(*arguments, **options)
os.posix_spawn = spawn
"""
    rig.start_server(**with_sitecustomize(rig, without_setsid))
    outcome, log = await rig.run(await rig.code(dag_file("assert os.getsid(0) == os.getpid()")))
    assert outcome.state == "success", log


async def test_a_supervisor_that_crashes_on_its_first_request_is_quoted(rig):
    broken = "import os\ndef spawn(*_, **__): raise NotImplementedError('not here')\nos.posix_spawn = spawn"
    executor = LocalExecutor(rig.home, rig.dags, os.environ | with_sitecustomize(rig, broken), 1)
    with pytest.raises(SlipstreamError, match=r"cannot start the task supervisor .*Error: not here$"):
        await executor.run(None)
