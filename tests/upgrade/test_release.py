"""A home and a backup of the released commit open whole, and their work goes on."""

import json
from pathlib import Path

import pytest

from slipstream.store.encryption.cipher import Cipher
from tests.support import released
from tests.support.backups import readable_in
from tests.support.server import PASSWORD, Server, run_path, until
from tests.support.streams import Socket
from tests.support.visitors import Visitor, bearer


@pytest.fixture(scope="module", params=["home", "backup"])
def upgraded(request, tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("upgraded"), new_database()) as server:
        released.unpack("dags", server.dags)
        server.open_gate("upgraded")
        if request.param == "home":
            released.unpack("home", server.home)
            released.load_database(server.database_url)
        else:
            server.home.mkdir()
            (server.home / "secret-key").write_text(released.secret_key())
            done = server.command("db", "restore", released.BACKUP, f"--database-url={server.database_url}")
            assert done.returncode == 0, done.stderr
        yield server.start(SLIPSTREAM_ADMIN_PASSWORD="")


def as_far_as(old, new):
    """`new`, without the fields that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        if new.get("ending") and old.get("reason") is None:  # a failed run had no reason
            new = new | {"reason": None}
        return {name: as_far_as(old[name], new[name]) for name in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_the_history_reads_as_it_did(upgraded):
    answers = released.facts()["answers"]
    assert len(answers) > 50
    for path, old in answers.items():
        assert as_far_as(old, upgraded.get(path)) == old, path


def test_old_runs_and_their_events_say_how_they_ended(upgraded):
    run = upgraded.get(run_path("failing", "r"))
    (failed,) = (task for task in upgraded.instances("failing").values() if task["state"] == "failed")
    root = {"task_id": failed["task_id"], "map_index": -1, "error": failed["reason"]}
    assert run["ending"] == {"cause": "failed", **root, "failed_tasks": [root], "failed_task_count": 1}
    with Socket(upgraded, "/events?after=0&dag_id=failing&type=run&state=failed") as events:
        assert events.read()["ending"] == run["ending"]
    assert upgraded.get(run_path("sales", "r"))["ending"]["cause"] == "succeeded"
    assert upgraded.get(run_path("waits", "r"))["ending"] is None


def test_the_cause_of_an_old_ending_is_read_from_its_reason(server):
    causes = {
        "cancelled by admin": "cancelled",
        "its backfill was cancelled": "cancelled",
        "the run took longer than its dagrun_timeout of 3 s": "timed_out",
        "the run was marked failed by admin": "marked",
    }
    server.home.mkdir()
    (server.home / "secret-key").write_text(released.secret_key())
    released.load_database(server.database_url)
    server.sql(
        """
        INSERT INTO run (
            dag_id, run_id, run_type, state, version, snapshot, dialect, run_after, conf, created_by, ended_at,
            end_reason
        )
        SELECT dag_id, md5(reason), run_type, state, version, snapshot, dialect, run_after, conf, created_by,
            ended_at, reason
        FROM run, unnest($1::text[]) reason WHERE dag_id = 'failing'
        """,
        list(causes),
    )
    runs = server.start().runs("failing")
    assert {run["reason"]: run["ending"]["cause"] for run in runs if run["dag_run_id"] != "r"} == causes


def test_secrets_passwords_and_tokens_work(upgraded):
    (variable,) = upgraded.call("POST", "/exports/variables", {})["variables"]
    (connection,) = upgraded.call("POST", "/exports/connections", {})["connections"]
    assert variable["value"] == connection["password"] == released.SECRET
    assert Visitor(upgraded.port).log_in("admin", PASSWORD).role() == "admin"
    assert Visitor(upgraded.port).log_in("watcher", PASSWORD).role() == "viewer"
    assert Visitor(upgraded.port, bearer(released.facts()["token_of_watcher"])).role() == "viewer"


def test_waiting_tasks_finish_on_the_code_that_they_began_with(upgraded):
    question = run_path("waits", "r") + "/taskInstances/ask/-1/hitlDetails"
    upgraded.call("PATCH", question, {"chosen_options": ["Approve"]})
    assert upgraded.finish("waits") == "success"
    assert upgraded.states("waits") == dict.fromkeys(released.WAITING, "success")
    assert upgraded.tries("waits") == dict.fromkeys(released.WAITING, 1) | {"retried": 2}
    assert upgraded.xcom("waits", "own_trigger") == ["fired", "from before"]
    assert upgraded.xcom("waits", "last") == ["pushed before", 1]


def test_a_failed_run_can_be_retried(upgraded):
    upgraded.call("POST", run_path("failing", "r") + "/clear", {"dry_run": False, "only_failed": True})
    assert upgraded.finish("failing") == "success" and upgraded.xcom("failing", "after") == "reached"


def test_an_old_run_is_cleared_onto_its_old_code_and_a_new_run_has_the_new(upgraded):
    upgraded.call(
        "POST", run_path("sales", "r") + "/clear", {"dry_run": False, "run_on_latest_version": False}
    )
    assert (upgraded.finish("sales"), upgraded.run("sales", "new")) == ("success", "success")
    assert upgraded.tries("sales")["imported"] == 2
    assert [upgraded.xcom("sales", "imported", run) for run in ("r", "new")] == [[1, 1], [2, 2]]
    assert upgraded.xcom("sales", "templated") == "edition 1 of south"
    assert upgraded.xcom("sales", "templated", "new") == "edition 2 of north"


def test_an_asset_event_from_before_still_counts_and_no_tick_runs_again(upgraded):
    (water,) = upgraded.get("/assets?name_pattern=water")["assets"]
    (queued,) = upgraded.get("/dags/hungry/assets/queuedEvents")["queued_events"]
    assert queued["asset_id"] != water["id"]
    upgraded.call("POST", "/assets/events", {"asset_id": water["id"]})
    (run,) = upgraded.finish_runs("hungry", 1)
    events = upgraded.get(run_path("hungry", run["dag_run_id"]) + "/upstreamAssetEvents")["asset_events"]
    assert 1 in {event["id"] for event in events}
    assert len(upgraded.runs("daily")) == 3 and upgraded.journal() == []


def test_the_import_error_is_still_told(upgraded):
    error = until(upgraded.import_errors)["broken.py"]
    assert (error["file"], error["line"]) == ("lib/faulty.py", 1) and "in-a-traceback" in error["stack_trace"]


def test_what_the_release_stored_in_the_clear_is_encrypted(upgraded, tmp_path):
    hidden = ["in-a-module", "in-a-json-file", "in-executor-config", "in-a-traceback"]
    assert readable_in(released.BACKUP, hidden) == hidden
    done = upgraded.command("db", "backup", tmp_path / "now", f"--database-url={upgraded.database_url}")
    assert done.returncode == 0 and readable_in(tmp_path / "now", hidden) == []
    upgraded.sql("CHECKPOINT")
    (folder,) = upgraded.sql(
        "SELECT current_setting('data_directory') || '/base/' || oid FROM pg_database WHERE datname = current_database()"
    )[0]
    on_disk = b"".join(path.read_bytes() for path in Path(folder).iterdir())
    assert b"narrow" in on_disk and [text for text in hidden if text.encode() in on_disk] == []

    cipher = Cipher(released.secret_key().encode())
    for (spec,) in upgraded.sql("SELECT spec FROM dag_version WHERE dag_id = 'sales'"):
        (task,) = (task for task in json.loads(spec)["tasks"] if task["task_id"] == "imported")
        assert "in-executor-config" in cipher.unseal(task["executor_config"])
