import pytest

pytestmark = pytest.mark.slow
"""`run` and `check` take --trust-trigger-text, as the server does."""

DAG = """
with DAG("d", schedule=None):
    BashOperator(task_id="t", bash_command="true given {{ dag_run.conf.x }}")
"""


def test_run_takes_the_flag_and_the_variable(project):
    project.define("d.py", DAG)
    run = "run", "d.py", "--conf", '{"x": "--all"}'
    refused = project.slipstream(*run, SLIPSTREAM_TRUST_TRIGGER_TEXT="false")
    assert refused.returncode == 1 and "would add an option" in refused.stdout + refused.stderr
    assert project.slipstream(*run, "--trust-trigger-text").returncode == 0
    assert project.slipstream(*run, SLIPSTREAM_TRUST_TRIGGER_TEXT="1").returncode == 0


def test_check_does_not_warn_of_trigger_text_that_is_trusted(project):
    project.define("dags/d.py", DAG)
    assert [finding["kind"] for finding in project.data("check")["findings"]] == ["trigger-text"]
    assert project.data("check", "--trust-trigger-text")["findings"] == []
