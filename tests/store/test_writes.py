"""Migrations, the event log and the fenced writes, on a real database."""

import asyncio
import contextlib
import json
import os

import asyncpg
import pytest

from slipstream.common.errors import SlipstreamError
from slipstream.common.ids import job_id
from slipstream.core.dag.dialects import Dialect
from slipstream.core.dag.graph import Graph
from slipstream.core.dag.spec import DagSpec
from slipstream.core.scheduling.clearing import Clearing, clear_instances, mark_instances
from slipstream.core.scheduling.edits import Picked, Selection
from slipstream.core.scheduling.engine import Move, RunWrite, Success
from slipstream.core.states import RunState, RunType, TaskState
from slipstream.protocol.calls import PushXCom
from slipstream.protocol.events import AttemptResult, Change
from slipstream.protocol.jobs import Outcome, Program
from slipstream.store.engine import attempts, decisions, edits, runs
from slipstream.store.postgres import events
from slipstream.store.postgres.db import Database, to_json
from slipstream.store.postgres.migrate import migrate
from slipstream.store.tables import code, dags, xcoms
from tests.core.engine_kit import NOON, task


@pytest.fixture
async def database(new_database):
    async with Database(new_database()) as opened:
        yield opened


@pytest.fixture
async def db(database):
    """A connection to a database with one DAG, and one run of its one task. Both have the key 1."""
    async with database.work.acquire() as connection:
        await migrate(connection)
        await code.set_snapshot(connection, "manifest")
        definition = dags.Definition(
            spec=DagSpec(dag_id="dag", tasks=(task("t"),)),
            program=Program(file="dag.py", sources={}),
            fingerprint="f",
            dialect=Dialect.NATIVE,
            dialect_reason="",
            dialect_settled=True,
            starts_paused=False,
            pause_reason=None,
            parse_seconds=0,
        )
        await dags.save_definition(connection, definition)
        await runs.create_runs(connection, [new_run("r", {"t": 0})])
        yield connection


def new_run(run_id, tasks):
    dates = dict.fromkeys(("logical_date", "interval_start", "interval_end"))
    fixed = {"dag_id": "dag", "run_type": RunType.MANUAL, "version": 1, "dialect": Dialect.NATIVE}
    return runs.NewRun(run_id=run_id, run_after=NOON, created_by="admin", tasks=tasks, **dates, **fixed)


async def launch(db, *, revision=0, was=None, try_number=1):
    attempt = job_id(NOON, os.urandom(10))
    move = Move(1, was, TaskState.RUNNING, try_number, attempt)
    write = RunWrite(1, revision, [move], repeats=try_number > 1, started=True, state=RunState.RUNNING)
    return attempt if await decisions.write_decisions(db, [write], NOON, "home", "supervisor") else None


async def end(db, attempt, state, xcoms=None):
    outcome = Outcome(state="success" if state == "success" else "failed", xcoms=xcoms or {})
    result = AttemptResult(TaskState(state), NOON if state == "up_for_retry" else None)
    await attempts.write_outcomes(db, [attempts.EndedAttempt(attempt, outcome, NOON, result)])


async def clear(db, mark=None):
    async with db.transaction():
        (run,) = await edits.lock_runs(db, [1])
        rows, graph = (await edits.instances_of(db, [1]))[1], Graph([task("t")])
        if mark:
            edit = mark_instances(run, rows[:1], graph, Selection(dag_id="dag"), mark)
        else:
            edit = clear_instances(run, rows[:1], graph, Picked(None, {}), Clearing())
        await edits.apply_edits(db, [edit], actor="admin", reason="cleared")


async def until_it_blocks_another(db):
    blocked = "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    async with asyncio.timeout(30):
        while not await db.fetch(blocked):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def stored(db):
    state = await db.fetchval("SELECT state FROM task_instance")
    return state, await db.fetchval("SELECT array_agg(value) FROM xcom")


async def test_servers_that_start_together_migrate_once(database):
    sessions = [await database.session() for _ in range(6)]
    await asyncio.gather(*map(migrate, sessions))
    assert await sessions[0].fetchval("SELECT count(*) FROM event_counter") == 1
    await sessions[0].execute("INSERT INTO migration VALUES ('9999_future')")
    with pytest.raises(SlipstreamError, match="newer Slipstream"):
        await migrate(sessions[0])
    await asyncio.gather(*(session.close() for session in sessions))


async def test_a_late_outcome_changes_neither_a_success_nor_the_next_try(db):
    first = await launch(db)
    await end(db, first, "up_for_retry")
    second = await launch(db, was=TaskState.UP_FOR_RETRY, try_number=2)
    await end(db, first, "success", {"k": "1"})
    assert not await xcoms.push_xcom(db, first, PushXCom(key="k", value="1"))
    assert await stored(db) == ("running", None)

    await end(db, second, "success", {"k": "2"})
    newest = await events.last_event_id(db)
    await end(db, second, "failed")
    assert await stored(db) == ("success", ["2"])
    assert await events.last_event_id(db) == newest


async def test_an_action_voids_what_the_scheduler_had_decided(db):
    await clear(db)
    assert await launch(db, revision=0) is None
    assert await db.fetchval("SELECT count(*) FROM attempt") == 0
    assert await launch(db, revision=1)


async def test_a_cleared_task_cannot_start_again_until_its_attempt_has_ended(db):
    attempt = await launch(db)
    await clear(db)
    with pytest.raises(decisions.OutOfStepError):
        await launch(db, revision=1, was=TaskState.RESTARTING, try_number=2)
    await end(db, attempt, "success", {"k": "1"})
    assert await stored(db) == (None, None)
    assert await launch(db, revision=1, try_number=2)


@pytest.mark.parametrize("mark", [None, TaskState.FAILED])
async def test_an_outcome_that_had_to_wait_for_a_clear_or_a_mark_ends_its_attempt(database, db, mark):
    attempt = await launch(db)
    async with db.transaction():
        await clear(db, mark)
        writing = asyncio.create_task(end(database.work, attempt, "success", {"k": "1"}))
        await until_it_blocks_another(db)
    await writing
    assert await stored(db) == (mark, None)
    assert await db.fetchval("SELECT error FROM attempt WHERE state = 'failed'") == "cleared"
    assert not await db.fetchval("SELECT attempt FROM task_instance")


@pytest.mark.parametrize("meanwhile", [None, "cleared", "lost"])
async def test_a_success_and_what_follows_from_it_land_together_or_not_at_all(db, meanwhile):
    attempt = await launch(db)
    await db.execute("INSERT INTO task_instance (run, task_id, max_tries) VALUES (1, 'next', 0)")
    if meanwhile == "cleared":
        await clear(db)
    elif meanwhile == "lost":
        await end(db, attempt, "failed")
    before = await events.last_event_id(db)
    success = Success(1, attempt, NOON, {"k": "1"}, (), None, None, None)
    write = RunWrite(1, 0, [Move(2, None, TaskState.RUNNING, 1, job_id(NOON, os.urandom(10)))], [success])
    landed = await decisions.write_decisions(db, [write], NOON, "home", "supervisor")
    told = [(event.task_id, event.state) for event in await events.events_after(db, before)]
    states = await db.fetchval("SELECT array_agg(state ORDER BY id) FROM task_instance")
    if meanwhile:
        assert not landed and not told and states[0] != "success" and states[1] is None
        assert not await db.fetch("SELECT FROM xcom")
    else:
        assert landed == {1} and states == ["success", "running"]
        assert told == [("t", "success"), ("next", "running")]
        assert await db.fetchval("SELECT value FROM xcom") == "1"
        assert await db.fetchval("SELECT state FROM attempt WHERE id = $1", attempt) == "success"


async def test_the_database_refuses_a_second_live_attempt(db):
    await launch(db)
    with pytest.raises(asyncpg.UniqueViolationError):
        await db.execute(
            """
            INSERT INTO attempt (id, log, instance, run, try_number, version, home, supervisor, started_at)
            VALUES (gen_random_uuid(), gen_random_uuid(), 1, 1, 2, 1, '', '', now())
            """
        )


async def test_the_feed_gives_every_event_once_and_in_order_despite_racing_writers(db, database):
    feed, seen, grown = events.Feed(database, 0), [], asyncio.Event()

    async def write(writer):
        for number in range(50):
            async with database.api.acquire() as connection:
                transaction = connection.transaction()
                await transaction.start()
                await events.log_changes(connection, [Change("dag", str(writer), "dag", str(number))])
                await (transaction.rollback() if number % 5 == 0 else transaction.commit())

    with feed.subscribed(lambda arrived: (seen.extend(arrived), grown.set())):
        following = asyncio.create_task(feed.run())
        await asyncio.gather(*map(write, range(6)))
        while len(seen) < 240:
            grown.clear()
            await grown.wait()
        following.cancel()
    assert [event.id for event in seen] == list(range(1, 241))


async def test_the_leaders_writes_without_notify_reach_its_own_feed_and_a_standbys_once_announced(
    db, database
):
    """Neither feed polls here, so only the announcement can have told them."""
    feeds = {events.Feed(database, 0): asyncio.Queue() for _ in range(2)}
    leaders, _ = feeds
    with contextlib.ExitStack() as stack:
        for feed, seen in feeds.items():
            stack.enter_context(feed.subscribed(lambda new, seen=seen: [seen.put_nowait(e.id) for e in new]))
            stack.callback(asyncio.create_task(feed.run()).cancel)
            feed.request_read()
            await feed.caught_up()
        for number in range(20):
            await db.execute(
                "SELECT log_changes($1, false)", [Change("dag", "scheduler", "dag", str(number))]
            )
            leaders.announce()
        for seen in feeds.values():
            assert [await seen.get() for _ in range(20)] == list(range(1, 21))


def rows_read(plan):
    own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0) if "Relation Name" in plan else 0
    return own * plan["Actual Loops"] + sum(map(rows_read, plan.get("Plans", ())))


async def test_the_hot_writes_read_only_their_own_rows_of_a_large_history(db):
    attempt = await launch(db)
    await runs.create_runs(db, [new_run(f"old{n}", {f"t{m}": 0 for m in range(50)}) for n in range(400)])
    outcome = {
        "id": attempt,
        "state": "success",
        "try_state": "success",
        "xcoms": {"k": 1},
        "skips": [],
        "ended_at": NOON,
    }
    write = RunWrite(2, 0, [Move(2, None, TaskState.RUNNING, 2, job_id(NOON, os.urandom(10)))])
    for statement, arguments in [
        (attempts.WRITE_OUTCOMES, [to_json([outcome]), ["1"]]),
        (
            decisions.statement(successes=False, xcoms=False, repeats=True, run_states=True),
            [to_json([write]), NOON, "home", "supervisor", "local", "host", "user"],
        ),
    ]:
        (explained,) = json.loads(
            await db.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", *arguments)
        )
        assert 0 < rows_read(explained["Plan"]) < 20
