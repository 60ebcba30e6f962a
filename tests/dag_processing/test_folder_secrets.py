"""Files beside a DAG file often hold credentials: who can read them, and what a lost key costs."""

import json
import stat

import pytest

from tests.support.backups import readable_in
from tests.support.server import NATIVE, Server, run_path, until
from tests.support.visitors import Visitor, add_user

MARKER = "Zq7Zq7"
SALES = f"""
import settings

with DAG("sales"):  # edition %d
    @task(executor_config={{"KubernetesExecutor": {{"envs": {{"A": "{MARKER[:3]}" + "{MARKER[3:]}"}}}}}})
    def t():
        import late
        return late.EDITION

    t()
"""
FAULTY = {
    "raises": f"PASSWORD = '{MARKER}' + 1",
    "syntax": f"PASSWORD = '{MARKER}",
    "warns": f"PASSWORD = '{MARKER}' is 1\n1 / 0",
    "reads": "import configparser\nconfigparser.ConfigParser().read(__file__.replace('reads.py', 'bad.ini'))",
}


def write_edition(server, edition):
    server.write("settings.py", f"PASSWORD = '{MARKER} {edition}'")
    server.write("late.py", f"EDITION = {edition}")
    server.define("sales", SALES % edition)


def clear(server, run_id, *, newest):
    server.call(
        "POST", run_path("sales", run_id) + "/clear", {"dry_run": False, "run_on_latest_version": newest}
    )
    return server.finish("sales", run_id)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("site"), new_database()) as server:
        (server.home / "code").mkdir(0o755, parents=True)
        for ending in ("json", "yaml", "ini", "toml", "sql"):
            server.write(f"lib/bad.{ending}", f"password = {MARKER}")
        server.start()
        for edition in (1, 2):
            write_edition(server, edition)
        assert server.run("sales") == "success"
        for name, module in FAULTY.items():
            server.write(f"lib/{name}.py", module)
            server.write(f"{name}.py", f"{NATIVE}import lib.{name}  # of the DAG file")
        until(lambda: len(server.import_errors()) == len(FAULTY), "the import errors")
        yield server


@pytest.fixture(scope="module", params=["viewer", "operator"])
def read(deployment, request):
    visitor = Visitor(deployment.port).log_in(add_user(deployment, request.param))
    return lambda path: visitor.ask("GET", "/api/v2" + path)


@pytest.mark.parametrize("route", ["/dagSources/sales", "/dagSources/sales/highlighted"])
def test_only_an_admin_reads_other_files_than_the_dag_file(deployment, read, route):
    assert read(route).body["files"] == read(f"{route}?file=sales.py").body["files"] == ["sales.py"]
    for query in ("?file=settings.py", "?file=settings.py&version_number=1"):
        assert read(route + query).status == 403 and MARKER in json.dumps(deployment.get(route + query))


def test_only_an_admins_diff_has_other_files(deployment, read):
    shown, whole = read(path := "/dagSources/sales/diff?from_version=1").body, deployment.get(path)
    assert ([one["file"] for one in shown["files"]], shown["hidden_files"]) == (["sales.py"], 1)
    assert MARKER not in json.dumps(shown) and MARKER in json.dumps(whole) and not whole["hidden_files"]


def test_only_an_admins_import_errors_quote_other_files(deployment, read):
    errors = read("/importErrors?order_by=stacktrace").body["import_errors"]
    assert len(errors) == len(FAULTY)
    for error in errors:
        path = f"/importErrors/{error['import_error_id']}"
        assert (
            MARKER not in json.dumps([error, read(path).body])
            and MARKER in deployment.get(path)["stack_trace"]
        )
        assert "# of the DAG file" in error["stack_trace"] and f"lib/{error['filename']}" == error["file"]
    assert MARKER not in deployment.output.read_text()


def test_a_backup_gives_away_no_file_traceback_or_executor_config(deployment, tmp_path):
    done = deployment.command(
        "db", "backup", tmp_path / "backup", f"--database-url={deployment.database_url}"
    )
    assert "it opens the DAG folder's files" in done.stdout
    unfit = deployment.command(
        "db",
        "backup",
        tmp_path / "unfit",
        f"--database-url={deployment.database_url}",
        "--secret-key=another",
    )
    assert "(the DAG folder's files), but SLIPSTREAM_SECRET_KEY is not their key" in unfit.stderr
    assert readable_in(tmp_path / "backup", [MARKER, "# edition", "sales"]) == ["sales"]


def test_the_copies_in_the_home_are_private(deployment):
    copies = list((deployment.home / "code").iterdir())
    assert any(MARKER.encode() in path.read_bytes() for path in copies)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [deployment.home / "code", *copies]} == {
        0o700,
        0o600,
    }


def test_without_its_key_a_server_reads_the_folder_again_and_destroys_nothing(server):
    def restart(*flags):
        server.stop()
        server.kill_everything()
        for path in (server.home / "code").iterdir():
            path.unlink()
        server.start(*flags)

    server.start("--secret-key=first")
    for edition in (1, 2):
        write_edition(server, edition)
        assert server.run("sales", f"r{edition}") == "success"

    restart("--secret-key=second")
    assert "encrypted with another key" in server.output.read_text()
    assert clear(server, "r2", newest=False) == "success" and server.xcom("sales", "t", "r2") == 2
    assert "edition 2" in server.get("/dagSources/sales")["content"]
    assert "another key" in str(server.call("GET", "/dagSources/sales?version_number=1", status=409))
    assert clear(server, "r1", newest=False) == "failed"
    assert "another key" in server.log("sales", "t", "r1", 2)
    # Its executor_config is stored anew.
    until(lambda: server.get("/dags/sales/dagVersions")["total_entries"] == 3, "a new version")

    restart("--secret-key=first")
    assert clear(server, "r1", newest=False) == "success" and server.xcom("sales", "t", "r1") == 1

    restart("--secret-key=second", "--forget-unreadable-secrets")
    assert len(server.sql("SELECT DISTINCT key_id FROM code")) == 1
    assert clear(server, "r1", newest=True) == "success" and server.xcom("sales", "t", "r1") == 2


def test_a_backup_that_holds_no_secret_but_files_is_restored_without_its_key(deployment, server, tmp_path):
    deployment.command(
        "db", "backup", tmp_path / "backup", f"--database-url={deployment.database_url}", check=True
    )
    done = server.command("db", "restore", tmp_path / "backup", f"--database-url={server.database_url}")
    assert done.returncode == 0 and "encrypted with another key" in done.stdout, done.stderr
    server.dags = deployment.dags
    assert server.start().run("sales", "new") == "success" and server.xcom("sales", "t", "new") == 2
