"""Runs the released commit, and keeps what it stored in `release-0986fa6/`, for the tests of upgrades.

    .venv/bin/python -m tests.upgrade.make_fixture

It needs the git history, `pg_dump` and a C compiler. The database is kept as SQL, because a cluster's files
are large and open with one version of PostgreSQL only.
"""

import gzip
import json
import os
import re
import subprocess
import tarfile
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from slipstream.store.cluster.private import private_cluster
from slipstream.store.cluster.programs import Account, installed_versions
from tests.support.clocks import WallClock
from tests.support.released import COMMIT, FIXTURE, SECRET, WAITING
from tests.support.server import Server, run_path, until
from tests.support.visitors import add_user

# The server's clock is set back, so that every wait of a day is over by the time that a test runs.
MADE_AT = datetime(2025, 1, 1, 12, tzinfo=UTC)
IMPORTS = """\
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.sdk import DAG, Asset, AssetAlias, BaseHook, BaseOperator, TaskGroup, Variable, task
from airflow.triggers.base import BaseTrigger, TriggerEvent
"""
SALES = """
from lib import settings

with DAG("sales", schedule=None, tags=["kept"], params={"region": "north"}, doc_md="Edition %d"):
    @task(outlets=[Asset("flour"), AssetAlias("made")], pool="narrow", retries=1, retry_delay=timedelta(0))
    def numbers(ti):
        print("counting", Variable.get("api_token"), BaseHook.get_connection("db").host)
        assert ti.try_number > 1
        return [0.1, "한글", 2**70]

    @task
    def each(number):
        return number

    @task(executor_config={"KubernetesExecutor": {"envs": {"LICENCE": "in-executor-config"}}})
    def imported():
        from lib import late
        return [settings.EDITION, late.EDITION]

    with TaskGroup("group"):
        each.expand(number=numbers())
    imported()
    BashOperator(task_id="templated", bash_command="scripts/report.sh")
"""
PLAIN = """
with DAG("fed", schedule=[Asset("flour")], is_paused_upon_creation=False):
    task(lambda: None, task_id="eat")()

with DAG("hungry", schedule=[Asset("flour"), Asset("water")], is_paused_upon_creation=False):
    task(lambda: None, task_id="eat")()

with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 3), catchup=True):
    task(lambda ds: note(ds), task_id="tick")()

with DAG("failing", schedule=None):
    @task
    def breaks():
        if not is_open("upgraded"):
            raise ValueError("not yet")

    breaks() >> task(lambda: "reached", task_id="after")()
"""
WAITS = """
import asyncio

CENTURY = timedelta(days=36500)

class Upgraded(BaseTrigger):
    def serialize(self):
        return f"{__name__}.Upgraded", {}

    async def run(self):
        while not is_open("upgraded"):
            await asyncio.sleep(0.05)
        yield TriggerEvent("fired")

class Deferring(BaseOperator):
    def execute(self, context):
        self.defer(trigger=Upgraded(), method_name="resume", kwargs={"kept": "from before"})

    def resume(self, context, event, kept):
        return [event, kept]

with DAG("waits", schedule=None):
    @task.sensor(mode="reschedule", poke_interval=86400, timeout=CENTURY.total_seconds())
    def rescheduled():
        return is_open("upgraded")

    @task(retries=1, retry_delay=timedelta(days=1))
    def retried(ti):
        assert ti.try_number == 2

    @task
    def last(earlier):
        from lib import late
        return [earlier, late.EDITION]

    [
        rescheduled(),
        retried(),
        Deferring(task_id="own_trigger"),
        DateTimeSensorAsync(task_id="timed", target_time="2025-01-02T12:00:00+00:00", timeout=CENTURY),
        ApprovalOperator(task_id="ask", subject="Go on?"),
    ] >> last(task(lambda: "pushed before", task_id="first")())
"""


def write_edition(server, edition):
    for module in ("settings", "late"):
        server.write(f"lib/{module}.py", f"EDITION = {edition}\nPASSWORD = 'in-a-module'\n")
    server.write("scripts/report.sh", f"echo edition {edition} of {{{{ params.region }}}}\n")
    server.write("credentials.json", json.dumps({"edition": edition, "key": "in-a-json-file"}))
    server.define("sales", SALES % edition, IMPORTS)


def make_history(server):
    server.call("POST", "/pools", {"name": "narrow", "slots": 2}, 201)
    server.call("POST", "/variables", {"key": "api_token", "value": SECRET, "description": "Ours"}, 201)
    connection = {"connection_id": "db", "conn_type": "http", "host": "db.example.com", "password": SECRET}
    server.call("POST", "/connections", connection, 201)
    add_user(server, "viewer", "watcher")
    server.write("lib/faulty.py", "PASSWORD = 'in-a-traceback' + 1\n")
    server.write("broken.py", "from airflow.sdk import DAG\nfrom lib import faulty\n")
    write_edition(server, 1)
    server.define("daily", PLAIN, IMPORTS)
    server.define("waits", WAITS, IMPORTS)
    for dag_id in ("sales", "failing", "waits", "daily"):
        server.set_paused(dag_id, False)
    assert server.run("sales", conf={"region": "south"}, note="The first") == "success"
    assert server.run("failing") == "failed"
    server.finish_runs("fed", 1)
    server.finish_runs("daily", 3)
    dates = {"from_date": "2024-01-02", "to_date": "2024-01-02"}
    server.call("POST", "/backfills", {"dag_id": "daily", "reprocess_behavior": "completed", **dates})
    until(lambda: server.get("/backfills/1")["completed_at"], "the backfill's end")
    server.trigger("waits")
    until(lambda: server.states("waits").items() >= WAITING.items(), "the waits")
    write_edition(server, 2)
    until(server.import_errors, "the import error")


def answers(server):
    """What the API says of all that has ended."""
    paths = [
        "/variables",
        "/connections",
        "/pools/narrow",
        "/users/watcher",
        "/backfills/1",
        "/assets/events",
    ]
    paths += [f"/dags/sales/dagVersions/{number}" for number in (1, 2)]
    paths += ["/dagSources/sales?version_number=1", "/dagSources/sales?version_number=1&file=lib/settings.py"]
    for dag_id in ("sales", "failing", "fed", "daily"):
        for run in server.runs(dag_id):
            paths.append(path := run_path(dag_id, run["dag_run_id"]))
            for instance in server.get(f"{path}/taskInstances")["task_instances"]:
                task, index = f"{path}/taskInstances/{instance['task_id']}", instance["map_index"]
                paths += [f"{task}/{index}", f"{task}/{index}/tries"]
                paths += [f"{task}/logs/{n + 1}?map_index={index}" for n in range(instance["try_number"])]
                entries = server.get(f"{task}/xcomEntries?map_index={index}")["xcom_entries"]
                paths += [f"{task}/xcomEntries/{entry['key']}?map_index={index}" for entry in entries]
    return {path: server.get(path) for path in paths}


def dump(url):
    programs = installed_versions(Account.default())
    command = [programs[max(programs)] / "pg_dump", "--inserts", "--no-owner", "--schema=slipstream", url]
    # Lines that begin with a backslash are for psql.
    return re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", subprocess.check_output(command))


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main(folder):
    folder.chmod(0o711)  # as root, Postgres runs under another account
    subprocess.run(
        ["tar", "-xC", folder], input=subprocess.check_output(["git", "archive", COMMIT]), check=True
    )
    os.environ["PYTHONPATH"] = str(folder / "service")
    clock = WallClock(folder)
    clock.set_off_by(int(MADE_AT.timestamp() - time.time()))
    (site := folder / "site").mkdir()
    with private_cluster(folder) as url, Server(site, url) as server:
        make_history(server.start(**clock.variables))
        assert server.sql("SELECT max(name) FROM migration")[0][0].startswith("0010"), "it is not the release"
        token = server.call("POST", "/tokens", {"name": "ci", "username": "watcher"}, 201)["token"]
        facts = {"token_of_watcher": token, "answers": answers(server)}
        backup = ("db", "backup", FIXTURE / "backup.tar.gz", "--overwrite", f"--database-url={url}")
        server.command(*backup, check=True)
        assert server.stop() == 0
        server.kill_everything()
        (FIXTURE / "database.sql.gz").write_bytes(gzip.compress(dump(url)))
    (FIXTURE / "facts.json.gz").write_bytes(gzip.compress(json.dumps(facts).encode()))
    for part in (server.home, server.dags):
        with tarfile.open(FIXTURE / f"{part.name}.tar.gz", "w:gz") as archive:
            archive.add(part, ".", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="slipstream-release-") as scratch:
        main(Path(scratch))
