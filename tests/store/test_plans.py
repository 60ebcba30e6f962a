"""The engine prepares its statements once, on tables that have no statistics or some thousands of rows."""

import ast
import itertools
import json
import re
from pathlib import Path

import pytest

from slipstream.store.engine import attempts, callback_results, decisions, run_queues
from slipstream.store.postgres.db import Database
from slipstream.store.postgres.migrate import migrate

GROWING = {
    "run",
    "run_start",
    "task_instance",
    "attempt",
    "xcom",
    "xcom_item",
    "event",
    "asset_event",
    "asset_delivery",
    "question",
    "callback_result",
}

STATEMENT = re.compile(r"\s*(SELECT|WITH|INSERT|UPDATE|DELETE)\s.*\$1", re.DOTALL)

FILL = """
INSERT INTO dag_version (dag_id, number, fingerprint, spec, program) VALUES ('d', 1, '', '', '');
INSERT INTO dag (dag_id, file, version, spec, display_name, tags, owners, has_task_limits, pools, asset_keys,
                 dialect, dialect_reason, dialect_settled, is_paused, parse_seconds)
VALUES ('d', 'f', 1, '', '', '{{}}', '{{}}', false, '{{}}', '{{}}', 'native', '', true, false, 0);
INSERT INTO run (dag_id, run_id, run_type, version, snapshot, dialect, run_after, conf, created_by)
SELECT 'd', n, 'manual', 1, 'c', 'native', now(), '{{}}', '' FROM generate_series(1, {runs}) n;
INSERT INTO task_instance (run, task_id, max_tries) SELECT id, n, 0 FROM run, generate_series(1, {tasks}) n;
INSERT INTO attempt (id, log, instance, run, try_number, version, home, supervisor, started_at, ended_at, state)
SELECT gen_random_uuid(), gen_random_uuid(), id, run, 1, 1, '', '', now(), now(), 'success' FROM task_instance;
INSERT INTO xcom (instance, key, value) SELECT id, 'k', '1' FROM task_instance;
ANALYZE run, task_instance, attempt, xcom;
"""


def statements():
    """Every statement that the store spells out whole."""
    yield "outcomes", attempts.WRITE_OUTCOMES_IN_FULL
    yield "callback results", callback_results.RECORD
    yield "callback jobs", callback_results.END_JOBS
    for name in ("HEADS", "PAGE", "AMONG", "EARLIEST"):
        yield name, getattr(run_queues, name)
    for a, b, c, d in itertools.product((False, True), repeat=4):
        yield f"decisions {a, b, c, d}", decisions.statement(successes=a, xcoms=b, repeats=c, run_states=d)
    for path in sorted(Path(attempts.__file__).parents[1].rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        parts = {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            text = node.value if isinstance(node, ast.Constant) and id(node) not in parts else None
            if isinstance(text, str) and STATEMENT.match(text) and "{more_writes}" not in text:
                yield f"{path.name}:{node.lineno}", text


def whole_scans(plan, partial_indexes):
    keyed = "Index Cond" in plan or "TID Cond" in plan or plan.get("Index Name") in partial_indexes
    if plan.get("Relation Name") in GROWING and "Scan" in plan["Node Type"] and not keyed:
        yield plan["Relation Name"]
    for child in plan.get("Plans", ()):
        yield from whole_scans(child, partial_indexes)


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return own * (plan.get("Relation Name") == "run") + sum(map(rows_read, plan.get("Plans", ())))


@pytest.mark.parametrize("planned_on", [0, 2000], ids=["empty", "filled"])
@pytest.mark.parametrize("key", ["NULL", "'k' || id % 500"], ids=["plain", "keyed"])
async def test_admission_reads_only_the_front_of_a_long_queue(new_database, planned_on, key):
    session = await Database(new_database()).session()
    await migrate(session)
    fill = FILL.format(runs=planned_on, tasks=0)
    await session.execute(fill if planned_on else fill.partition("ANALYZE")[0])
    asked = [
        (run_queues.HEADS, "'{d}', '{false}', '{5}', now()"),
        (run_queues.HEADS, "'{d}', '{true}', '{5}', now()"),
        (run_queues.PAGE, "'d', 100, 5"),
        (run_queues.AMONG, "'{100, 101}'"),
        (run_queues.EARLIEST, "'d', now(), 5"),
    ]
    for number, (text, values) in enumerate(asked):
        await session.execute(f"PREPARE s{number} AS {text}; EXECUTE s{number}({values})")
    await session.execute(
        f"""
        INSERT INTO run (dag_id, run_id, run_type, version, snapshot, dialect, run_after, conf, created_by)
        SELECT 'd', -n, 'manual', 1, 'c', 'native', now(), '{{}}', '' FROM generate_series(1, 2000) n;
        UPDATE run SET concurrency_key = {key}
        """
    )
    for number, (text, values) in enumerate(asked):
        explained = await session.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE s{number}({values})")
        assert rows_read(json.loads(explained)[0]["Plan"]) <= 6, (text, explained)
    await session.close()


@pytest.mark.parametrize("size", [None, (2000, 1), (2000, 5)])
async def test_no_statement_reads_a_whole_table_that_grows(new_database, size):
    session = await Database(new_database()).session()
    await migrate(session)
    if size:
        await session.execute(FILL.format(runs=size[0], tasks=size[1]))
    partial = await session.fetchval(
        "SELECT array_agg(indexrelid::regclass::text) FROM pg_index WHERE indpred IS NOT NULL"
    )
    found, checked = [], dict(statements())
    for place, text in checked.items():
        nulls = ", ".join(["NULL"] * max(map(int, re.findall(r"\$(\d+)", text))))
        await session.execute(f"PREPARE checked AS {text}")
        (explained,) = json.loads(
            await session.fetchval(f"EXPLAIN (FORMAT JSON) EXECUTE checked({nulls}) -- {place}")
        )
        await session.execute("DEALLOCATE checked")
        found += [f"{place} {table}" for table in whole_scans(explained["Plan"], partial)]
    await session.close()
    assert len(checked) > 50 and not found, ", ".join(found)
