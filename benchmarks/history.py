"""A long history, made quickly. An engine really runs dag_000 once, and that run's rows are then copied,
in the engine's own tables, to each DAG named dag_NNN. In one copy in fifty, the task step_19 has failed."""

import asyncio
import os
import signal
from datetime import UTC, datetime

import asyncpg
from engines import Engine, wait_for

WHEN = "timestamptz '2025-01-01' + n * interval '1 hour' + substr(dag.dag_id, 5)::integer * interval '1 s'"
FAILS = "CASE WHEN (n + substr(dag.dag_id, 5)::integer) % 50 = 0 THEN 'failed' ELSE 'success' END"
EACH_RUN = "(SELECT * FROM dag WHERE dag_id LIKE 'dag%') dag, generate_series(1, {}) n".format


async def copy_rows(db: asyncpg.Connection, table: str, sources: str, **changed: str | None) -> None:
    """Copies of the rows `old`, with some columns changed, or left to their defaults by None."""
    names = await db.fetchval(
        """
        SELECT array_agg(attname) FROM pg_attribute WHERE attrelid = $1::text::regclass
            AND attnum > 0 AND NOT attisdropped AND attidentity = '' AND attgenerated = ''
        """,
        table,
    )
    values = {name: value for name in names if (value := changed.get(name, f'old."{name}"'))}
    columns = ", ".join(f'"{name}"' for name in values)
    await db.execute(f"INSERT INTO {table} ({columns}) SELECT {', '.join(values.values())} FROM {sources}")


async def grow_slipstream(db: asyncpg.Connection, runs: int) -> None:
    await db.execute("SET search_path = slipstream")
    dates = dict.fromkeys(["logical_date", "interval_start", "interval_end", "run_after", "queued_at"], WHEN)
    await copy_rows(
        db, "run", f"run old, {EACH_RUN(runs)} ORDER BY n", dag_id="dag.dag_id", version="dag.version",
        run_id="'run_' || n", state=FAILS, started_at=WHEN, ended_at=f"{WHEN} + '1 min'",
        instances=None, **dates,
    )  # fmt: skip
    times = {"started_at": "run.started_at + old.id * interval '1 s'", "ended_at": "run.ended_at"}
    await copy_rows(
        db, "task_instance", "task_instance old, run WHERE run.id > 1 ORDER BY run.id", run="run.id",
        state="CASE WHEN old.task_id = 'step_19' THEN run.state ELSE old.state END", **times,
    )  # fmt: skip
    twins = "JOIN task_instance t ON t.id = instance JOIN task_instance ti USING (task_id) WHERE ti.run > 1"
    await copy_rows(
        db, "attempt", f"attempt old {twins}", id="gen_random_uuid()", instance="ti.id", run="ti.run"
    )
    await copy_rows(db, "xcom", f"xcom old {twins}", instance="ti.id")
    await copy_rows(
        db, "event", "event old, run WHERE old.run = 1 AND run.id > 1", dag_id="run.dag_id", run="run.id",
        id="row_number() OVER (ORDER BY run.id, old.id) + (SELECT last_id FROM event_counter)",
        run_id="run.run_id", at="run.started_at",
    )  # fmt: skip
    await db.execute("UPDATE event_counter SET last_id = (SELECT max(id) FROM event)")


async def grow_airflow(db: asyncpg.Connection, runs: int) -> None:
    await db.execute("SET session_replication_role = replica")  # its foreign keys would take an hour to check
    dates = [
        "logical_date",
        "data_interval_start",
        "data_interval_end",
        "run_after",
        "queued_at",
        "start_date",
    ]
    await copy_rows(
        db, "dag_run", f"dag_run old, {EACH_RUN(runs)} ORDER BY n", dag_id="dag.dag_id", run_id="'run_' || n",
        created_dag_version_id="(SELECT id FROM dag_version v WHERE v.dag_id = dag.dag_id LIMIT 1)",
        id=None, state=FAILS, end_date=f"{WHEN} + '1 min'", **dict.fromkeys(dates, WHEN),
    )  # fmt: skip
    copies = "old, dag_run run WHERE old.run_id = 'real' AND run.run_id <> 'real' ORDER BY run.id"
    ids = {"dag_id": "run.dag_id", "run_id": "run.run_id"}
    await copy_rows(
        db, "task_instance", f"task_instance {copies}", id="gen_random_uuid()", start_date="run.start_date",
        end_date="run.end_date", dag_version_id="run.created_dag_version_id",
        state="CASE WHEN old.task_id = 'step_19' THEN run.state ELSE old.state END", **ids,
    )  # fmt: skip
    await copy_rows(db, "xcom", f"xcom {copies}", dag_run_id="run.id", **ids)
    await copy_rows(db, "log", f"log {copies}", id=None, dttm="run.start_date", **ids)


async def grow(made: Engine, runs: int) -> int:
    db = await asyncpg.connect(made.database)
    await (grow_slipstream if made.name == "slipstream" else grow_airflow)(db, runs)
    await db.execute("VACUUM ANALYZE")
    await db.execute("CHECKPOINT")
    instances = await db.fetchval("SELECT count(*) FROM task_instance")
    await db.close()
    return instances


def start_with_history(made: Engine, dags: int, runs: int) -> int:
    """Returns how many task instances there are. For Airflow, only the API server is left running."""
    made.start()
    wait_for("DAGs", lambda: made.count("/dags") >= dags, 600)
    made.unpause("dag_000")
    made.trigger("dag_000", "real")
    made.succeed("dag_000", "real")
    made.kill()
    instances = asyncio.run(grow(made, runs))
    restarted = datetime.now(UTC).isoformat()
    made.start()
    for process in made.processes[:-1]:
        os.killpg(process.pid, signal.SIGKILL)

    def is_parsed() -> bool:
        return all(dag["last_parsed_time"] > restarted for dag in made.collect("/dags", "dags"))

    wait_for("end of the parses", lambda: made.name != "slipstream" or is_parsed(), 600)
    return instances
