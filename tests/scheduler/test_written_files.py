"""A run reads what its own tasks write into the DAG folder, and keeps its snapshot through a deploy."""

import os
import shutil
import sysconfig

import pytest

from tests.support.server import NATIVE, PRELUDE, until

WRITES = """
{top}
HERE = Path(__file__).parent

with DAG("{dag_id}"):
    @task
    def write(run_id):
        (HERE / "{dag_id}.sh").write_text(f"echo {{run_id}}")
        (HERE / "{dag_id}_words.py").write_text(f"WORD = {{run_id!r}}")

    @task
    def use():
        import {dag_id}_words
        return {dag_id}_words.WORD

    write() >> [BashOperator(task_id="script", bash_command="{dag_id}.sh"), use()]
"""
READS = """
with DAG("d"):
    task(lambda: note("began") or gate("go"), task_id="first")() >> BashOperator(task_id="t", bash_command="sql/a.sh")
"""


@pytest.mark.parametrize("dag_id", ["late", "top"])
def test_the_next_task_runs_the_file_that_a_task_has_written(shared, dag_id):
    shared.write(f"{dag_id}.sh", "echo deployed")
    shared.write(f"{dag_id}_words.py", "WORD = 'deployed'")
    shared.define(dag_id, WRITES.format(dag_id=dag_id, top="import top_words" * (dag_id == "top")))
    for run_id in ("one", "two", "three"):
        assert shared.run(dag_id, run_id) == "success"
        assert [shared.xcom(dag_id, task, run_id) for task in ("script", "use")] == [run_id] * 2


def test_a_module_that_is_written_through_its_own_path_is_the_runs_output(shared):
    shared.write("generated.py", "WORD = 'deployed'")
    shared.define(
        "by_path",
        """
        import generated
        with DAG("by_path"):
            write = task(lambda run_id: Path(generated.__file__).write_text(f"WORD = {run_id!r}"), task_id="w")
            write() >> task(lambda: generated.WORD, task_id="t")()
        """,
    )
    assert (shared.run("by_path", "one"), shared.xcom("by_path", "t", "one")) == ("success", "one")


def test_a_triggered_run_reads_what_was_written_just_before_it_was_made(shared):
    shared.write("child.sh", "echo deployed")
    shared.define("child", 'with DAG("child"): BashOperator(task_id="t", bash_command="child.sh")')
    shared.define(
        "parent",
        """
        from slipstream import TriggerDagRunOperator
        with DAG("parent"):
            write = task(lambda: Path(__file__).with_name("child.sh").write_text("echo written"), task_id="w")
            write() >> TriggerDagRunOperator(task_id="t", trigger_dag_id="child", trigger_run_id="r")
        """,
    )
    assert shared.run("parent") == shared.finish("child") == "success"
    assert shared.xcom("child", "t") == "written"


def test_a_task_that_also_sets_the_folders_permissions_is_not_taken_for_a_deploy(shared):
    shared.write("modes.sh", "echo deployed")
    shared.define(
        "modes",
        """
        with DAG("modes"):
            @task
            def write():
                Path(__file__).with_name("modes.sh").write_text("echo written")
                Path(__file__).chmod(0o755)

            write() >> BashOperator(task_id="t", bash_command="modes.sh")
        """,
    )
    assert (shared.run("modes"), shared.xcom("modes", "t")) == ("success", "written")


def test_a_run_reads_what_another_runs_task_wrote_while_it_waited(shared):
    shared.write("awaited.sh", "echo deployed")
    shared.define(
        "awaited",
        """
        with DAG("awaited"):
            @task
            def write():
                gate("awaited")
                Path(__file__).with_name("awaited.sh").write_text("echo written")

            write()
        """,
    )
    shared.define(
        "awaits",
        """
        from slipstream import TriggerDagRunOperator
        with DAG("awaits"):
            wait = TriggerDagRunOperator(
                task_id="w", trigger_dag_id="awaited", wait_for_completion=True, deferrable=True
            )
            wait >> BashOperator(task_id="t", bash_command="awaited.sh")
        """,
    )
    shared.trigger("awaits")
    until(lambda: shared.states("awaits")["w"] == "deferred")
    shared.open_gate("awaited")
    assert (shared.finish("awaits"), shared.xcom("awaits", "t")) == ("success", "written")


def edit_with_the_dag_file(server):
    server.write("d.py", PRELUDE + NATIVE + READS + "# edited")
    server.write("sql/a.sh", "echo new")


def copy_the_whole_folder(server):
    server.write("d.py", (server.dags / "d.py").read_bytes())
    server.write("sql/a.sh", "echo new")


def copy_the_whole_folder_with_its_times(server):
    copy_the_whole_folder(server)
    for name in ("d.py", "sql/a.sh"):
        os.utime(server.dags / name, (1e9, 1e9))


def swap_a_link(server):
    server.write("v2/a.sh", "echo new")
    shutil.rmtree(server.dags / "sql")
    (server.dags / "sql").symlink_to("v2")


@pytest.mark.parametrize(
    "deploy",
    [edit_with_the_dag_file, copy_the_whole_folder, copy_the_whole_folder_with_its_times, swap_a_link],
)
def test_a_deploy_while_a_task_runs_does_not_change_the_run(server, deploy):
    server.write("sql/a.sh", "echo old")
    server.start().define("d", READS)
    server.trigger("d")
    until(server.journal)
    deploy(server)
    server.open_gate("go")
    assert server.finish("d") == "success"
    assert server.xcom("d", "t") == "old"


def test_a_file_that_changes_while_the_run_only_waits_is_not_its_output(shared):
    shared.write("waits.sh", "echo old")
    shared.define(
        "waits",
        """
        from slipstream import PythonSensor
        with DAG("waits"):
            sensor = PythonSensor(task_id="s", python_callable=lambda: is_open("w"), mode="reschedule", poke_interval=3)
            sensor >> BashOperator(task_id="t", bash_command="waits.sh")
        """,
    )
    shared.trigger("waits")
    until(lambda: shared.states("waits")["s"] == "up_for_reschedule")
    shared.write("waits.sh", "echo new")
    shared.open_gate("w")
    assert shared.finish("waits") == "success"
    assert shared.xcom("waits", "t") == "old"


@pytest.mark.parametrize("flags", [[], ["--preload=catalogue"]], ids=["not listed", "preloaded"])
def test_a_file_that_is_built_from_a_package_follows_its_upgrade(server, tmp_path, flags):
    site = tmp_path / "user" / sysconfig.get_path("purelib", "posix_user", {"userbase": "."})
    site.mkdir(parents=True)
    (site / "catalogue.py").write_text("TABLES = ['a']")
    server.start(
        *flags, PYTHONUSERBASE=str(tmp_path / "user"), PYTHONPATH=str(site), PYTHONDONTWRITEBYTECODE="1"
    )
    server.define(
        "d",
        """
        from catalogue import TABLES
        with DAG("d"):
            for table in TABLES:
                task(lambda: len(TABLES), task_id=table)()
        """,
    )
    assert server.run("d", "before") == "success"
    (site / "catalogue.py").unlink()  # as an installer does
    (site / "catalogue.py").write_text("TABLES = ['a', 'b']")
    assert server.run("d", "after") == "success"
    assert server.xcom("d", "b", "after") == 2


def test_preload_takes_effect_for_a_dag_that_has_not_changed(server):
    (server.scratch / "lib.py").write_text("import os\nIMPORTER = os.getpid()")
    source = 'import lib\nwith DAG("d"): task(lambda: lib.IMPORTER != os.getpid(), task_id="t")()'
    server.start(PYTHONPATH=str(server.scratch)).define("d", source)
    assert (server.run("d", "cold"), server.xcom("d", "t", "cold")) == ("success", False)
    server.stop()
    server.start("--preload", "lib", PYTHONPATH=str(server.scratch))
    until(lambda: server.sql("SELECT FROM dag_version WHERE number = 1 AND program LIKE '%\"lib\"%'"))
    assert (server.run("d", "warm"), server.xcom("d", "t", "warm")) == ("success", True)
