"""A home on a small file system of its own, which is then filled."""

import os
import signal
from contextlib import contextmanager, suppress

import pytest

from slipstream.common.errors import SlipstreamError
from slipstream.executors.local import LocalExecutor
from tests.runner.rig import dag_file, is_alive, until
from tests.support import disks
from tests.support.server import until as wait_until

pytestmark = pytest.mark.slow


@contextmanager
def small_disk(home):
    try:
        with disks.small_disk(home) as fill:
            yield fill
    except disks.MountError as error:
        pytest.skip(str(error))


@pytest.fixture
def fill(rig):
    with small_disk(rig.home) as fill:
        yield fill


async def test_on_a_full_disk_new_code_runs_and_with_room_its_result_and_log_are_written(rig, fill):
    await rig.executor.supervisor_snapshot()
    supervisor, ballast = rig.supervisor(), fill()
    rig.server.committing.clear()
    job = await rig.start("print('x' * 1000)\nreturn 7")
    await until(lambda: rig.server.offered)
    await rig.server.close()
    assert rig.log(job) == "" and is_alive(supervisor)
    ballast.unlink()
    # It kept running for as long as it held the only copy of the result.
    await until(lambda: not is_alive(supervisor))
    gap, ending = rig.log(job).splitlines()
    assert gap.endswith("bytes of this log could not be written: No space left on device")
    assert ending.endswith("Ended: success")
    assert (await rig.start_server().outcome(job)).xcoms == {"return_value": "7"}


async def test_a_supervisor_is_replaced_on_a_full_disk_and_the_journal_is_kept(rig, fill):
    rig.server.committing.clear()
    job = await rig.start("pass")
    await until(lambda: rig.server.offered)
    fill()
    for offers in (2, 3):
        os.kill(rig.supervisor(), signal.SIGKILL)
        await until(lambda: len(rig.server.offered) == offers)  # noqa: B023
    rig.server.committing.set()
    assert (await rig.server.outcome(job)).state == "success"
    assert (await rig.run(await rig.code(dag_file("return 2"))))[0].state == "success"


async def test_a_supervisor_that_exits_cleanly_on_a_full_disk_is_not_counted_as_crashed(rig, fill):
    """Otherwise a job that a killed server had committed, but not yet sent, would lose a try."""
    before, supervisor = await rig.executor.supervisor_snapshot(), rig.supervisor()
    fill()
    await rig.server.close()
    await until(lambda: not is_alive(supervisor))
    assert await rig.start_server().executor.supervisor_snapshot() == before
    os.kill(rig.supervisor(), signal.SIGKILL)
    await until(lambda: rig.server.reconnections)
    assert (await rig.executor.supervisor_snapshot()).supervisor != before.supervisor


async def test_a_first_supervisor_that_finds_the_disk_full_says_so(rig, fill):
    ballast = fill()
    with pytest.raises(
        SlipstreamError, match=r"cannot start the task supervisor .*: No space left on device"
    ):
        await LocalExecutor(rig.home, rig.dags, os.environ, 1).run(None)
    ballast.unlink()
    assert (await rig.run(await rig.code(dag_file())))[0].state == "success"


def test_a_server_starts_and_works_on_a_full_disk_and_rewrites_its_files_once_there_is_room(
    server, monkeypatch
):
    def answers():
        with suppress(OSError):
            return server.request("GET", "/health/live")

    monkeypatch.setattr(server, "_healthy", answers)
    with small_disk(server.home) as fill:
        server.start().kill_everything()
        ballast = fill()
        server.start().define("d", 'with DAG("d"):\n    BashOperator(task_id="t", bash_command="echo hi")')
        assert server.run("d") == "success"
        assert server.xcom("d", "t") == "hi"
        assert "No space left on device" in server.output.read_text()
        ballast.unlink()
        wait_until(lambda: f":{server.port}" in (server.home / "access.json").read_text())
        assert "Ended: success" in wait_until(lambda: server.log("d", "t"))
