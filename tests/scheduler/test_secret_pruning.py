"""Remembered secrets go with the history that holds them."""

from tests.services.test_remembered_secrets import IMPORTS, MAKE, MARKER, RETURNS, remembered
from tests.support.server import run_path, until


def test_a_secret_is_forgotten_once_nothing_stored_holds_it(server):
    server.start().define("returns", RETURNS, IMPORTS)
    assert server.run("returns") == "success"
    for name in ("conf&1", "copied", "unused", "recent"):
        server.call("POST", "/variables", {"key": "token", "value": f"{MARKER} {name}"}, 201)
        server.call("DELETE", "/variables/token", status=204)
    server.call("POST", "/variables", {"key": "copy", "value": f"{MARKER} copied"}, 201)
    escaped = b'{"dag_run_id": "sent", "conf": {"k": "%s conf\\u00261"}}' % MARKER.encode()
    server.call("POST", "/dags/returns/dagRuns", escaped)
    assert server.finish("returns", "sent") == "success"
    # More than a page of XComs lies ahead of the one that matters.
    server.sql(
        "INSERT INTO xcom (instance, key, value) SELECT DISTINCT instance, 'a' || n, repeat('1', 2000) "
        "FROM xcom, generate_series(1, 600) n"
    )
    server.sql(
        "UPDATE remembered_secret SET seen_at = now() - interval '8 days' "
        "WHERE id < (SELECT max(id) FROM remembered_secret)"
    )
    assert remembered(server) == 5
    server.stop()
    server.start()
    until(lambda: remembered(server) == 4)
    notes = {"note": ", ".join(f"{MARKER} {name}" for name in ("conf&1", "copied", "unused", "recent"))}
    until(lambda: server.call("PATCH", run_path("returns", "r"), notes)["note"].count("***") == 3)
    assert server.get(run_path("returns", "r"))["note"] == f"***, ***, {MARKER} unused, ***"
    assert server.xcom("returns", "t") == "***"


def test_a_secret_is_kept_while_an_xcom_holds_it_as_bytes(server):
    source = f"""{MAKE}
with DAG("binary"):
    task(lambda: made("unused") and made("bytes").encode(), task_id="t")()
"""
    server.start().define("binary", source, IMPORTS)
    assert server.run("binary") == "success"
    assert remembered(server) == 2
    server.sql("UPDATE remembered_secret SET seen_at = now() - interval '8 days'")
    server.stop()
    server.start()
    until(lambda: remembered(server) < 2)
    assert remembered(server) == 1
    assert server.xcom("binary", "t") == "***"
