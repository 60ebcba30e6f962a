"""`slipstream check` and local runs see in a DAG folder what a server sees."""

import pytest

from slipstream.common.limits import FILE_BYTES
from slipstream.devtools.target import Target
from tests.cli.kit import refusal
from tests.support.server import until

IMPORTS = "from airflow.sdk import DAG, Variable\nfrom airflow.operators.empty import EmptyOperator\n"


def dag(dag_id, task_id="t"):
    return f"{IMPORTS}with DAG({dag_id!r}): EmptyOperator(task_id={task_id!r})\n"


FILES = {
    ".airflowignore": "ignored.py",
    "ignored.py": dag("ignored"),
    "words.py": "WORD = 'shared'",
    "team/dags/nested.py": "import words\n" + dag("nested"),
    "twin_a.py": dag("twin", "first"),
    "twin_b.py": dag("twin", "second"),
    "reads.py": IMPORTS + "dag = DAG(Variable.get('name', default='by_default'))",
    "raises.py": IMPORTS + "1 / 0",
    "huge.py": dag("huge") + "#" * FILE_BYTES,
}


def test_they_find_the_same_dags_and_errors_as_a_server(server, project):
    server.write("twin_a.py", FILES["twin_a.py"])  # A server keeps the DAG whose parse ends first.
    server.start()
    until(lambda: server.dag("twin"))
    for name, text in FILES.items():
        server.write(name, text)
        project.write(f"dags/{name}", text)
    until(lambda: len(server.import_errors()) == len(server.get("/dags")["dags"]) == 3)
    owners = {each["dag_id"]: each["relative_fileloc"] for each in server.get("/dags")["dags"]}
    errors = {name: error["cause"] for name, error in server.import_errors().items()}
    assert owners == {"nested": "team/dags/nested.py", "twin": "twin_a.py", "by_default": "reads.py"}

    report = project.data("check")
    assert {each["dag_id"]: each["file"][5:] for each in reversed(report["dags"])} == owners
    found = {each["file"][5:]: each["message"] for each in report["findings"] if each["severity"] == "error"}
    assert found == errors | {"twin_a.py": errors["twin_b.py"]}

    assert project.data("run", "dags/team/dags/nested.py")["state"] == "success"
    assert errors["huge.py"] in refusal(project.slipstream("run", "dags/huge.py"))
    twin = project.slipstream("dags", "test", "twin").stdout
    assert errors["twin_b.py"] in twin and "first: success" in twin
    missing = refusal(project.slipstream("dags", "test", "ignored"))
    assert "there is no DAG" in missing and errors["huge.py"] in missing and errors["raises.py"] in missing


@pytest.mark.parametrize(
    ("path", "dags", "expected"),
    [
        ("dags", "dags", ("dags", "", False)),
        ("missing", "missing", ("missing", "", False)),
        ("dags/team", "dags", ("dags", "team", False)),
        ("dags/team/dags/a.py", "dags", ("dags", "team/dags/a.py", False)),
        ("dags/team/dags/a.py", "missing", ("dags/team/dags", "a.py", False)),
        ("release/team/a.py", "current", ("release", "team/a.py", False)),
        ("release/team", "dags", ("release/team", "", False)),
        ("release/team/a.py", "dags", ("release/team", "a.py", True)),
    ],
)
def test_a_path_belongs_to_the_folder_that_a_server_would_have(tmp_path, path, dags, expected):
    for folder in ("dags/team/dags", "release/team"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.py").touch()
    (tmp_path / "current").symlink_to("release")
    assert Target.of(tmp_path / path, tmp_path / dags) == (tmp_path / expected[0], *expected[1:])
