"""Real environments, made by uv from a wheel that the test writes."""

import os
import sys
from zipfile import ZipFile

import pytest

from tests.sdk import waiting_rig
from tests.sdk.waiting_rig import returned

waits = waiting_rig.waits


def write_wheel(folder, version):
    name, about = f"tiny-{version}-py3-none-any.whl", f"tiny-{version}.dist-info"
    with ZipFile(folder / name, "w") as wheel:
        wheel.writestr("tiny.py", f"VERSION = '{version}'")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return name


def write_index(folder, *versions):
    (project := folder / "tiny").mkdir(parents=True)
    names = [write_wheel(project, version) for version in versions]
    (project / "index.html").write_text("".join(f'<a href="{name}">{name}</a>' for name in names))
    return folder.as_uri()


@pytest.fixture
def load(waits, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(waits.folder / "uv"))
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_INDEX", "UV_DEFAULT_INDEX"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    write_wheel(waits.folder, "1.2")
    head = f"""
        from slipstream import *
        FOLDER, PYTHON = {str(waits.folder)!r}, {sys.executable!r}
        LOCAL = {{"index_urls": [], "pip_install_options": ["--find-links", FOLDER]}}
        with DAG("d", params={{"version": "1.2"}}) as dag:
    """
    return lambda body: waits.load(head + body)[0]


def test_an_isolated_environment_has_its_requirements_and_plain_context_values(waits, load):
    (waits.folder / "needs.txt").write_text("# pinned\ntiny=={{ params.version }}\n")
    dag = load("""
            @task.virtualenv(
                requirements="needs.txt", system_site_packages=False, string_args=[7], env_vars={"A": "b"}, **LOCAL
            )
            def t(number: DAG, ds=None, **context) -> tuple:
                import importlib.util, os, tiny
                seen = tiny.VERSION, number, ds, virtualenv_string_args, os.environ["A"], context["dag_run"].run_id
                return *seen, context["logical_date"].hour, "ti" in context, importlib.util.find_spec("msgspec")
            t(3)
    """)
    assert returned(waits.begin(dag)) == ("1.2", 3, "2024-03-10", ["7"], "b", "run", 6, False, None)


@pytest.mark.parametrize("serializer", ["cloudpickle", "dill"])
def test_an_environment_with_system_site_packages_has_our_packages_and_can_read_variables(
    waits, load, serializer
):
    waits.secrets["colour"] = "red"
    dag = load(f"""
            def f(double, logical_date):
                from airflow.models import Variable
                return double(Variable.get("colour")), logical_date.to_date_string()
            PythonVirtualenvOperator(task_id="t", python_callable=f, op_args=[lambda x: x * 2], serializer={serializer!r})
    """)
    assert returned(waits.begin(dag)) == ("redred", "2024-03-10")


def test_a_cached_environment_is_made_once_and_again_if_it_is_incomplete(waits, load, capsys):
    dag = load("""
            @task.virtualenv(requirements=["tiny"], venv_cache_path=f"{FOLDER}/cache", **LOCAL)
            def t():
                import tiny
                return tiny.__file__
            t()
    """)
    first = returned(waits.begin(dag))
    assert returned(waits.begin(dag)) == first and capsys.readouterr().err.count("Making an") == 1
    next(waits.folder.glob("cache/*/complete")).unlink()
    assert returned(waits.begin(dag)) == first and "Making an" in capsys.readouterr().err


@pytest.mark.parametrize(("has_own_index", "installed"), [(False, "2.0"), (True, "1.5")])
def test_pips_index_and_constraints_decide_what_is_installed(
    waits, load, monkeypatch, has_own_index, installed
):
    company, own = (
        write_index(waits.folder / "company", "2.0", "3.0"),
        write_index(waits.folder / "own", "1.5"),
    )
    (constraints := waits.folder / "constraints.txt").write_text("tiny<3")
    (settings := waits.folder / "pip.conf").write_text(
        f"[global]\nindex-url={company}\nconstraint={constraints}"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(settings))
    dag = load(f"""
            @task.virtualenv(requirements=["tiny"], index_urls={[own] if has_own_index else None})
            def t():
                import tiny
                return tiny.VERSION
            t()
    """)
    assert returned(waits.begin(dag)) == installed


def test_a_requirement_that_cannot_be_met_is_named(waits, load):
    dag = load("""
            def f(): pass
            PythonVirtualenvOperator(task_id="t", python_callable=f, requirements=["tiny==9"], **LOCAL)
    """)
    assert "tiny==9" in waits.begin(dag).error


@pytest.mark.parametrize(
    ("signature", "body", "state", "complaint"),
    [
        ("", "raise SystemExit(42)", "skipped", ""),
        ("", "raise KeyError('x')", "failed", "exit code 1: KeyError: 'x'"),
        ("", "return FOLDER", "failed", "NameError"),
        ("ti", "pass", "failed", "'ti' cannot be passed"),
    ],
)
def test_how_a_function_in_another_python_ends_decides_the_task(
    waits, load, signature, body, state, complaint
):
    dag = load(f"""
            @task.external_python(python=PYTHON, skip_on_exit_code=42, expect_airflow=False)
            def t({signature}):
                {body}
            t()
    """)
    outcome = waits.begin(dag)
    assert outcome.state == state and complaint in (outcome.error or "")


def test_a_function_in_another_python_can_branch(waits, load):
    dag = load("""
            @task.branch_external_python(python=PYTHON)
            def t():
                return "a"
            t() >> [EmptyOperator(task_id="a"), EmptyOperator(task_id="b")]
    """)
    assert waits.begin(dag).skips == ("b",)


def test_subprocess_hook_gives_the_exit_code_and_the_last_line(rig):
    from airflow.hooks.subprocess import SubprocessHook

    assert SubprocessHook().run_command(["sh", "-c", "echo one; echo $A >&2; exit 3"], env={"A": "two"}) == (
        3,
        "two",
    )
