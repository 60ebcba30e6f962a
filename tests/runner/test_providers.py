"""Providers in the runner's processes: what is preloaded, and what happens when one is added or removed."""

import json
import shutil
import sysconfig
from textwrap import dedent

import pytest

from slipstream.protocol import jobs
from tests.runner.rig import dag_file, new_id

HOOK = """
    import time
    from airflow.sdk import BaseHook

    class AcmeHook(BaseHook):
        conn_name_attr = "acme_conn_id"

        def __init__(self, acme_conn_id):
            self.connection = self.get_connection(acme_conn_id)

        def get_conn(self):
            import acme_driver
            return acme_driver

        def test_connection(self):
            if self.connection.host == "silent":
                time.sleep(600)
            return self.connection.host == "up", f"tried {self.connection.login}:{self.connection.password}"
"""
INFO = {
    "package-name": "acme",
    "connection-types": [
        {"connection-type": "acme", "hook-class-name": "airflow.providers.acme.hooks.AcmeHook"}
    ],
    "config": {"acme": {"options": {"region": {"default": "north"}}}},
}
USE = """
from airflow.hooks.base import BaseHook
driver = BaseHook.get_hook("shop").get_conn()
return {"warm": driver.IMPORTER != os.getpid(), "version": driver.VERSION, "mode": driver.MODE}
"""


class Site:
    def __init__(self, folder):
        self.folder = folder

    def install(self, version="1", driver=""):
        self.remove()
        files = {
            "airflow/providers/acme/__init__.py": f"def info(): return {INFO!r}",
            "airflow/providers/acme/hooks.py": dedent(HOOK),
            "acme_driver.py": f"import os\nIMPORTER, VERSION, MODE = os.getpid(), {version!r}, os.getenv('MODE')\n{driver}",
            f"acme-{version}.dist-info/METADATA": f"Name: acme\nVersion: {version}\n",
            f"acme-{version}.dist-info/entry_points.txt": "[apache_airflow_provider]\nprovider_info = airflow.providers.acme:info\n",
        }
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def remove(self):
        for path in self.folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The user's site-packages, which count as installed."""
    base = tmp_path / "user"
    folder = base / sysconfig.get_path("purelib", "posix_user", {"userbase": "."})
    folder.mkdir(parents=True)
    monkeypatch.setenv("PYTHONUSERBASE", str(base))
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("SLIPSTREAM_PRELOAD", "airflow.providers.acme,acme_driver")
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", "acme://up")
    return Site(folder)


async def results(rig, code, count):
    found = []
    for _ in range(count):
        outcome, log = await rig.run(code)
        assert outcome.state == "success", log
        found.append(json.loads(outcome.xcoms["return_value"]))
    return found


@pytest.mark.parametrize("top", ["", "time.time()"], ids=["cacheable", "executed anew"])
async def test_what_a_provider_imports_inside_a_task_is_then_imported_by_the_fork_server(site, rig, top):
    site.install(driver="import socket\nwith socket.socket() as probe: probe.bind(('127.0.0.1', 0))")
    first, *later = await results(rig, await rig.code(dag_file(USE, top=top)), 6)
    assert not first["warm"]
    assert any(each["warm"] for each in later)


async def test_a_library_that_binds_a_socket_and_closes_it_is_preloaded(site, rig):
    site.install(driver="import socket\nwith socket.socket() as probe: probe.bind(('127.0.0.1', 0))")
    assert "acme_driver" in (await rig.code(dag_file(top="import acme_driver"))).program.preload


@pytest.mark.parametrize(
    "driver",
    [
        "import socket\nKEPT = socket.socket()",
        "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()",
    ],
    ids=["socket", "thread"],
)
async def test_an_import_that_cannot_be_shared_stays_in_each_task(site, rig, driver):
    site.install(driver=driver)
    assert not any(each["warm"] for each in await results(rig, await rig.code(dag_file(USE)), 5))


@pytest.mark.parametrize("where", ["top", "task"])
async def test_an_import_sees_the_environment_that_was_set_before_it(site, rig, where):
    site.install()
    setting = "os.environ['MODE'] = 'careful'"
    file = dag_file(USE, top=setting) if where == "top" else dag_file(setting + USE)
    assert {each["mode"] for each in await results(rig, await rig.code(file), 5)} == {"careful"}


async def test_a_provider_is_added_upgraded_and_removed_without_a_restart(site, rig):
    file = dag_file(USE, top="import airflow.providers.acme.hooks")
    assert "`slipstream providers add acme`" in (await rig.parse(file)).cause
    site.install("1")
    code = await rig.code()
    assert (await results(rig, code, 3))[-1]["version"] == "1"
    site.install("2")
    assert (await results(rig, code, 1))[0]["version"] == "2"
    site.remove()
    assert "`slipstream providers add acme`" in (await rig.run(code))[0].error


@pytest.mark.parametrize(
    "top",
    [
        "import airflow.providers.acme.hooks",
        "from airflow.providers.acme import hooks",
        "from airflow.providers.acme.hooks import AcmeHook",
    ],
)
async def test_parses_share_a_providers_imports_and_still_report_them(site, rig, tmp_path, top):
    site.install()
    count = tmp_path / "imports"
    with (site.folder / "airflow/providers/acme/hooks.py").open("a") as hooks:
        hooks.write(f"with open({str(count)!r}, 'a') as count: count.write('x')")
    programs = [(await rig.code(dag_file(top=top))).program for _ in range(10)]
    assert len(count.read_text()) == 4  # three parses, and then the fork server for the rest
    assert all("airflow.providers.acme.hooks" in each.preload for each in programs)
    assert len({each.cacheable for each in programs}) == 1
    assert not any("acme" in name for name in (await rig.code(dag_file())).program.preload)


async def test_conf_has_a_providers_defaults_and_its_imports_show_no_dialect(site, rig):
    site.install()
    top = "import airflow.providers.acme.hooks\nfrom airflow.configuration import conf"
    parsed = await rig.parse(dag_file("return conf.get('acme', 'region')", top=top))
    assert parsed.dags[0].dialect is None
    assert await results(rig, await rig.code(), 1) == ["north"]


async def test_a_connection_is_tested_within_a_limit_and_its_password_is_masked(site, rig):
    async def tried(seconds=30, **fields):
        fields = json.dumps({"conn_type": "acme", "login": "me", "password": "open-sesame", **fields})
        return await rig.executor.ask(
            jobs.ConnectionJob(id=new_id(), conn_id="new", fields=fields, timeout=seconds)
        )

    site.install()
    assert await tried(host="up") == jobs.Tested(works=True, message="tried me:***")
    assert not (await tried(host="down")).works
    assert "`slipstream providers add other`" in (await tried(conn_type="other")).message
    assert (await tried(0.5, host="silent")).cause == "it did not finish within 0.5 s"
