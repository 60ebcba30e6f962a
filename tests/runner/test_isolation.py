"""A task sees what a freshly started interpreter would see, whatever its fork server has imported."""

import asyncio
import sysconfig

import pytest
from msgspec.structs import replace

from slipstream.protocol.jobs import Code
from tests.runner.rig import dag_file, result, results

STATEFUL = """
import atexit, os, random, tempfile, time

GENERATOR, FOLDER, IMPORTED_AT = random.Random(), tempfile.TemporaryDirectory(), time.time_ns()
with open(os.environ["SCRATCH"] + "/config") as file:
    CONFIG = file.read()
"""
STATE = "return [lib.GENERATOR.random(), lib.FOLDER.name, lib.IMPORTED_AT, lib.CONFIG]"
IS_WARM = "WARM = {name for name in ('numpy', 'requests', 'lib') if name in sys.modules}\n"
THREADS = "import numpy, threadpoolctl\nreturn threadpoolctl.threadpool_info()[0]['num_threads']"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a module into the user's site-packages, which count as installed."""
    folder = tmp_path / "user" / sysconfig.get_path("purelib", "posix_user", {"userbase": "."})
    folder.mkdir(parents=True)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    return lambda name, source: (folder / f"{name}.py").write_text(source)


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import duckdb", "return str(duckdb.sql('SELECT uuid()').fetchall())"),
        ("from faker import Faker", "return Faker().uuid4()"),
        ("import polars", "return polars.int_range(10**6, eager=True).sample(3).to_list()"),
        ("import random\nGENERATOR = random.Random()", "return GENERATOR.random()"),
        ("import numpy\nGENERATOR = numpy.random.default_rng()", "return GENERATOR.random()"),
        ("import pandas", "return pandas.Series(range(10**6)).sample(3).tolist()"),
    ],
    ids=["duckdb", "faker", "polars", "random", "numpy", "pandas"],
)
async def test_each_task_draws_its_own_random_values_and_exits(rig, top, body):
    code = await rig.code(dag_file(body, top=top))
    runs = await asyncio.gather(*(rig.run(code) for _ in range(3)))
    assert [log for outcome, log in runs if outcome.state != "success"] == []
    assert len({outcome.xcoms["return_value"] for outcome, _ in runs}) == 3
    assert not any("is killed" in log for _, log in runs)


@pytest.mark.parametrize("hint", ["parsed", "stored by the first release"])
@pytest.mark.parametrize("top", ["import lib", "import helper\nlib = helper.lib"])
async def test_a_library_that_is_not_listed_is_imported_anew_by_each_task(rig, install, tmp_path, top, hint):
    install("lib", STATEFUL)
    rig.write("helper.py", "import lib")
    (rig.scratch / "config").write_text("0")
    code = await rig.code(dag_file(STATE, top=top))
    if hint != "parsed":
        code = Code(replace(code.program, cacheable=True, preload=("lib",)), code.snapshot)
    seen = []
    for number in "123":
        (rig.scratch / "config").write_text(number)
        seen.append(await result(rig, code))
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [3, 3, 3, 3]
    if hint == "parsed":
        assert not list((tmp_path / "temporary").iterdir())  # not even the parse has left its folder


@pytest.mark.parametrize("top", ["import requests", "import simplejson, requests"])
async def test_a_listed_library_that_pulls_in_an_unlisted_one_is_not_shared(rig, install, top):
    install("simplejson", "import os\nfrom json import *\nIMPORTER = os.getpid()")  # requests prefers it
    body = "return [requests.compat.json.IMPORTER == os.getpid(), sorted(WARM)]"
    code = await rig.code(dag_file(body, top=f"{IS_WARM}import numpy\n{top}"))
    assert await results(rig, code) == [[True, ["numpy"]]] * 3


async def test_a_version_that_was_not_tested_is_not_shared(rig, install, tmp_path):
    install("sqlparse", "import os\nIMPORTER = os.getpid()")
    [site] = (tmp_path / "user").rglob("site-packages")
    (site / "sqlparse-99.0.dist-info").mkdir()
    (site / "sqlparse-99.0.dist-info/METADATA").write_text("Name: sqlparse\nVersion: 99.0\n")
    code = await rig.code(dag_file("return sqlparse.IMPORTER == os.getpid()", top="import sqlparse"))
    assert await results(rig, code) == [True] * 3


async def test_what_an_unlisted_library_imports_of_the_table_is_still_shared(rig, install):
    install("lib", "import numpy")
    code = await rig.code(dag_file("return sorted(WARM)", top=f"{IS_WARM}import lib"))
    assert await result(rig, code) == ["numpy"]


@pytest.mark.parametrize(
    "top",
    [
        "os.environ['OPENBLAS_NUM_THREADS'] = '1'\nimport pandas",
        "import lib, numpy",
        "if os.path.exists(os.environ['SCRATCH'] + '/parsed'): import lib\nimport numpy",
    ],
    ids=["by the file", "by a library", "only in tasks"],
)
async def test_a_library_sees_a_variable_that_was_set_before_its_import(rig, install, top):
    install("lib", "import os\nos.environ['OPENBLAS_NUM_THREADS'] = '1'")
    rig.start_server(OPENBLAS_NUM_THREADS="2")
    code = await rig.code(dag_file(THREADS, top=top))
    rig.release("parsed")
    assert await results(rig, code, 2) == [1, 1]


async def test_a_library_sees_a_patch_of_the_standard_library_that_was_made_before_its_import(rig):
    top = "import ssl\nclass Own(ssl.SSLContext): pass\nssl.SSLContext = Own\nfrom urllib3.util import ssl_"
    assert await result(rig, await rig.code(dag_file("return ssl_.SSLContext is Own", top=top)))


async def test_a_file_can_choose_its_own_copy_of_a_library_that_parses_share(rig):
    for _ in range(5):
        await rig.parse(dag_file(top="import pandas"))
    rig.write("vendor/pandas.py", "COPY = 'own'")
    top = "sys.path.insert(0, os.path.dirname(__file__) + '/vendor')\nfrom pandas import COPY"
    assert await result(rig, await rig.code(dag_file("return COPY", top=top))) == "own"


@pytest.mark.parametrize(
    ("other_task", "is_shared"),
    [
        ("import json, jinja2; os.environ['STAGE'] = os.environ.get('A', 'b')", True),
        ("os.environ['OMP_NUM_THREADS'] = '1'", False),
        ("os.environ.update(json.load(sys.stdin))", False),
        ("from os import environ as variables", False),
        ("sys.path.insert(0, '/opt/vendor')", False),
        ("import helper", False),
        ("import dotenv", False),
    ],
)
async def test_what_tasks_import_is_shared_unless_one_could_change_how(rig, other_task, is_shared):
    rig.write("helper.py", "")
    body = "warm = 'numpy' in vars(sys)['modules']\nimport numpy\nreturn [warm, numpy.random.random()]"
    found = await results(rig, await rig.code(dag_file(body, top=f"def other_task(): {other_task}")), 4)
    assert any(warm for warm, _ in found) == is_shared
    assert len({number for _, number in found}) == 4


async def test_a_preloaded_library_is_shared_until_it_is_edited_and_its_exit_handlers_never_run(rig, install):
    source = (
        "import atexit, tempfile\nFOLDER = tempfile.TemporaryDirectory()\natexit.register(print, 'bye')\n"
    )
    install("lib", source + "VERSION = 1")
    rig.start_server(SLIPSTREAM_PRELOAD="other,lib")
    body = """
        import tempfile
        global KEPT
        KEPT = tempfile.TemporaryDirectory()
        return [lib.VERSION, lib.FOLDER.name, os.path.exists(lib.FOLDER.name), os.path.exists(KEPT.name), KEPT.name]
    """
    code = await rig.code(dag_file(body, top="import lib"))
    first, second = await results(rig, code, 2)
    assert first[:4] == second[:4] == [1, first[1], True, True]
    assert not (rig.scratch / first[4]).exists()  # what the task itself has registered does run
    assert "bye" not in (await rig.run(code))[1]
    install("lib", source + "VERSION = 2")
    assert (await result(rig, code))[0] == 2


async def test_a_preloaded_library_that_imports_an_unlisted_one_gets_a_warning(rig, install):
    install("lib", "import other")
    install("other", "")
    rig.start_server(SLIPSTREAM_PRELOAD="lib")
    [warning] = (
        (await rig.parse(dag_file("return sorted(WARM)", top=f"{IS_WARM}import lib"))).dags[0].warnings
    )
    assert warning.startswith("lib is not preloaded, because it imports other")
    assert await result(rig, await rig.code()) == []


async def test_tasks_see_an_edit_of_airflows_configuration_file(rig):
    (config := rig.scratch / "airflow.cfg").write_text("[team]\nregion = north")
    rig.start_server(AIRFLOW_CONFIG=str(config))
    top = "import airflow.providers.http.operators.http\nfrom airflow.configuration import conf"
    code = await rig.code(dag_file("return conf.get('team', 'region')", top=top))
    assert await result(rig, code) == "north"
    config.write_text("[team]\nregion = south")
    assert await result(rig, code) == "south"


async def test_a_relative_pythonpath_means_what_it_meant_to_the_server(rig, monkeypatch):
    (rig.scratch / "lib.py").write_text("WORD = 'found'")
    monkeypatch.chdir(rig.scratch)
    rig.start_server(PYTHONPATH=".")
    assert await result(rig, await rig.code(dag_file("return lib.WORD", top="import lib"))) == "found"
