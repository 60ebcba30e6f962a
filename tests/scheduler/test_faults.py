"""One fault at a time, at its worst moment. tests/chaos mixes them."""

import asyncio
import contextlib
import itertools
import os
import signal
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slipstream.store.cluster.private import data_folder
from slipstream.store.engine import leadership
from slipstream.store.maintenance.backup import tables as backup_tables
from slipstream.store.postgres import watchdog
from slipstream.store.postgres.db import Database, retry_on_outage
from tests.server.test_lifecycle import start_long_run, tries
from tests.support import commits
from tests.support.clocks import WallClock
from tests.support.server import NATIVE, PRELUDE, Server, is_alive, process_tree, until
from tests.support.wire import Wire

pytestmark = pytest.mark.slow

DAY = 86_400


def health(server):
    return server.request("GET", "/health").body["reason"] or "well"


def test_a_kill_just_before_or_after_each_commit_loses_nothing_and_repeats_nothing(server):
    source = """
        with DAG("pair"):
            task(note, task_id="second")(task(lambda: note("first") or "its value", task_id="first")())
    """
    server.start().define("pair", source)
    server.set_paused("pair", True)
    server.trigger("pair")
    commits.install_gate(server)
    server.stop(signal.SIGKILL)
    server.sql("UPDATE dag SET is_paused = false")
    for kills in itertools.count():
        if server.sql("SELECT FROM run WHERE ended_at IS NOT NULL"):
            break
        with commits.commits_held(server) as held:
            server.launch()
            backend = until(held, "a commit")
            server.stop(signal.SIGKILL)
            if kills % 2 == 0:
                commits.abort(server, backend)
        commits.wait_until_gone(server, backend)
    assert kills >= 6  # the first launch, and each success with what follows from it
    assert server.start().finish("pair") == "success"
    assert server.journal() == ["first", "its value"]
    assert [one["try_number"] for one in server.instances("pair").values()] == [1, 1]


def test_a_trigger_is_answered_only_after_its_commit(server):
    server.start().define("one", 'with DAG("one"): task(note)("ran")')
    commits.install_gate(server)
    with ThreadPoolExecutor(1) as client, commits.commits_held(server) as held:
        answer = client.submit(server.request, "POST", "/api/v2/dags/one/dagRuns", {})
        commits.abort(server, until(held))
        assert answer.result().status == 503
    assert server.runs("one") == []


@pytest.mark.parametrize("new_too", [False, True])
def test_connections_that_die_in_silence_are_replaced(server, new_too):
    with Wire(server.database_url) as wire:
        start_long_run(server, f"--database-url={wire.url}")
        wire.swallow(new_too=new_too)
        server.open_gate("work")
        assert health(server) == "the database is not answering"
        assert server.request("GET", "/health/live").status == 200
        wire.heal()
        until(lambda: health(server) == "well" and server.dag("long"))
        assert server.finish("long") == "success"
    assert tries(server) == ["work 1", "done"]


def test_a_slow_statement_is_not_taken_for_a_dead_connection(server):
    has_waited = "SELECT FROM pg_locks WHERE waitstart < now() - interval '4.5 s'"
    with Wire(server.database_url, hides_pids=True) as wire:
        server.start(f"--database-url={wire.url}").define("one", 'with DAG("one"): task(note)("ran")')
        with ThreadPoolExecutor(1) as client, server.holding("SELECT FROM event_counter FOR UPDATE"):
            answer = client.submit(server.trigger, "one")
            until(lambda: server.sql(has_waited))
        assert answer.result() and server.finish("one") == "success"
    assert "made anew" not in server.output.read_text()


async def test_of_silent_transactions_in_the_way_only_another_servers_is_ended(new_database, monkeypatch):
    monkeypatch.setattr(watchdog, "_STILL_WORKING", watchdog._STILL_WORKING.replace("10 s", "1 s"))
    url = new_database()
    async with Database(url) as database, backup_tables._session(url, "it was ended") as restoring:
        own, frozen = await database.session(), await Database(url).session()
        for session in (own, restoring, frozen):
            await session.execute("BEGIN; SELECT pg_advisory_xact_lock_shared(1)")
        waiting = asyncio.create_task(database.work.execute("SELECT pg_advisory_xact_lock(1)"))
        async with asyncio.timeout(30):
            while not frozen.is_closed():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        for session in (own, restoring):
            await session.execute("COMMIT")
        await waiting
        own.terminate()


def test_a_try_that_was_lost_says_so_at_the_end_of_its_log(server):
    start_long_run(server)
    os.kill(process_tree(server.process.pid)[1], signal.SIGKILL)
    until(lambda: len(server.journal()) == 2)
    assert server.log("long", "work").splitlines()[1:] == ["Ended: failed: lost: its supervisor or host died"]


def test_a_supervisor_from_before_an_upgrade_is_replaced_once_its_tasks_have_ended(server):
    start_long_run(server)
    supervisor = process_tree(server.process.pid)[1]
    server.stop(signal.SIGKILL)
    os.utime(server.home / "runner/socket", (0, 0))
    server.start().open_gate("work")
    assert server.finish("long") == "success"
    until(lambda: not is_alive(supervisor))
    assert server.run("long", "next") == "success"
    assert tries(server) == ["work 1", "done"] * 2


def test_a_server_that_froze_with_locks_holds_up_no_other(server, tmp_path):
    start_long_run(server)
    with Server(tmp_path, server.database_url) as standby:
        standby.output = tmp_path / "standby.log"
        standby.start()
        # An API call has locked the run, and its next statement will be answered to a frozen server.
        with ThreadPoolExecutor(1) as client:
            with server.holding("SELECT FROM event_counter FOR UPDATE"):
                answer = client.submit(server.request, "POST", "/api/v2/dags/long/dagRuns/r/cancel")
                until(lambda: server.sql("SELECT FROM pg_locks WHERE NOT granted"))
                os.kill(server.process.pid, signal.SIGSTOP)
            server.open_gate("work")
            try:
                assert standby.finish("long") == "success"
            finally:
                os.kill(server.process.pid, signal.SIGCONT)
            assert answer.result().status == 503
        assert server.finish("long") == "success"
    assert tries(server) == ["work 1", "done"]


def test_running_tasks_survive_a_crash_of_postgres():
    with (
        tempfile.TemporaryDirectory(prefix="slipstream-test-") as folder,
        Server(Path(folder), None) as server,
    ):
        Path(folder).chmod(0o711)
        server.home.mkdir(0o711)
        source = """
            with DAG("calls"):
                @task
                def work(ti=None):
                    note(f"try {ti.try_number}")
                    gate("work")
                    ti.xcom_push("key", "pushed meanwhile")
                work()
        """
        server.start().write("calls.py", PRELUDE + NATIVE + textwrap.dedent(source))
        until(lambda: server.dag("calls"))
        server.trigger("calls")
        until(server.journal)
        postgres = process_tree(int((data_folder(server.home) / "postmaster.pid").read_text().split()[0]))
        for pid in postgres:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        server.open_gate("work")
        until(lambda: not any(map(is_alive, postgres)) and health(server) == "well")
        assert server.finish("calls") == "success"
        assert server.xcom("calls", "work", key="key") == "pushed meanwhile"
        assert server.journal() == ["try 1"]
        assert server.stop() == 0


def test_a_clock_that_jumps_ends_no_task_repeats_no_run_and_stops_no_housekeeping(server, tmp_path):
    clock = WallClock(tmp_path)
    start_long_run(server, **clock.variables)
    source = """
        with DAG("daily", schedule=timedelta(days=1), start_date=datetime.fromtimestamp(START), catchup=True,
                 is_paused_upon_creation=False):
            EmptyOperator(task_id="nothing")
    """
    server.define("daily", source.replace("START", str(int(time.time()) - 3600)))
    clock.set_off_by(3 * DAY)
    made = [run["dag_run_id"] for run in server.finish_runs("daily", 3)]
    for jumps, shift in enumerate((-DAY, 3 * DAY, 0), 1):
        until(lambda seen=jumps: server.output.read_text().count("the clock has jumped") == seen)
        server.sql("INSERT INTO heartbeat (at, lag_seconds, running) VALUES (now() + '1 day', 0, 0)")
        clock.set_off_by(shift)
    until(lambda: not server.sql("SELECT FROM heartbeat WHERE at > now() + '1 hour'"), "housekeeping")
    server.open_gate("work")
    assert server.finish("long") == "success"
    assert tries(server) == ["work 1", "done"]
    assert [run["dag_run_id"] for run in server.runs("daily")] == made and len(made) == 3


@pytest.mark.parametrize(("shift", "cause"), [(-1, "gone back"), (5, "events were deleted")])
def test_a_server_whose_events_no_longer_fit_says_so_and_goes_on_after_a_restart(server, shift, cause):
    start_long_run(server)
    server.stop(signal.SIGKILL)
    server.start()  # so it has read every event
    server.sql(
        "WITH undone AS (DELETE FROM event WHERE id > (SELECT last_id + $1 FROM event_counter)) "
        "UPDATE event_counter SET last_id = last_id + $1",
        shift,
    )
    if shift < 0:
        server.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name LIKE 'slipstream%'"
        )
    else:
        server.open_gate("work")
    assert server.stop(0) == 1 and cause in server.output.read_text().splitlines()[-1]
    server.start().open_gate("work")
    assert server.finish("long") == "success"
    assert tries(server) == ["work 1", "done"]


def test_health_reports_a_supervisor_that_does_not_answer(server):
    start_long_run(server)
    supervisor = process_tree(server.process.pid)[1]
    os.kill(supervisor, signal.SIGSTOP)
    until(lambda: "the task supervisor is not answering" in health(server))
    os.kill(supervisor, signal.SIGCONT)
    until(lambda: health(server) == "well")


async def test_a_leader_that_is_stuck_in_mid_statement_is_deposed_and_fenced(new_database):
    async with Database(new_database()) as database, database.work.acquire() as other:
        stuck, standby = [await leadership.leader_session(database, 1) for _ in range(2)]
        assert await leadership.try_to_lead(stuck)
        await leadership.check_lead(other, stuck)
        await stuck.prepare("SELECT 1")  # Postgres now waits for the rest, with no idle timer running
        while not await leadership.try_to_lead(standby):
            await leadership.terminate_stuck_leader(standby)
            await asyncio.sleep(0.2)
        with pytest.raises(ConnectionAbortedError):
            await leadership.check_lead(other, stuck)
        standby.terminate()


async def test_work_that_is_cancelled_as_its_connection_is_lost_is_not_tried_again(new_database):
    sessions = asyncio.Queue()

    async def batch():
        async with (session := await database.session()).transaction():
            sessions.put_nowait(session)
            await asyncio.Event().wait()

    async with Database(new_database()) as database:
        working = asyncio.create_task(retry_on_outage("do housekeeping", batch))
        (await sessions.get()).terminate()
        working.cancel()
        await asyncio.wait([working], timeout=10)
        assert working.cancelled()


def test_a_pause_holds_back_the_next_task_though_the_feed_is_stalled(server):
    server.start().define(
        "d",
        """
        with DAG("d"):
            PythonOperator(task_id="a", python_callable=lambda: (note("a"), gate("a"))) >> EmptyOperator(
                task_id="between"
            ) >> PythonOperator(task_id="b", python_callable=lambda: None)
        """,
    )
    server.trigger("d")
    until(server.journal)
    ((feed,),) = server.sql(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        " AND query ~ 'FROM event |^NOTIFY' AND pid <> pg_backend_pid()"
    )
    os.kill(feed, signal.SIGSTOP)
    try:
        server.set_paused("d", True)
        server.open_gate("a")
        until(lambda: "Ended: success" in server.log("d", "a"))
    finally:
        os.kill(feed, signal.SIGCONT)
    until(lambda: server.states("d")["a"] == "success")
    assert server.tries("d")["b"] == 0
