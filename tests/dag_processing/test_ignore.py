"""Both kinds of .airflowignore work without being told which they are."""

import pytest

from slipstream.core.settings import Settings
from slipstream.dag_processing.folder import DagFolder

FILES = {
    "a.py",
    "latest.py",
    "test_a.py",
    "a_test.py",
    "old/a.py",
    "sql/a.py",
    "sql_report.py",
    "team/old/a.py",
}


@pytest.mark.parametrize(
    ("rules", "syntax", "ignored"),
    [
        ({"": "test_*\n"}, None, {"test_a.py"}),
        ({"": "test_*\n"}, "regexp", {"test_a.py", "a_test.py", "latest.py"}),
        ({"": ".*_test\\.py  # a comment"}, None, {"a_test.py"}),
        ({"": "test_.*"}, None, {"test_a.py"}),
        ({"": "\ufeff^old/\r\n"}, None, {"old/a.py"}),
        ({"": "old/"}, None, {"old/a.py", "team/old/a.py"}),
        ({"": "/old"}, None, {"old/a.py"}),
        ({"": "sql"}, None, {"sql/a.py"}),
        ({"": "sql\n^x$"}, None, {"sql/a.py", "sql_report.py"}),
        ({"": "report"}, None, {"sql_report.py"}),
        ({"": "report\n*.pyc\n.*"}, None, set()),
        ({"": "**/*test*.py\n!latest.py"}, None, {"test_a.py", "a_test.py"}),
        ({"team": "*.py"}, None, {"team/old/a.py"}),
        ({"": "(unclosed\n^a\\.py"}, None, {"a.py"}),
    ],
)
def test_ignored_files_stay_in_the_version_but_define_no_dags(tmp_path, rules, syntax, ignored):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("airflow dag")
    for folder, text in rules.items():
        (tmp_path / folder / ".airflowignore").write_text(text)
    settings = Settings(dags=tmp_path, home=tmp_path / "home", parallelism=1, ignore_syntax=syntax)
    files = DagFolder(settings).scan({}).files
    assert {name for name, file in files.items() if file.digest} == FILES
    assert {name for name, file in files.items() if not file.may_define_dags} == ignored
