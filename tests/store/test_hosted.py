"""A database that somebody else runs: its role's defaults, its pooler, and its refusals."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import asyncpg
import pytest

from slipstream.common.errors import SlipstreamError
from slipstream.store.cluster.private import data_folder
from slipstream.store.maintenance.backup import tables
from slipstream.store.postgres.db import Database
from slipstream.store.postgres.migrate import FOLDER
from tests.support.postgres import PASSWORD
from tests.support.server import NATIVE, PRELUDE, Server, until

pytestmark = pytest.mark.slow

# For each setting, a default that would do harm, and what a session must have instead.
DEFAULTS = {
    "default_transaction_isolation": ("serializable", "read committed"),
    "search_path": ("public", "slipstream"),
    "synchronous_commit": ("off", "on"),
    "lock_timeout": ("1ms", "0"),
    "idle_session_timeout": ("2s", "0"),
    "idle_in_transaction_session_timeout": ("2s", "0"),
    "TimeZone": ("Pacific/Chatham", "UTC"),
    "DateStyle": ("German, DMY", "ISO, MDY"),
    "IntervalStyle": ("sql_standard", "postgres"),
    "extra_float_digits": ("-9", "3"),
    "standard_conforming_strings": ("off", "on"),
    "enable_nestloop": ("off", "on"),
}
ONE_TASK = 'with DAG("one"): task(lambda: 1 / 3, task_id="t")()'
IGNORING = "ignore_startup_parameters = search_path"


@pytest.fixture
def app(hosted):
    return hosted.new_database()


def give_defaults(hosted, app):
    hosted.sql(";".join(f"ALTER ROLE {app} SET {name} = '{bad}'" for name, (bad, _) in DEFAULTS.items()))


def schemas_with_tables(hosted, app):
    return {row[0] for row in hosted.sql("SELECT schemaname FROM pg_stat_user_tables", app)}


@pytest.mark.parametrize("is_pooled", [False, True])
async def test_no_session_keeps_a_harmful_default(hosted, app, is_pooled):
    give_defaults(hosted, app)
    hosted.sql(f"ALTER DATABASE {app} SET statement_timeout = '9s'")
    with ExitStack() as stack:
        url = stack.enter_context(hosted.pgbouncer(app, "session")) if is_pooled else hosted.url(app)
        async with Database(url) as database, tables._session(url, "it failed") as backup:
            own = [await database.session(), await database._watchdog._connect()]
            for db in (database.work, database.api, database.remote, backup, *own):
                found = dict(await db.fetch("SELECT name, setting FROM pg_settings"))
                assert [found[name] for name in DEFAULTS] == [good for _, good in DEFAULTS.values()]
                assert found["statement_timeout"] == ("60000" if db is database.api else "0")
            for session in own:
                session.terminate()


async def test_a_stricter_level_of_durability_is_kept(hosted, app):
    hosted.sql(f"ALTER ROLE {app} SET synchronous_commit = remote_apply")
    async with Database(hosted.url(app)) as database:
        assert await database.work.fetchval("SHOW synchronous_commit") == "remote_apply"


async def test_foreign_keys_are_never_skipped(hosted, app):
    hosted.sql(f"ALTER ROLE {app} SET session_replication_role = replica")
    with pytest.raises(SlipstreamError, match="session_replication_role"):
        await Database(hosted.url(app)).first_session()
    hosted.sql(f"ALTER ROLE {app} SUPERUSER")
    async with Database(hosted.url(app)) as database:
        assert await database.work.fetchval("SHOW session_replication_role") == "origin"


async def test_under_a_default_role_the_watchdog_still_sees_our_sessions(hosted, app):
    hosted.sql(f"CREATE ROLE {app}_owner ROLE {app}; ALTER ROLE {app} SET role = {app}_owner")
    async with Database(hosted.url(app)) as database:
        role, pid = await database.work.fetchrow("SELECT current_user, pg_backend_pid()")
        watchdog = await database._watchdog._connect()
        state = await watchdog.fetchval("SELECT state FROM pg_stat_activity WHERE pid = $1", pid)
        watchdog.terminate()
    assert (role, state) == (f"{app}_owner", "idle")


async def test_writes_work_again_once_a_read_only_default_is_lifted(hosted, app):
    hosted.sql(f"ALTER ROLE {app} SET default_transaction_read_only = on")
    async with Database(hosted.url(app)) as database:
        with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
            await database.api.execute("CREATE TABLE public.note ()")
        hosted.sql(f"ALTER ROLE {app} RESET ALL")
        assert await database.api.execute("CREATE TABLE public.note ()") == "CREATE TABLE"


def test_a_read_only_database_is_refused_by_name_but_can_be_backed_up(hosted, app, tmp_path):
    with Server(tmp_path, hosted.url(app)) as server:
        assert server.start().stop() == 0
        hosted.sql(f"ALTER DATABASE {app} SET default_transaction_read_only = on")
        flag = f"--database-url={hosted.url(app)}"
        ended = server.command("serve", "--port=0", f"--dags={server.dags}", flag)
        assert ended.returncode == 1 and "default_transaction_read_only is on" in ended.stderr
        assert server.command("db", "backup", tmp_path / "backup", flag).returncode == 0


def test_runs_backups_and_restores_work_through_a_session_pooler_under_harmful_defaults(
    hosted, app, tmp_path
):
    give_defaults(hosted, app)
    with hosted.pgbouncer(app, "session", IGNORING) as url, Server(tmp_path, hosted.url(app)) as server:
        server.start(f"--database-url={url}").define("one", ONE_TASK)
        with ThreadPoolExecutor(8) as clients:
            assert set(clients.map(lambda number: server.run("one", f"r{number}"), range(8))) == {"success"}
        assert schemas_with_tables(hosted, app) == {"slipstream"}
        assert server.command("db", "backup", tmp_path / "backup", f"--database-url={url}").returncode == 0
        assert server.stop() == 0
        hosted.sql("DROP SCHEMA slipstream CASCADE", app)
        restored = server.command("db", "restore", tmp_path / "backup", f"--database-url={url}")
        assert restored.returncode == 0, restored.stderr
        assert server.start(f"--database-url={url}").xcom("one", "t", "r7") == 1 / 3


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize(
    "setting", ["server_round_robin = 0", "server_round_robin = 1", "default_pool_size = 1"]
)
async def test_a_pooler_that_shares_sessions_is_refused_and_left_as_it_was(hosted, app, mode, setting):
    with hosted.pgbouncer(app, mode, setting, IGNORING) as url:
        clients = [await asyncpg.connect(url, statement_cache_size=0) for _ in range(3)]
        for busy in (0, 2, 3):  # so that the pooler has this many backends to choose from
            await asyncio.gather(*(client.execute("SELECT pg_sleep(0.05)") for client in clients[:busy]))
            with pytest.raises(SlipstreamError, match="pooler in transaction or statement mode"):
                await Database(url).first_session()
        for client in clients:
            assert await client.fetchval("SHOW search_path") == '"$user", public'
            await client.close()


def test_tables_that_landed_in_public_are_backed_up_and_moved_with_their_rows(hosted, app, tmp_path):
    url = hosted.url(app)
    with Server(tmp_path, url) as server:
        # As the released version left them behind a pooler that dropped its search path.
        scripts = sorted(FOLDER.glob("*.sql"))[:10]
        made = [f"{script.read_text()}; INSERT INTO migration VALUES ('{script.stem}')" for script in scripts]
        hosted.sql(
            f"SET ROLE {app}; CREATE SCHEMA slipstream; CREATE TABLE migration (name text PRIMARY KEY);"
            f"{';'.join(made)}; INSERT INTO pool (name, slots) VALUES ('mine', 7);"
            "INSERT INTO setting (kind, key, sealed) VALUES ('variable', 'v', 'under another key');"
            "RESET ROLE; CREATE TABLE customers (id serial)",
            app,
        )
        backup, flag = tmp_path / "backup", f"--database-url={url}"
        assert server.command("db", "backup", backup, flag).returncode == 0
        assert (
            "not empty" in server.command("db", "restore", backup, flag, "--forget-unreadable-secrets").stderr
        )
        assert (
            "Nothing was changed" in server.command("serve", "--port=0", f"--dags={server.dags}", flag).stderr
        )
        assert schemas_with_tables(hosted, app) == {"public"}

        server.start("--forget-unreadable-secrets").define("one", ONE_TASK)
        assert server.get("/pools/mine")["slots"] == 7 and server.run("one") == "success"
        left = hosted.sql(
            "SELECT (pg_identify_object(classid, objid, 0)).identity FROM pg_depend "
            "WHERE refobjid = 'public'::regnamespace",
            app,
        )
        assert {row[0] for row in left} == {"public.customers", "public.customers_id_seq"}

        other = hosted.new_database()
        flag = f"--database-url={hosted.url(other)}"
        assert server.command("db", "restore", backup, flag, "--forget-unreadable-secrets").returncode == 0
        assert hosted.sql("SELECT slots FROM slipstream.pool WHERE name = 'mine'", other)[0][0] == 7


def test_health_tells_of_refused_connections_while_open_ones_work(hosted, app, tmp_path):
    with Server(tmp_path, hosted.url(app)) as server:
        server.start().get("/dags")
        hosted.sql(f"ALTER ROLE {app} PASSWORD 'changed'")
        with ThreadPoolExecutor(16) as clients:
            until(
                lambda: 503 in clients.map(lambda _: server.request("GET", "/api/v2/dags").status, range(16))
            )
        assert server.request("GET", "/health").body["metadatabase"]["status"] == "unhealthy"
        assert "password authentication failed" in server.output.read_text()
        hosted.sql(f"ALTER ROLE {app} PASSWORD '{PASSWORD}'")
        until(lambda: server.request("GET", "/health").status == 200)


def test_a_task_runs_on_while_the_private_clusters_socket_is_deleted_and_made_again(tmp_path):
    waiting = 'with DAG("one"): task(lambda: (note("began"), gate("t")), task_id="t")()'
    with Server(tmp_path, None) as server:
        server.start().write("one.py", PRELUDE + NATIVE + waiting)
        until(lambda: server.dag("one"))
        server.trigger("one")
        until(server.journal)
        shutil.rmtree((data_folder(server.home) / "postmaster.pid").read_text().splitlines()[4])
        until(lambda: "socket had been deleted" in server.output.read_text())
        until(lambda: server.request("GET", "/health").status == 200)
        server.open_gate("t")
        until(lambda: server.request("GET", "/api/v2/dags/one/dagRuns/r").body.get("state") == "success")
        assert server.journal() == ["began"] and server.stop() == 0
