"""The private cluster, on real PostgreSQL processes."""

import asyncio
import ctypes.util
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

import asyncpg
import pytest
from structlog.testing import capture_logs

from slipstream.common.errors import SlipstreamError
from slipstream.store.cluster import move, private, programs
from slipstream.store.cluster.private import data_folder, existing_cluster, private_cluster
from slipstream.store.cluster.programs import Account, installed_versions

pytestmark = pytest.mark.slow

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
ORDINARY_UID = 1  # daemon, on every Unix
NAMELESS_UID = 54321

# Holds a cluster until its input ends. It changes user last, since only root may be able to read this Python.
SERVER = """
import os, pathlib, select, signal, sys
from slipstream.store.cluster.private import private_cluster
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
if uid := int(sys.argv[2]):
    os.setgroups([]); os.setgid(uid); os.setuid(uid)
with private_cluster(pathlib.Path(sys.argv[1])) as url:
    print(url, flush=True)
    while not select.select([0], [], [], 0.1)[0]:  # a signal just before a blocking read would wait for it
        pass
"""


@pytest.fixture
def folder():
    """A folder that every user can enter, unlike tmp_path."""
    path = Path(tempfile.mkdtemp(prefix="cluster-test-", dir="/tmp")).resolve()
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def home(folder):
    return folder / "home"


@pytest.fixture
def serve(folder):
    servers = []

    def start(home, uid=0):
        server = subprocess.Popen(
            [sys.executable, "-c", SERVER, home, str(uid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        servers.append(server)
        return server

    yield start
    for server in servers:
        with server:
            pass


def url_of(server):
    return server.stdout.readline().strip()


def kill(server):
    server.kill()
    server.wait()


def query(url, sql):
    async def fetch():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(sql)
        finally:
            await connection.close()

    return asyncio.run(fetch())


def remember(url):
    query(url, "CREATE TABLE note AS SELECT '한글' AS word")


def remembers(url):
    return query(url, "SELECT word FROM note") == "한글"


def answers(url):
    try:
        return query(url, "SELECT true")
    except (OSError, asyncpg.PostgresError):
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def pid_file(home):
    return data_folder(home) / "postmaster.pid"


def postmaster_pid(home):
    return int(pid_file(home).read_text().split()[0])


def socket_folder(url):
    return Path(unquote(urlsplit(url).hostname))


def test_data_and_url_outlast_a_restart_and_nothing_is_left_running(home):
    with private_cluster(home) as first:
        remember(first)
        query(first, "CREATE DATABASE another")
    assert not pid_file(home).exists()
    assert not socket_folder(first).exists()
    with private_cluster(home) as second:
        assert second == first
        assert remembers(second)
    assert data_folder(home).is_relative_to(home)


def test_it_is_durable_and_closed_to_other_users(home):
    with private_cluster(home) as url:
        assert query(url, "SHOW listen_addresses") == ""
        assert stat.S_IMODE(socket_folder(url).stat().st_mode) == 0o700
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            assert query(url, f"SHOW {setting}") == "on"


@pytest.mark.parametrize("uid", [0, pytest.param(ORDINARY_UID, marks=needs_root)], ids=["self", "ordinary"])
def test_a_long_home_with_spaces_quotes_and_hangul(folder, serve, uid):
    home = folder / ("long " * 40) / '내 집, "it\'s" $HOME `x` 100%'
    home.mkdir(parents=True)
    if uid:
        os.chown(home, uid, uid)
    url = url_of(serve(home, uid))
    remember(url)
    assert remembers(url)
    assert data_folder(home).is_relative_to(home)


@needs_root
@pytest.mark.skipif(not ctypes.util.find_library("nss_wrapper"), reason="needs libnss-wrapper")
def test_a_user_id_with_no_passwd_entry(home, serve):
    home.mkdir(mode=0o700)
    os.chown(home, NAMELESS_UID, NAMELESS_UID)
    assert answers(url_of(serve(home, NAMELESS_UID)))
    assert data_folder(home).stat().st_uid == NAMELESS_UID


def test_a_closed_home_holds_its_cluster_and_stays_closed(folder, home):
    home.mkdir(mode=0o700)
    folder.chmod(0o700)
    with private_cluster(home) as url:
        remember(url)
        query(url, "ALTER SYSTEM SET work_mem = '7MB'")
        query(url, "SELECT pg_reload_conf()")
        wait_until(lambda: query(url, "SHOW work_mem") == "7MB")
    assert data_folder(home).is_relative_to(home)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, home)] == [0o700, 0o700]
    with private_cluster(home.rename(folder / "mounted elsewhere")) as url:
        assert remembers(url)


def test_a_home_that_was_closed_later_still_opens(home):
    with private_cluster(home) as url:
        remember(url)
    subprocess.run(["chmod", "-R", "go=", home], check=True)
    with private_cluster(home) as url:
        assert remembers(url)


@pytest.fixture
def outside(folder, home, monkeypatch):
    """The cluster of `home`, where earlier releases put root's."""
    monkeypatch.setattr(move, "SYSTEM_FOLDER", folder)
    with private_cluster(home) as url:
        remember(url)
    outside = (home / "postgres").rename(folder / "cluster-1")
    (outside / "home").symlink_to(home)
    (home / "postgres").symlink_to(outside)
    return outside


def test_a_cluster_outside_its_home_is_moved_in_though_it_still_runs(home, outside, serve):
    earlier = serve(home)
    url = url_of(earlier)
    with pytest.raises(SlipstreamError, match="Another Slipstream server"), private_cluster(home):
        pass
    query(url, "CREATE TABLE late AS SELECT 1")
    kill(earlier)
    with private_cluster(home) as url:
        assert remembers(url) and query(url, "TABLE late") == 1
    assert data_folder(home).is_relative_to(home) and not outside.exists()


def test_neither_a_backup_nor_a_copy_of_the_home_moves_the_cluster(folder, home, outside):
    shutil.copytree(home, folder / "copy", symlinks=True)
    for opened in (existing_cluster(home), private_cluster(folder / "copy")):
        with opened as url:
            assert remembers(url)
        assert data_folder(home) == outside / "data" and outside.exists()


@pytest.mark.parametrize("was_copied", [False, True])
def test_a_move_that_was_cut_short_is_finished(home, outside, was_copied):
    subprocess.run(["cp", "-pPR", outside, home / "postgres.new"], check=True)
    (home / ("postgres" if was_copied else "postgres.new/data/global/pg_control")).unlink()
    with private_cluster(home) as url:
        assert remembers(url)
    assert [*home.iterdir()] == [data_folder(home).parent]


def test_a_deleted_socket_is_made_again_at_the_same_url(home, monkeypatch):
    monkeypatch.setattr(private, "WATCH_SECONDS", 0.01)
    with private_cluster(home) as url:
        remember(url)
        for lost in (socket_folder(url), socket_folder(url) / ".s.PGSQL.5432"):
            lost.rename(home / lost.name)
            wait_until(lambda: answers(url))
            assert remembers(url)


def test_a_postmaster_that_outlived_both_its_server_and_its_socket_is_replaced(home, serve):
    server = serve(home)
    remember(url := url_of(server))
    kill(server)
    shutil.rmtree(socket_folder(url))
    with private_cluster(home) as url:
        assert remembers(url)


def test_a_recorded_folder_that_is_gone_is_not_replaced_by_an_empty_one(folder, home):
    home.mkdir()
    (home / "postgres").symlink_to(folder / "unmounted")
    with pytest.raises(SlipstreamError, match="unmounted, which is gone"), private_cluster(home):
        pass
    assert not (folder / "unmounted").exists()


def test_a_home_that_is_a_file_is_one_line(home):
    home.touch()
    with pytest.raises(SlipstreamError, match="Cannot set up the database"), private_cluster(home):
        pass


def test_a_second_server_is_refused_and_the_first_is_unharmed(home, serve):
    url = url_of(serve(home))
    pid = postmaster_pid(home)
    with pytest.raises(SlipstreamError, match="Another Slipstream server"), private_cluster(home):
        pass
    assert answers(url)
    assert postmaster_pid(home) == pid


def test_a_copy_of_a_running_home_is_a_cluster_of_its_own(folder, home):
    with private_cluster(home) as original:
        remember(original)
        subprocess.run(["cp", "-Rp", home, folder / "copy"], check=True)
        with private_cluster(folder / "copy") as copy:
            query(copy, "DROP TABLE note")
        assert remembers(original)


def test_ctrl_c_reaches_the_server_only(home, serve):
    server = serve(home)
    url = url_of(server)
    assert os.getsid(postmaster_pid(home)) != os.getsid(server.pid)
    os.killpg(server.pid, signal.SIGINT)
    assert server.stdout.readline() == "interrupted\n"
    assert answers(url)


def test_a_postmaster_that_outlived_its_server_is_adopted_and_then_stopped(home, serve):
    server = serve(home)
    first = url_of(server)
    pid = postmaster_pid(home)
    kill(server)
    with private_cluster(home) as url:
        assert (url, postmaster_pid(home)) == (first, pid)
    assert not pid_file(home).exists()


def test_a_killed_postmaster_is_started_again_at_the_same_url(home, monkeypatch):
    monkeypatch.setattr(private, "WATCH_SECONDS", 0.01)
    with private_cluster(home) as url:
        remember(url)
        pid = postmaster_pid(home)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: answers(url))
        assert postmaster_pid(home) != pid
        assert remembers(url)


def test_a_postmaster_that_will_not_start_is_logged_once_and_tried_until_it_does(home, monkeypatch):
    monkeypatch.setattr(private, "WATCH_SECONDS", 0.01)
    with private_cluster(home) as url, capture_logs() as logged:
        settings, postgres_log = data_folder(home) / "postgresql.conf", home / "postgres/postgres.log"
        good = settings.read_text()
        settings.write_text(good + "nonsense = 1\n")
        os.kill(postmaster_pid(home), signal.SIGKILL)
        wait_until(lambda: postgres_log.read_text().count("nonsense") > 2)
        settings.write_text(good)
        wait_until(lambda: answers(url))
    assert [entry["log_level"] for entry in logged].count("error") == 1


def test_after_both_are_killed_a_process_that_took_the_pid_is_left_alone(home, serve):
    server = serve(home)
    url = url_of(server)
    remember(url)
    pid = postmaster_pid(home)
    kill(server)
    os.kill(pid, signal.SIGKILL)
    # PostgreSQL itself sees through a process of another user, so this one is the cluster's own.
    with Account.default().spawn("sleep", "600") as bystander:
        try:
            for file in (pid_file(home), socket_folder(url) / ".s.PGSQL.5432.lock"):
                file.write_text(file.read_text().replace(str(pid), str(bystander.pid), 1))
            with private_cluster(home) as url:
                assert remembers(url)
            assert bystander.poll() is None
        finally:
            bystander.kill()


@pytest.mark.parametrize("landmark", ["data.new", "data.new/global/pg_control", "data/postmaster.pid"])
def test_a_server_killed_during_its_first_start(home, serve, landmark):
    server = serve(home)
    wait_until((home / "postgres" / landmark).exists)
    kill(server)
    with private_cluster(home) as url:
        assert answers(url)


def test_what_a_killed_initdb_left_is_discarded(home):
    draft = home / "postgres" / "data.new"
    (draft / "base").mkdir(parents=True)
    (draft / "PG_VERSION").write_text("9.6\n")
    with private_cluster(home) as url:
        assert answers(url)
    assert not draft.exists()


def test_a_socket_folder_that_others_can_enter_is_not_used(home):
    with private_cluster(home) as first:
        pass
    socket_folder(first).mkdir()
    socket_folder(first).chmod(0o777)
    try:
        with private_cluster(home) as second:
            assert stat.S_IMODE(socket_folder(second).stat().st_mode) == 0o700
            assert answers(second)
    finally:
        socket_folder(first).rmdir()


def test_a_postmaster_started_by_hand_is_neither_doubled_nor_stopped(folder, home):
    with private_cluster(home):
        pass
    account = Account.default()
    versions = installed_versions(account)
    sockets = folder / "sockets"
    account.make_private_folder(sockets)
    with account.spawn(
        versions[max(versions)] / "postgres", "-D", data_folder(home), "-k", sockets
    ) as manual:
        try:
            url = f"postgresql://slipstream@/postgres?host={sockets}&port=5432"
            wait_until(lambda: answers(url))
            with pytest.raises(SlipstreamError, match=r"postmaster\.pid.* exists"), private_cluster(home):
                pass
            assert postmaster_pid(home) == manual.pid
            assert answers(url)
        finally:
            manual.send_signal(signal.SIGINT)
            manual.communicate()


def test_a_cluster_of_another_major_version_is_refused_untouched(home):
    with private_cluster(home):
        pass
    (data_folder(home) / "PG_VERSION").write_text("99\n")

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in data_folder(home).rglob("*")}

    before = snapshot()
    with pytest.raises(SlipstreamError, match=r"made by PostgreSQL 99.*db backup"), private_cluster(home):
        pass
    assert snapshot() == before


def test_a_failed_start_gives_postgresqls_own_reason(home):
    with private_cluster(home) as url:
        query(url, "ALTER SYSTEM SET shared_preload_libraries = 'no_such_library'")
    with pytest.raises(SlipstreamError, match=r"could not start: .*no_such_library"), private_cluster(home):
        pass
    assert not socket_folder(url).exists()


@pytest.mark.parametrize(
    ("manager", "command"),
    [("apt-get", "apt-get install -y postgresql"), ("brew", "`brew install"), ("nix", "initdb on PATH")],
)
def test_missing_postgresql_names_this_systems_command(folder, home, monkeypatch, manager, command):
    (folder / manager).touch(mode=0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(programs, "PROGRAM_FOLDERS", ())
    with pytest.raises(SlipstreamError, match=command), private_cluster(home):
        pass
    assert not home.exists()
