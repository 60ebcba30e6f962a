"""The DAG folder: edits, mistakes, and which dialect a file gets."""

import json
import sysconfig
from textwrap import dedent

import pytest

from slipstream.dag_processing.processor import REPARSE_SECONDS, RESCAN_SECONDS
from tests.support.server import NATIVE, PRELUDE, until

NEUTRAL = "from datetime import datetime\nfrom airflow import DAG\n"


def simple(dag_id, task_id="t"):
    return f'{NATIVE}with DAG("{dag_id}"):\n    EmptyOperator(task_id="{task_id}")\n'


def daily(dag_id):
    return (
        f'{NEUTRAL}dag = DAG("{dag_id}", schedule="@daily", start_date=datetime(2024, 1, 1), catchup=False)\n'
    )


MISTAKES = {
    "syntax": ("with DAG('a':\n    pass", 2, "SyntaxError"),
    "cycle": (
        "with DAG('b'):\n    x = EmptyOperator(task_id='x')\n    x >> EmptyOperator(task_id='y') >> x",
        None,
        "cycle",
    ),
    "repeat": ("with DAG('c'):\n    EmptyOperator(task_id='x')\n    EmptyOperator(task_id='x')", 4, "'x'"),
    "cron": (
        "import datetime\nd = DAG('d', schedule='61 * * * *', start_date=datetime.datetime(2024, 1, 1))",
        3,
        "61",
    ),
    "never": (
        "import datetime\nd = DAG('e', schedule='0 0 30 2 *', start_date=datetime.datetime(2024, 1, 1))",
        3,
        "never",
    ),
    "exit": ("import sys\nsys.exit(0)", 3, "exit"),
    "endless": ("while True: pass", 2, "3 s"),
}


def test_each_mistake_is_named_with_its_line_and_harms_no_other_dag(server):
    for name, (source, _, _) in MISTAKES.items():
        server.write(f"{name}.py", NATIVE + source)
    server.write("script.py", "import os\nopen(os.environ['SCRATCH'] + '/journal', 'w').write('ran')")
    server.start("--parse-seconds=3").define("good", simple("good"))
    assert server.run("good") == "success"
    until(lambda: len(server.import_errors()) == len(MISTAKES))
    errors = server.import_errors()
    for name, (_, line, cause) in MISTAKES.items():
        error = errors[f"{name}.py"]
        assert cause in error["cause"] and error["line"] == (line or error["line"]), error
        assert f"{name}.py, line {error['line']}" in error["stack_trace"]
    assert [dag["dag_id"] for dag in server.get("/dags")["dags"]] == ["good"]
    assert server.journal() == []


def test_a_broken_edit_leaves_the_last_good_version_running(shared):
    shared.write("kept_words.py", "WORD = 'good'")
    shared.write(
        "kept.py",
        NATIVE + "import kept_words\nwith DAG('kept'): task(lambda: kept_words.WORD, task_id='t')()",
    )
    until(lambda: shared.dag("kept"))
    shared.write("kept_words.py", "WORD = ")
    error = until(lambda: shared.import_errors().get("kept.py"))
    assert (error["file"], error["line"]) == ("kept_words.py", 1)
    assert shared.dag("kept")["has_import_errors"]
    assert shared.run("kept") == "success" and shared.xcom("kept", "t") == "good"

    shared.write("kept_words.py", "WORD = 'mended'")
    until(lambda: "kept.py" not in shared.import_errors())
    assert shared.run("kept", "next") == "success" and shared.xcom("kept", "t", "next") == "mended"


def test_an_edit_does_not_wait_for_an_endless_parse_of_the_same_file(server):
    server.start("--parse-seconds=600")
    server.write(
        "stuck.py",
        NATIVE + "import os, time\nopen(os.environ['SCRATCH'] + '/journal', 'w').write('x')\ntime.sleep(600)",
    )
    until(server.journal)
    server.write("stuck.py", simple("stuck"))
    until(lambda: server.dag("stuck"))


def test_a_file_that_writes_into_its_folder_is_parsed_less_and_less_often(server):
    source = "Path(__file__).with_name('cache.json').write_text(str(time.time()))\nnote(time.time())\nimport absent"
    server.write("restless.py", PRELUDE + NATIVE + source)
    server.start()
    until(lambda: len(server.journal()) >= 10)
    ninth, tenth = map(float, server.journal()[8:10])
    assert tenth - ninth > 0.75
    server.write("restless.py", simple("restless"))
    until(lambda: server.dag("restless"))


def test_the_owner_keeps_a_dag_id_until_it_lets_go(server):
    server.start().write("m_owner.py", simple("twin", "owners"))
    until(lambda: server.dag("twin"))
    assert server.run("twin") == "success"
    server.write("a_copy.py", simple("twin", "copys") + simple("bystander"))
    error = until(lambda: server.import_errors().get("a_copy.py"))
    assert "m_owner.py" in error["cause"] and error["line"] == 2 and server.dag("bystander")
    server.stop()
    server.start()
    until(lambda: server.import_errors()["a_copy.py"]["timestamp"] != error["timestamp"])
    assert server.dag("twin")["relative_fileloc"] == "m_owner.py"

    (server.dags / "m_owner.py").unlink()
    until(lambda: server.dag("twin")["relative_fileloc"] == "a_copy.py" and not server.import_errors())
    assert server.states("twin") == {"owners": "success"}


def test_a_removed_file_keeps_its_history_and_a_missing_folder_removes_nothing(server):
    server.start().define("stays", simple("stays"))
    server.define("goes", simple("goes"))
    assert server.run("goes") == "success"
    (server.dags / "goes.py").unlink()
    until(lambda: server.dag("goes")["is_stale"])
    server.call("POST", "/dags/goes/dagRuns", {}, status=404)
    assert server.states("goes") == {"t": "success"}

    away = server.dags.rename(server.dags.with_name("away"))
    until(lambda: "cannot read the DAG folder" in server.output.read_text())
    assert [dag["dag_id"] for dag in server.get("/dags")["dags"]] == ["stays"]
    assert server.run("stays") == "success"
    away.rename(server.dags)
    server.define("later", simple("later"))


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + simple("NAME").replace("\n", "\r\n").encode(),
        b"# -*- coding: euc-kr -*-\n" + ("# 한글\n" + simple("NAME")).encode("euc-kr"),
    ],
    ids=["bom_crlf", "euc_kr"],
)
def test_files_load_as_editors_save_them(shared, content, request):
    name = request.node.callspec.id
    shared.write(f"팀 폴더/{name}.py", content.replace(b"NAME", name.encode()))
    until(lambda: shared.dag(name))
    assert shared.run(name) == "success"


def test_a_factory_follows_the_file_that_it_reads(shared):
    shared.write("markets.json", '["kr"]')
    source = """
    import json
    for market in json.loads(Path(__file__).with_name("markets.json").read_text()):
        globals()[market] = DAG(market)
    """
    shared.define("kr", source)
    shared.write("markets.json", '["de"]')
    until(lambda: shared.dag("de") and shared.dag("kr")["is_stale"], seconds=20)


def test_a_file_that_stops_being_cacheable_keeps_its_version(server):
    def hints():
        programs = (json.loads(program) for (program,) in server.sql("SELECT program FROM dag_version"))
        return [program.get("plain_given_settings", False) for program in programs]

    source = """
    import time
    from airflow.sdk import DAG, Variable, task
    def clock():
        return time.time_ns()
    AT = clock() if Variable.get("clock", default=None) else 0
    with DAG("timed"):
        task(lambda: AT, task_id="one")() >> task(lambda: AT, task_id="two")()
    """
    server.start().write("timed.py", dedent(source))
    assert until(hints) == [True]
    server.call("POST", "/variables", {"key": "clock", "value": "on"}, 201)
    until(lambda: False in hints())
    assert hints() == [False]
    assert server.run("timed") == "success"
    assert 0 < server.xcom("timed", "one") < server.xcom("timed", "two")


def test_a_file_that_shows_no_version_follows_the_folder_however_late_that_shows(server):
    server.write("a_neutral.py", daily("neutral"))
    server.write("z_slow.py", "import time\nfrom airflow.sdk import DAG\ntime.sleep(1.5)\nd = DAG('slow')")
    server.start()
    until(lambda: server.dag("slow") and server.dag("neutral")["dialect"] == "airflow3")
    assert server.dag("neutral")["pause_reason"] is None

    server.write("old.py", NEUTRAL + "d = DAG('old', schedule_interval=None)")
    until(lambda: server.dag("old"))
    server.write("unsure.py", daily("unsure").replace("catchup", "is_paused_upon_creation=False, catchup"))
    unsure = until(lambda: server.dag("unsure"))
    assert unsure["is_paused"] and "both" in unsure["pause_reason"]
    assert server.dag("neutral")["dialect"] == "airflow3"


def test_a_scheduled_dag_is_paused_when_its_dialect_would_change(server):
    server.start("--dialect=airflow2", "--use-job-schedule=false").define("moved", daily("moved"), imports="")
    server.set_paused("moved", False)
    dag = server.define("moved", daily("moved").replace("from airflow", "from airflow.sdk"), imports="")
    assert dag["is_paused"] and "airflow2 to airflow3" in dag["pause_reason"]


def test_a_file_that_lacked_a_package_is_tried_again_when_one_is_installed(server, tmp_path):
    site = tmp_path / "user" / sysconfig.get_path("purelib", "posix_user", {"userbase": "."})
    site.mkdir(parents=True)
    server.write("needy.py", "import latecomer\n" + simple("needy"))
    server.start(PYTHONUSERBASE=str(tmp_path / "user"), PYTHONPATH=str(site))
    assert "latecomer" in until(server.import_errors)["needy.py"]["cause"]
    (site / "latecomer.py").touch()
    before_its_turn = REPARSE_SECONDS - RESCAN_SECONDS - 1
    until(lambda: server.dag("needy"), "the DAG", before_its_turn)
    assert not server.import_errors()
