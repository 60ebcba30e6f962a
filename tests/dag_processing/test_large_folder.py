"""What is stored of a large, flat DAG folder grows with what changes in it."""

from tests.support.server import run_path, until

FILES, WRITES = 2000, 5
READS = """
with DAG("reads"):
    @task
    def imports():
        from space import late
        return late.VALUE

    imports()
    BashOperator(task_id="renders", bash_command="0777.sh")
"""


def test_small_writes_store_little_and_each_run_keeps_its_files_through_a_sweep(server):
    for number in range(FILES):
        (server.dags / f"{number:04}.sh").write_text(f"echo {number}")
    server.write("space/late.py", "VALUE = 'first'")
    server.start().define("reads", READS)
    assert server.run("reads") == "success"

    def stored():
        cached = sum(path.stat().st_size for path in (server.home / "code").iterdir())
        return cached + server.sql("SELECT sum(length(content)) FROM code")[0][0]

    def write(name, text):
        before = server.sql("SELECT snapshot FROM folder")
        server.write(name, text)
        until(lambda: server.sql("SELECT snapshot FROM folder") != before, "the scan")

    before = stored()
    for number in range(WRITES):
        write("0777.sh", f"echo write {number}")
        assert server.run("reads", f"r{number}") == "success"
        assert server.xcom("reads", "renders", f"r{number}") == f"write {number}"
    assert stored() - before < WRITES * 30_000  # one list of all files has 150,000 bytes

    write("space/late.py", "VALUE = 'second'")
    server.stop()
    server.sql("UPDATE code SET unused_since = now() - interval '1 day'")
    for path in (server.home / "code").iterdir():
        path.unlink()
    server.start()
    until(lambda: not server.sql("SELECT FROM code WHERE unused_since IS NOT NULL"), "the sweep")
    for run_id, rendered in (("r", "777"), ("r2", "write 2")):
        server.call(
            "POST", run_path("reads", run_id) + "/clear", {"dry_run": False, "run_on_latest_version": False}
        )
        assert server.finish("reads", run_id) == "success"
        assert [server.xcom("reads", task, run_id) for task in ("imports", "renders")] == ["first", rendered]
