"""`slipstream db backup` and `restore`, and the databases that a server refuses to touch."""

import asyncio
import gzip
import io
import itertools
import json
import os
import re
import resource
import shutil
import stat
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import asyncpg
import pytest
from cryptography.fernet import Fernet

from slipstream.store.maintenance.backup import tables
from slipstream.store.postgres.migrate import known_migrations
from tests.support import released
from tests.support.receiver import Receiver
from tests.support.server import Server, run_path, until
from tests.support.visitors import add_user
from tests.webhooks.kit import create, settled

pytestmark = pytest.mark.slow

KEY = Fernet.generate_key().decode()
SECRET = "correct horse battery"
AWKWARD = 'tab\t line\n \\. \\N "한글" 😀'
IMPORTS = "from slipstream import DAG, ApprovalOperator, Asset, AssetAlias, Variable, task\n"
RICH = """
with DAG("rich", schedule=None, tags=["kept"], doc_md="Edition %d", on_success_callback=lambda _: print("well done")):
    @task(outlets=[Asset("flour"), AssetAlias("daily")], pool="narrow", retries=1, retry_delay=timedelta(0))
    def numbers(ti):
        print("counting", Variable.get("api_token"))
        assert ti.try_number > 1
        return [0.1, 1e-300, 2**70]

    @task
    def each(number):
        return number

    each.expand(number=numbers()) >> ApprovalOperator(task_id="ask", subject="Go on?")

with DAG("fed", schedule=[Asset("flour")]):
    task(lambda: None, task_id="eat")()

with DAG("hungry", schedule=[Asset("flour"), Asset("water")]):
    task(lambda: None, task_id="eat")()

with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 3), catchup=True):
    task(lambda ds: note(ds), task_id="tick")()
"""
BUSY = """
with DAG("busy", schedule=None):
    @task
    def done():
        note("done")

    @task(retries=1, retry_delay=timedelta(0))
    def retried(ti):
        note(f"retried {ti.try_number}")
        gate("end")

    @task
    def once():
        note("once")
        gate("end")

    done() >> [retried(), once(), ApprovalOperator(task_id="ask", subject="Go on?")]
"""
# These tell of the present server, and not of what is stored.
OF_THE_SERVER = {
    "/health",
    "/api/v1/health",
    "/api/v2/monitor/health",
    "/api/v2/monitor/heartbeats",
    "/metrics",
    "/api/v2/storage",
}
VALUES = {
    "dag_id": ["rich", "daily", "hungry"],
    "dag_run_id": ["r"],
    "task_id": ["numbers", "each", "ask"],
    "map_index": [-1, 2],
    "try_number": [1, 2],
    "version_number": [1, 2],
    "xcom_key": ["return_value"],
    "username": ["watcher"],
    "pool_name": ["narrow"],
    "variable_key": ["awkward", "api_token"],
    "connection_id": ["db"],
}


def db(server, *arguments, key=KEY, **options):
    where = [f"--database-url={server.database_url}"] if server.database_url else []
    return server.command("db", *arguments, *where, f"--secret-key={key}", timeout=100, **options)


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(done):
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def refused_start(server, *flags):
    serve = ("serve", f"--dags={server.dags}", "--port=0", f"--database-url={server.database_url}")
    return refusal(server.command(*serve, *flags, timeout=60))


def contents(server):
    """Every row of every table."""
    tables = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'slipstream'")
    every = " UNION ALL ".join(f"SELECT '{name}', t::text FROM {name} t" for (name,) in tables)
    return sorted(map(tuple, server.sql(every))) if tables else []


def shape(server):
    definitions = """
        SELECT indexdef FROM pg_indexes WHERE schemaname = 'slipstream'
        UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
        UNION ALL SELECT tgname || tgenabled::text FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT nspname FROM pg_namespace
    """
    return sorted(map(tuple, server.sql(definitions)))


def answer(server, dag_id, run_id="r"):
    path = f"{run_path(dag_id, run_id)}/taskInstances/ask/-1/hitlDetails"
    until(lambda: server.request("GET", "/api/v2" + path).status == 200, "the question")
    server.call("PATCH", path, {"chosen_options": ["Approve"]})


def ended_callbacks(server):
    listed = server.get(run_path("rich", "r") + "/callbacks")["callbacks"]
    return [one for one in listed if one["state"] == "success"]


def every_answer(server):
    found, known = {}, VALUES | {"log_id": [one["log_id"] for one in ended_callbacks(server)]}
    for route, methods in server.request("GET", "/openapi.json").body["paths"].items():
        is_websocket = route == "/api/v2/events" or route.endswith("/follow")
        if "get" in methods and route not in OF_THE_SERVER and not is_websocket:
            names = re.findall(r"\{(\w+)\}", route)
            query = {"search": "?text=count", "diff": "?from_version=1"}.get(route.rpartition("/")[2], "")
            paths = [
                route.format(**dict(zip(names, values, strict=True))) + query
                for values in itertools.product(*(known.get(name, [1, 2]) for name in names))
            ]
            answers = {path: server.request("GET", path) for path in paths}
            assert any(one.status == 200 for one in answers.values()), f"the history has nothing for {route}"
            found |= answers
    return found


def messages(server, path, count=None):
    async def listen():
        headers = {"Authorization": f"Bearer {server.token}"}
        async with (
            asyncio.timeout(30),
            aiohttp.ClientSession(headers=headers) as client,
            client.ws_connect(f"http://127.0.0.1:{server.port}/api/v2{path}") as socket,
        ):
            if count:
                return [await socket.receive_json() for _ in range(count)]
            return [message.json() async for message in socket]

    return asyncio.run(listen())


def streams(server):
    follow = run_path("rich", "r") + "/taskInstances/numbers/logs/2/follow"
    return messages(server, "/events?after=0", 30), messages(server, follow)


@pytest.fixture(scope="module")
def original(tmp_path_factory, new_database):
    """A rich history with its answers; and backups of it while it ran, when idle and when busy."""
    folder = tmp_path_factory.mktemp("original")
    with Server(folder, new_database()) as server:
        server.start(SLIPSTREAM_SECRET_KEY=KEY)
        server.call("POST", "/pools", {"name": "narrow", "slots": 2}, 201)
        server.call("POST", "/variables", {"key": "api_token", "value": SECRET}, 201)
        server.call("POST", "/variables", {"key": "awkward", "value": AWKWARD, "description": AWKWARD}, 201)
        server.call(
            "POST", "/connections", {"connection_id": "db", "conn_type": "x", "password": SECRET}, 201
        )
        add_user(server, "viewer", "watcher")
        server.token = server.call("POST", "/tokens", {"name": "ci", "username": "admin"}, 201)["token"]
        server.write("broken.py", "from slipstream import DAG\n1 / 0\n")
        server.define("busy", BUSY, IMPORTS)
        server.define("rich", RICH % 1, IMPORTS)
        with Receiver() as receiver:
            webhook = create(server, receiver.url, dag_id="rich")
            server.trigger("rich", conf={"text": AWKWARD}, note=AWKWARD, concurrency_key="shop", priority=2)
            answer(server, "rich")
            assert server.finish("rich") == "success"
            settled(server, webhook)
            until(lambda: ended_callbacks(server), "the callback")
            server.call("PATCH", "/webhooks/1", {"is_enabled": False})  # as its receiver goes away
        server.set_paused("daily", False)
        server.finish_runs("daily", 3)
        server.call(
            "POST",
            "/backfills",
            {
                "dag_id": "daily",
                "from_date": "2024-01-02",
                "to_date": "2024-01-02",
                "reprocess_behavior": "completed",
            },
        )
        until(lambda: server.get("/backfills/1")["completed_at"], "the backfill's end")
        server.call("DELETE", run_path("daily", server.runs("daily")[-1]["dag_run_id"]), status=204)
        server.finish_runs("fed", 1)
        server.define("rich", RICH % 2, IMPORTS)
        made = SimpleNamespace(server=server, idle=folder / "idle.tgz", busy=folder / "busy.tgz")
        made.answers, made.streams = every_answer(server), streams(server)
        made.said = succeeded(db(server, "backup", made.idle))
        server.trigger("busy")
        until(lambda: {"once", "retried 1"} <= {*server.journal()}, "the tasks to start")
        until(lambda: server.sql("SELECT FROM task_instance WHERE resume IS NOT NULL"), "the wait")
        succeeded(db(server, "backup", made.busy, "--no-logs"))
        made.refused_restore = db(server, "restore", made.idle)
        server.open_gate("end")
        server.stop()
    return made


def start_as(server, original, **variables):
    server.dags = original.server.dags
    server.start(port=original.server.port, **{"SLIPSTREAM_SECRET_KEY": KEY} | variables)
    server.token = original.server.token


def timeless(body):
    """Without the times that any start renews: of the last parse of each file, and a token's last use."""
    if isinstance(body, list | tuple):
        return [timeless(one) for one in body]
    if not isinstance(body, dict):
        return body
    renewed = {"last_parsed_time", "last_parsed", "last_parse_duration", "last_used_at"}
    if "import_error_id" in body:
        renewed.add("timestamp")
    return {name: timeless(value) for name, value in body.items() if name not in renewed}


def test_a_restored_backup_gives_the_same_answers_and_work_goes_on(original, server):
    succeeded(db(server, "restore", original.idle))
    assert shape(server) == shape(original.server)
    shutil.copy(original.server.home / "access.json", server.home)  # or there would be one more token
    last_event = server.sql("SELECT last_id FROM event_counter")[0][0]
    start_as(server, original)
    assert timeless(every_answer(server)) == timeless(original.answers)
    assert streams(server) == original.streams
    assert "counting ***" in server.log("rich", "numbers")
    exported = server.call("POST", "/exports/connections", {})
    assert SECRET in json.dumps(exported)

    server.trigger("rich", "later")
    answer(server, "rich", "later")
    assert server.finish("rich", "later") == "success"
    assert len(server.finish_runs("fed", 2)) == 2
    (resumed,) = messages(server, f"/events?after={last_event}&run_id=later&dag_id=rich", 1)
    assert resumed["state"] == "queued" and resumed["id"] > last_event
    assert len(server.runs("daily")) == 2 and server.journal() == []  # not even the run that was deleted


def test_a_run_that_was_active_ends_without_waiting_for_the_old_home(original, server):
    assert "0 logs" in succeeded(db(server, "restore", original.busy))
    server.sql("UPDATE home SET seen_at = now() + interval '1 day'")  # however fresh the old home's lease
    server.open_gate("end")
    start_as(server, original)
    answer(server, "busy")
    assert server.finish("busy") == "failed"
    assert server.states("busy") == {
        "done": "success",
        "retried": "success",
        "once": "failed",
        "ask": "success",
    }
    assert server.journal() == ["retried 2"]


def test_the_file_is_private_and_holds_neither_key_nor_secret(original):
    assert stat.S_IMODE(original.idle.stat().st_mode) == 0o600
    everything = gzip.decompress(original.idle.read_bytes())
    assert b"counting ***" in everything and b"counting ***" not in gzip.decompress(
        original.busy.read_bytes()
    )
    assert KEY.encode() not in everything and SECRET.encode() not in everything
    assert "Keep SLIPSTREAM_SECRET_KEY elsewhere: it opens 2 variables, 1 connection" in original.said


def test_a_backup_is_of_one_moment(original, server, tmp_path):
    succeeded(db(server, "restore", original.idle))
    stop = threading.Event()

    def write():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            server.sql(
                "WITH first AS (INSERT INTO account VALUES ($1, '', 'viewer')) INSERT INTO pool VALUES ($1, 1)",
                f"pair {number}",
            )

    # Between the two tables, so that many commits come while it is read.
    server.sql(
        "INSERT INTO code SELECT n, sha512(n::text::bytea), NULL, 'a key', 64 FROM generate_series(1, 50000) n"
    )
    (writer := threading.Thread(target=write)).start()
    try:
        succeeded(db(server, "backup", tmp_path / "moving"))
    finally:
        stop.set()
        writer.join()
    pairs = re.findall(rb"pair \d+", gzip.decompress((tmp_path / "moving").read_bytes()))
    assert pairs and len(pairs) == 2 * len(set(pairs))


def edited(source, change):
    """The same backup, with a sound checksum, after `change` has had each member's name and content."""
    packed = io.BytesIO()
    with tarfile.open(source) as old, tarfile.open(fileobj=packed, mode="w:gz") as new:
        for member in old:
            if (content := change(member.name, old.extractfile(member).read())) is not None:
                member.size = len(content)
                new.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_a_bad_file_or_key_restores_nothing(original, server, tmp_path):
    whole = original.idle.read_bytes()
    half, newest = len(whole) // 2, known_migrations()[-1].encode()
    cases = [
        (whole[:half], "it is cut short"),
        (whole[:-1], "it is cut short"),
        (whole[:half] + bytes([whole[half] ^ 1]) + whole[half + 1 :], "is damaged"),
        (b"PGDMP", "is not a file that"),
        (gzip.compress(b"SELECT 1;" * 100), "is not a file that"),
        (edited(original.idle, lambda _, text: text.replace(newest, b"9999_future")), "a newer Slipstream"),
        (edited(original.idle, lambda name, text: None if name == "end" else text), "parts are missing"),
        (
            edited(original.idle, lambda _, text: text.replace(b"\tsuccess\t", b"\tsoso\t")),
            "nothing was restored",
        ),
    ]
    for content, cause in cases:
        (tmp_path / "bad").write_bytes(content)
        assert cause in refusal(db(server, "restore", tmp_path / "bad"))
    assert "No such file" in refusal(db(server, "restore", tmp_path / "absent"))
    assert "is not their key" in refusal(db(server, "restore", original.idle, key="wrong"))
    assert "there is no key" in refusal(db(server, "restore", original.idle, key=""))
    assert contents(server) == []
    assert [path for path in server.home.rglob("*") if path.is_file()] == []


def test_a_used_installation_is_not_restored_into(original):
    assert "server is using the database" in refusal(original.refused_restore)
    before = contents(original.server)
    assert "is not empty" in refusal(db(original.server, "restore", original.idle))
    assert contents(original.server) == before


def test_no_room_leaves_no_file_and_no_half_restore(original, server, tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    (kept := tmp_path / "backups" / "kept").parent.mkdir()
    kept.write_text("an earlier backup")
    assert "--overwrite" in refusal(db(original.server, "backup", kept))
    failed = db(original.server, "backup", kept, "--overwrite", preexec_fn=no_room)
    assert "no backup was written" in refusal(failed)
    assert os.listdir(kept.parent) == ["kept"] and kept.read_text() == "an earlier backup"
    assert "Warning" in db(original.server, "backup", kept, "--overwrite", key="wrong").stderr
    assert "logs cannot be written" in refusal(db(server, "restore", kept, preexec_fn=no_room))
    assert contents(server) == [] and os.listdir(server.home / "logs") == []


async def test_a_connection_lost_in_the_middle_of_a_table_ends_the_load(new_database):
    """As when the disk of PostgreSQL's write-ahead log fills, with the connection's buffers full."""
    session = await asyncpg.connect(new_database())
    await session.execute(
        """
        CREATE SCHEMA slipstream;
        CREATE TABLE slipstream.fatal (line text, ended boolean DEFAULT
            CASE WHEN pg_sleep(0.2) IS NOT NULL THEN pg_terminate_backend(pg_backend_pid()) END)
        """
    )
    with pytest.raises((ConnectionError, asyncpg.PostgresError)):
        async with asyncio.timeout(30):
            await tables._load_table(session, "fatal", ["line"], itertools.repeat(b"row\n" * 1_000_000))


def test_with_the_key_lost_all_else_is_restored_and_a_waiting_task_fails(original, server):
    said = succeeded(db(server, "restore", original.busy, "--forget-unreadable-secrets", key=""))
    assert "2 variables, 1 connection, 1 waiting task" in said
    server.open_gate("end")
    start_as(server, original, SLIPSTREAM_SECRET_KEY="")
    answer(server, "busy")
    server.finish("busy")
    assert server.states("busy")["ask"] == "failed" and "another key" in server.log("busy", "ask")
    assert server.get("/variables")["total_entries"] == 0 and len(server.runs("daily")) == 2


@contextmanager
def private_server():
    with tempfile.TemporaryDirectory(prefix="backup-test-") as folder:
        os.chmod(folder, 0o711)  # as root, Postgres runs under another account
        with Server(Path(folder), None) as server:
            server.home.mkdir(mode=0o711)
            yield server


def test_to_a_private_cluster_that_has_only_been_started_and_back(original, server, tmp_path):
    with private_server() as private:
        assert "There is no database" in refusal(db(private, "backup", tmp_path / "none"))
        private.start()
        assert "no logs" in succeeded(db(private, "backup", tmp_path / "running", "--no-logs"))
        assert "Stop it first" in refusal(db(private, "restore", original.idle))
        assert private.stop() == 0
        succeeded(db(private, "restore", original.idle))
        succeeded(db(private, "backup", tmp_path / "stopped"))
        assert not (private.home / "postgres/data/postmaster.pid").exists()
    succeeded(db(server, "restore", tmp_path / "stopped"))
    succeeded(db(server, "backup", tmp_path / "again"))

    def members(path):
        with tarfile.open(path) as archive:
            return {member.name: archive.extractfile(member).read() for member in list(archive)[1:]}

    assert members(tmp_path / "again") == members(original.idle)


def test_a_database_of_the_release_is_backed_up_unchanged_and_upgraded_as_it_is_restored(
    server, tmp_path, new_database
):
    released.load_database(server.database_url)
    server.sql("CREATE TABLE mine AS SELECT 1 AS number")
    before, runs = contents(server), server.sql("SELECT run_id, state, instances FROM run ORDER BY id")
    succeeded(db(server, "backup", tmp_path / "old", key=released.secret_key()))
    assert contents(server) == before
    server.database_url = new_database()
    assert "not Slipstream's: mine" in succeeded(
        db(server, "restore", tmp_path / "old", key=released.secret_key())
    )
    assert [name for (name,) in server.sql("SELECT name FROM migration ORDER BY 1")] == known_migrations()
    assert server.sql("SELECT run_id, state, instances FROM run ORDER BY id") == runs


def test_a_wrong_key_or_a_newer_database_is_refused_before_any_migration(server, tmp_path):
    released.load_database(server.database_url)
    before = contents(server), shape(server)
    assert "(1 variable, 1 connection, 4 waiting tasks), but there is no key" in refused_start(server)
    assert "is not their key" in refused_start(server, "--secret-key=wrong")
    server.sql("INSERT INTO migration VALUES ('9999_future')")
    assert "Install that release" in refused_start(server, "--forget-unreadable-secrets")
    assert "Install that release" in refusal(db(server, "backup", tmp_path / "newer"))
    server.sql("DELETE FROM migration WHERE name = '9999_future'")
    assert (contents(server), shape(server)) == before
    assert not (server.home / "secret-key").exists()
