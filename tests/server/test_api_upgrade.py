"""A history from before the API's totals, task filters and audit log shows whole in them."""

import asyncio
import json

import pytest

from tests.support.released import released_database
from tests.support.server import Server

TASKS = [
    {
        "task_id": "plain",
        "operator": "EmptyOperator",
        "class_path": "a.EmptyOperator",
        "doc_md": "\0 \\u0000",
    },
    {
        "task_id": "g.each",
        "operator": "@task",
        "class_path": "a.Decorated",
        "display_name": "Each One",
        "pool": "warehouse",
        "queue": "heavy",
        "group": "g",
    },
]
HISTORY = """
INSERT INTO dag (dag_id, file, version, spec, display_name, tags, owners, has_task_limits, pools, asset_keys,
                 dialect, dialect_reason, dialect_settled, is_paused, parse_seconds)
VALUES ('old', 'old.py', 2, '{"dag_id": "old"}', 'old', '{}', '{}', false, '{}', '{}', 'native', '', true, true, 0);
INSERT INTO run (dag_id, run_id, run_type, state, version, snapshot, dialect, run_after, conf, created_by, ended_at)
SELECT 'old', 'r' || n, 'manual', 'success', least(n, 2), '', 'native', now(), '{}', 'admin', now()
FROM generate_series(1, 3) n;
INSERT INTO task_instance (run, task_id, map_index, max_tries, state) VALUES
    (1, 'plain', -1, 0, 'success'), (1, 'g.each', 0, 0, 'success'), (1, 'g.each', 1, 0, 'skipped'),
    (2, 'plain', -1, 0, 'success'), (2, 'g.each', 0, 0, NULL);
INSERT INTO setting (kind, key, conn_type, sealed) VALUES
    ('variable', 'limits', NULL, ''), ('connection', 'db', 'http', ''),
    ('variable', 'both', NULL, ''), ('connection', 'both', 'http', '');
SELECT log_changes(array_agg((type, 'admin', '', name, NULL, NULL, NULL, NULL, NULL, NULL)::change))
FROM (VALUES
    ('setting', 'limits'), ('setting', 'db'), ('setting', 'both'), ('setting', 'gone'), ('pool', 'warehouse')
) logged(type, name);
"""


async def store_history(url):
    connection = await released_database(url)
    for number, pool in enumerate(("warehouse", "lake"), 1):
        await connection.execute(
            "INSERT INTO dag_version (dag_id, number, fingerprint, spec, program) VALUES ('old', $1, '', $2, $3)",
            number,
            json.dumps({"dag_id": "old", "tasks": [TASKS[0], TASKS[1] | {"pool": pool}]}),
            json.dumps({"file": "old.py", "sources": {}}),
        )
    await connection.execute(HISTORY)
    await connection.close()


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("upgraded"), new_database()) as server:
        asyncio.run(store_history(server.database_url))
        yield server.start("--forget-unreadable-secrets")


@pytest.mark.parametrize(
    ("query", "total"),
    [
        ("", 5),
        ("run_id_pattern=r1", 3),
        ("run_id_pattern=r3", 0),
        ("state=none&state=skipped", 2),
        ("pool=warehouse", 2),
        ("pool=lake", 1),
        ("pool=default_pool&queue=default", 2),
        ("queue=heavy&task_group_id=g", 3),
        ("operator=Decorated&task_display_name_pattern=each%20one", 3),
    ],
)
def test_old_task_instances_are_counted_and_filtered(upgraded, query, total):
    path = f"/dags/old/dagRuns/~/taskInstances?{query}"
    assert len(upgraded.get(path)["task_instances"]) == total
    assert upgraded.get(f"{path}&limit=0")["total_entries"] == total


def test_old_changes_of_settings_are_named_as_far_as_they_can_be(upgraded):
    logged = upgraded.get("/eventLogs?owner=admin")["event_logs"]
    assert [(entry["event"], entry["subject"]) for entry in logged] == [
        ("variable_changed", "limits"),
        ("connection_changed", "db"),
        ("setting_changed", "both"),
        ("setting_changed", "gone"),
        ("pool_changed", "warehouse"),
    ]
