"""`slipstream providers`, in a Python environment and on a package index of the test's own."""

import functools
import json
import os
import re
import ssl
import subprocess
import sysconfig
import threading
import venv
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from uv import find_uv_bin

from slipstream.common.providers import PREFIX, TESTED, Request, libraries_for

SQL = f"{PREFIX}common-sql"
PACKAGES = [
    *((re.split(r"[<>!=]", library)[0], "99") for library in libraries_for(["common.sql"])),
    ("apache-airflow", "3"),
    ("ours", "1"),
    ("ours", "2"),
    (SQL, TESTED["common.sql"], "apache-airflow"),
    (SQL, "99", "apache-airflow"),
    (f"{PREFIX}postgres", TESTED["postgres"], "apache-airflow", SQL, "ours"),
    (f"{PREFIX}postgres", "98", "ours>=2"),
    (f"{PREFIX}postgres", "99", f"{SQL}>=99"),
    (f"{PREFIX}mysql", TESTED["mysql"], "mysqlclient"),
]


def metadata(name, version, *requirements):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Provides-Extra: async.io"]
    return "\n".join(lines + [f"Requires-Dist: {requirement}" for requirement in requirements]) + "\n"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for name, version, *requirements in PACKAGES:
        stem = f"{name.replace('-', '_')}-{version}"
        page = folder / name / "index.html"
        page.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(page.with_name(file := f"{stem}-py3-none-any.whl"), "w") as wheel:
            files = {
                f"made/{name.replace('-', '_')}.py": "",
                f"{stem}.dist-info/METADATA": metadata(name, version, *requirements),
                f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            record = f"{stem}.dist-info/RECORD"
            for path, text in (files | {record: "".join(f"{path},,\n" for path in (*files, record))}).items():
                wheel.writestr(path, text)
        with page.open("a") as links:
            links.write(f'<a href="{file}">{file}</a>\n')
    return folder


class Environment:
    """It borrows our modules, but as far as installers can see it holds only Slipstream, which needs `ours<2`."""

    def __init__(self, folder, index):
        venv.create(folder, symlinks=True)
        self.folder, self.site = folder, next(folder.glob("lib/*/site-packages"))
        (folder / "bin/uv").symlink_to(find_uv_bin())
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if entry.suffix not in (".dist-info", ".egg-info") and entry.name != "__pycache__":
                (self.site / entry.name).symlink_to(entry)
        (self.site / "slipstream-1.dist-info").mkdir()
        (self.site / "slipstream-1.dist-info/METADATA").write_text(metadata("slipstream", "1", "ours<2"))
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "UV_NO_CONFIG": "1"}
        self.variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.as_uri()}

    def __call__(self, *arguments, status=0, launcher=()):
        program = [self.folder / "bin/python", "-c", "from slipstream.cli.main import main; main()"]
        command = [*launcher, *program, "providers", *arguments]
        ended = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        assert ended.returncode == status and "Traceback" not in ended.stderr, ended.stderr
        return ended

    def providers(self):
        return {row["name"]: row["version"] for row in json.loads(self("list", "--json").stdout)}

    def packages(self):
        return dict(folder.stem.split("-") for folder in self.site.glob("*.dist-info"))


@pytest.fixture
def providers(tmp_path, index):
    return Environment(tmp_path, index)


@pytest.mark.parametrize(
    "spelling", ["kubernetes", "K8s", "cncf.kubernetes", "cncf-kubernetes", f"{PREFIX}cncf-kubernetes"]
)
def test_a_provider_has_several_spellings(spelling):
    assert Request.parse(spelling).name == "cncf.kubernetes"


def test_the_manual_lists_the_tested_versions():
    manual = (Path(__file__).parents[2] / "docs/reference/providers.md").read_text()
    assert dict(re.findall(r"^\| `([\w.]+)` \| ([\d.]+) \|", manual, re.MULTILINE)) == TESTED


def test_adding_takes_tested_versions_and_undeclared_libraries_but_not_airflow(providers):
    providers("add", "postgres")
    assert providers.providers() == {name: TESTED[name] for name in ("common.sql", "postgres")}
    packages = providers.packages()
    assert {"sqlalchemy", "pandas", "tenacity"} <= packages.keys() and "apache_airflow" not in packages
    assert list(providers.site.glob("made/__pycache__/pandas.*.pyc"))


def test_another_version_can_be_chosen_unless_it_would_break_slipstream(providers):
    providers("add", "postgres")
    before = providers.packages()
    assert "ours<2" in providers("add", "postgres==98", status=1).stderr
    assert providers.packages() == before
    providers("add", "postgres", "--latest")
    assert providers.providers() == {"common.sql": "99", "postgres": "99"}
    providers("add", f"postgres=={TESTED['postgres']}")
    assert providers.providers() == {"common.sql": "99", "postgres": TESTED["postgres"]}


def test_a_provider_is_removed_only_with_those_that_need_it(providers):
    providers("add", "postgres")
    assert "common.sql is needed by postgres" in providers("remove", "sql", status=1).stderr
    providers("remove", "sql", "postgres")
    assert "No providers are installed" in providers("list").stdout
    assert "postgres is not installed" in providers("remove", "postgres", status=1).stderr


def test_a_mistyped_extra_is_an_error(providers):
    providers("add", "postgres[Async_IO]")
    refusal = providers("add", "postgres[async.io,asnyc-io]", status=1).stderr
    assert "has no extra 'asnyc-io'; did you mean 'async-io'?" in refusal


def test_a_driver_that_cannot_be_built_is_a_warning_with_a_remedy(providers):
    assert "apt-get install" in providers("add", "mysql").stderr
    assert "mysql" in providers.providers()


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("postgress", f"the package index has no {PREFIX}postgress; did you mean 'postgres'?"),
        ("postgres>=1", "write NAME or NAME==VERSION"),
        ("standard", "part of Slipstream"),
    ],
)
def test_a_wrong_name_changes_nothing(providers, name, error):
    assert error in providers("add", "sql", name, status=1).stderr
    assert providers.packages() == {"slipstream": "1"}


def test_a_read_only_environment_is_named(providers):
    providers.site.chmod(0o555)
    obeying_modes = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert (
        f"{providers.site}, is read-only" in providers("add", "sql", status=1, launcher=obeying_modes).stderr
    )
    providers.site.chmod(0o755)


def test_the_index_and_the_certificate_of_pips_settings_are_used(providers, index, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=index)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            address = f"https://me:index-password@127.0.0.1:{server.server_port}/"
            settings = tmp_path / "settings.conf"
            settings.write_text(f"[global]\nindex-url = {address}\nextra-index-url = {address}\n")
            del providers.variables["PIP_INDEX_URL"]
            providers.variables |= {"PIP_CONFIG_FILE": str(settings), "UV_HTTP_RETRIES": "0"}
            refused = providers("add", "sql", status=1).stderr
            assert "certificate" in refused and "index-password" not in refused
            settings.write_text(settings.read_text() + f"[install]\ncert = {tmp_path}/authority.pem\n")
            providers("add", "sql")
        finally:
            server.shutdown()
    assert providers.providers() == {"common.sql": TESTED["common.sql"]}
