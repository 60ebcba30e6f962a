"""`slipstream check` as a command: loading, dialects, runs, exit codes and output."""

import json
import os
import signal
import subprocess
from datetime import datetime

import pytest

from tests.devtools.check_kit import check, line_of, report, write
from tests.support.server import SLIPSTREAM, until

SOUND = """
from datetime import datetime
from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("{dag_id}", start_date=datetime(2024, 3, 1), {arguments}):
    BashOperator(task_id="a", bash_command="echo {{{{ ds }}}}")
"""
OF_AIRFLOW3 = "from airflow.sdk import DAG\nnew = DAG('new')\n"


def sound(dag_id, arguments='schedule="0 6 * * *", catchup=True'):
    return SOUND.format(dag_id=dag_id, arguments=arguments)


def by_id(found):
    return {dag["dag_id"]: dag for dag in found["dags"]}


def is_running(pid):
    return os.path.exists(f"/proc/{pid}")


BROKEN = {
    "syntax.py": "from airflow import DAG\n\ndef (:  # here\n",
    "hangs.py": "import time\nfrom airflow import DAG\ntime.sleep(600)  # here\n",
    "exits.py": "import sys\nfrom airflow import DAG\nsys.exit(3)  # here\n",
    "dies.py": "import os\nfrom airflow import DAG\nos._exit(0)  # here\n",
    "library.py": "from airflow import DAG\nimport no_such_library  # here\n",
    "through.py": "from airflow import DAG\nimport lib.helper\n",
    "lib/helper.py": "\n1 / 0  # here\n",
    "variable.py": "from airflow.sdk import DAG, Variable\nVariable.get('bucket')  # here\n",
    "connection.py": "from airflow.sdk import DAG, BaseHook\nBaseHook.get_connection('db')  # here\n",
    "after_default.py": "from airflow.sdk import DAG, Variable\nint(Variable.get('n', None))  # here\n",
    "runs.py": "from airflow.models import DagRun\nDagRun.find(dag_id='x')  # here\n",
    "provider.py": """
        from airflow import DAG
        from airflow.providers.apache.pinot.hooks.pinot import PinotDbApiHook  # here
        from airflow.providers.zendesk.hooks.zendesk import ZendeskHook
    """,
    "secret.py": "from airflow.sdk import DAG, Variable\nraise OSError(Variable.get('api_token') + '\\x1b[2J')",
    "first.py": sound("twin"),
    "second.py": sound("twin"),
    "fine.py": sound("fine"),
    "script.py": "raise SystemExit('it mentions no scheduler, so it is never executed')",
    "old/skipped.py": "from airflow import DAG\n1 / 0",
    ".airflowignore": "old/\n",
}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("broken"), BROKEN)
    return report(root, "--parse-seconds", "1", AIRFLOW_VAR_API_TOKEN="hunter2hunter2")


@pytest.mark.parametrize(
    ("file", "kind", "message", "fix"),
    [
        ("syntax.py", "import-error", "SyntaxError", "--verbose"),
        ("hangs.py", "import-error", "did not finish within 1 s", "--parse-seconds"),
        ("exits.py", "import-error", "sys.exit(3)", "__main__"),
        ("dies.py", "import-error", "exited with code 0", "__main__"),
        ("library.py", "import-error", "No module named 'no_such_library'", "Install"),
        ("lib/helper.py", "import-error", "division by zero (imported by through.py)", "--verbose"),
        ("variable.py", "missing-setting", "the variable 'bucket'", "AIRFLOW_VAR_BUCKET"),
        ("connection.py", "missing-setting", "the connection 'db'", "AIRFLOW_CONN_DB"),
        ("after_default.py", "import-error", "TypeError", "AIRFLOW_VAR_N"),
        ("runs.py", "import-error", "has no database", "into a task"),
        ("provider.py", "missing-provider", "apache.pinot", "providers add apache.pinot"),
    ],
)
def test_a_file_that_does_not_load_is_an_error_at_its_line(broken, file, kind, message, fix):
    found = next(each for each in broken["findings"] if each["file"] == f"dags/{file}")
    assert (found["severity"], found["kind"], found["line"]) == ("error", kind, line_of(BROKEN[file]))
    assert message in found["message"]
    assert fix in found["fix"]


def test_it_loads_the_files_that_the_server_would_and_goes_on_past_errors(broken):
    assert {"dags/script.py", "dags/old/skipped.py"}.isdisjoint(each["file"] for each in broken["findings"])
    assert by_id(broken).keys() == {"fine", "twin"}
    assert not broken["passed"]


def test_a_duplicate_id_is_an_error_in_both_files(broken):
    found = [each for each in broken["findings"] if each["kind"] == "duplicate-dag"]
    assert [each["file"] for each in found] == ["dags/first.py", "dags/second.py"]
    assert all("in second.py is already used by first.py" in each["message"] for each in found)


def test_one_round_names_every_missing_provider(broken):
    assert broken["missing_providers"] == ["apache.pinot", "zendesk"]


def test_secrets_are_masked(broken):
    assert "OSError: ***" in json.dumps(broken)
    assert "hunter2" not in json.dumps(broken)


def test_the_text_gives_places_and_fixes_and_keeps_the_terminal_safe(tmp_path):
    write(tmp_path, {"secret.py": BROKEN["secret.py"], "fine.py": sound("fine")})
    done = check(tmp_path, "--verbose", "-n", "2", AIRFLOW_VAR_API_TOKEN="hunter2hunter2")
    assert done.returncode == 1
    assert done.stdout.splitlines()[:7] == [
        "fine  dags/fine.py:6, 1 task",
        "  Dialect   airflow2: nothing in the folder shows an Airflow version",
        "  Schedule  At 06:00 every day (UTC); catchup is on",
        "  Next runs 2024-03-02 06:00 UTC (due), covers 2024-03-01 06:00 to 2024-03-02 06:00, ds 2024-03-01",
        "            2024-03-03 06:00 UTC (due), covers 2024-03-02 06:00 to 2024-03-03 06:00, ds 2024-03-02",
        "",
        r"dags/secret.py:2: error: OSError: ***\x1b[2J [import-error]",
    ]
    assert "Traceback" in done.stdout
    assert "\x1b" not in done.stdout
    assert done.stdout.endswith("Checked 1 DAG in 2 files: 1 error.\n")


def test_only_strict_fails_on_warnings_and_notes_never_fail(tmp_path):
    default = "from airflow.sdk import DAG, Variable\nd = DAG(Variable.get('name', 'plain'))"
    write(tmp_path, {"default.py": default})
    found = report(tmp_path, "--strict")
    assert (found["passed"], [each["severity"] for each in found["findings"]]) == (True, ["note"])
    write(tmp_path, {"warns.py": sound("warns", "schedule=None, default_args={'retrys': 1}")})
    assert (check(tmp_path).returncode, check(tmp_path, "--strict").returncode) == (0, 1)
    assert check(tmp_path, "--strict", "--ignore", "definition").returncode == 0


def test_the_servers_settings_plugins_and_variables_count(tmp_path):
    text = """
        from datetime import datetime
        from airflow import DAG
        from airflow.models import Variable
        from naming import PREFIX

        Variable.set("written", "w")
        name = PREFIX + Variable.get("team") + Variable.get("written")
        dag = DAG(name, schedule="@daily", start_date=datetime(2024, 1, 1))
    """
    write(tmp_path, {"a.py": text, "../plugins/naming.py": "PREFIX = 'p'"})
    (tmp_path / "airflow.cfg").write_text(
        "[core]\ndefault_timezone = Asia/Seoul\n[scheduler]\ncatchup_by_default = False\n"
    )
    found = report(tmp_path, "--dialect", "airflow2", AIRFLOW_HOME=str(tmp_path), AIRFLOW_VAR_TEAM="t")
    dag = by_id(found)["ptw"]
    assert (dag["timezone"], dag["catchup"], found["findings"]) == ("Asia/Seoul", False, [])
    assert dag["dialect_reason"] == "the dialect setting says so"
    assert [run["is_due"] for run in dag["next_runs"]] == [True, False, False]


def test_one_file_follows_its_folder_but_only_it_is_reported(tmp_path):
    write(tmp_path, {"team/a.py": sound("a"), "new.py": OF_AIRFLOW3, "bad.py": BROKEN["syntax.py"]})
    found = report(tmp_path, "dags/team/a.py")
    (dag,) = found["dags"]
    assert (dag["dialect"], dag["dialect_reason"]) == ("airflow3", "the other files in the folder show it")
    assert dag["next_runs"][0]["starts_at"] == dag["next_runs"][0]["logical_date"] == "2024-03-01T06:00:00Z"
    assert found["findings"] == []

    write(tmp_path, {"old.py": sound("new", "schedule_interval=None")})
    assert [each["kind"] for each in report(tmp_path, "dags/team")["findings"]] == ["dialect"]
    assert [each["kind"] for each in report(tmp_path, "dags/new.py")["findings"]] == ["duplicate-dag"]


def test_a_file_outside_any_dag_folder_leaves_its_neighbours_alone(tmp_path):
    (tmp_path / "a.py").write_text("import beside\n" + sound("a"))
    (tmp_path / "beside.py").write_text("")
    (tmp_path / "job.py").write_text("# for an airflow dag\nopen('executed', 'w')")
    assert by_id(report(tmp_path, "a.py")).keys() == {"a"}
    assert sorted(os.listdir(tmp_path)) == ["a.py", "beside.py", "job.py"]


def test_a_path_with_nothing_to_check_does_not_pass(tmp_path):
    missing = check(tmp_path, "nowhere")
    assert (missing.returncode, missing.stderr) == (1, "slipstream: there is no file or folder nowhere\n")
    write(tmp_path, {"notes.py": "", "old.py": sound("old"), ".airflowignore": "old.py"})
    for path, severity in (("dags", "error"), ("dags/notes.py", "error"), ("dags/old.py", "note")):
        (found,) = report(tmp_path, path)["findings"]
        assert (found["file"], found["kind"], found["severity"]) == (path, "not-loaded", severity)


def test_a_users_timetable_is_asked_in_a_runner(tmp_path):
    text = """
        from datetime import datetime, timedelta
        from airflow import DAG
        from airflow.timetables.base import DagRunInfo, Timetable

        class Steps(Timetable):
            def __init__(self, days):
                self.days = days

            def next_dagrun_info(self, *, last_automated_data_interval, restriction):
                last = last_automated_data_interval
                start = last.end if last else restriction.earliest
                return DagRunInfo.interval(start, start + timedelta(days=30 // self.days))  # here

        works = DAG("works", schedule=Steps(10), start_date=datetime(2024, 1, 1), catchup=True)
        fails = DAG("fails", schedule=Steps(0), start_date=datetime(2024, 1, 1), catchup=True)
    """
    found = report(write(tmp_path, {"a.py": text}))
    days = [datetime.fromisoformat(run["starts_at"]).day for run in by_id(found)["works"]["next_runs"]]
    assert days == [4, 7, 10]
    assert [(f["dag_id"], f["kind"], f["line"]) for f in found["findings"]] == [
        ("fails", "schedule", line_of(text))
    ]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_check_leaves_no_process_and_no_file(tmp_path, stop):
    text = """
        import os, subprocess
        from airflow import DAG
        child = subprocess.Popen(["sleep", "600"])
        with open("draft", "w") as file:
            print(os.getpid(), child.pid, file=file)
        os.rename("draft", "pids")
        child.wait()
    """
    write(tmp_path, {"a.py": text})
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [SLIPSTREAM, "check"], cwd=tmp_path, env=os.environ | {"TMPDIR": scratch}
    ) as process:
        until((tmp_path / "pids").exists, "the file to load")
        process.send_signal(stop)
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert process.returncode == 1
    assert process.pid not in pids
    assert not any(map(is_running, pids))
    assert os.listdir(scratch) == []


def test_files_as_people_save_them_give_the_same_findings(tmp_path):
    text = "# \n" + sound("NAME").replace("{{ ds }}", "caf\xe9 {{ dss }}")
    (folder := tmp_path / "real").mkdir()
    (tmp_path / "dags").symlink_to(folder)
    (folder / "bom.py").write_bytes(text.replace("NAME", "bom").replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "latin.py").write_bytes(text.replace("# ", "# coding: latin-1").encode("latin-1"))
    (folder / "with spac\xe9.py").write_text("print('noise')" + text.replace("NAME", "noisy"))
    found = [(each["file"], each["line"], each["kind"]) for each in report(tmp_path)["findings"]]
    assert found == [(f"dags/{name}.py", 8, "undefined-name") for name in ("bom", "latin", "with spac\xe9")]


def test_its_parses_share_a_fork_server(tmp_path):
    text = (
        "import sys\nfrom airflow import DAG\nd = DAG(str('slipstream.runner.parse.warm_up' in sys.modules))"
    )
    found = report(write(tmp_path, {f"f{n}.py": text for n in range(8)}))
    assert "True" in by_id(found)
