"""Claims, leases, code, logs and stops, with real workers on Redis."""

import json
import os
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec import msgpack

from slipstream.protocol import remote
from slipstream.protocol.jobs import Outcome
from tests.remote.kit import TOKEN, Worker, on_celery
from tests.support.brokers import Redis
from tests.support.server import SLIPSTREAM, is_alive, until
from tests.support.wire import Wire

LOCKED = """
import fcntl

class Stubborn(PythonOperator):
    def on_kill(self):
        note("on_kill")
        gate("never")

def work(ti):
    with open(Path(os.environ["SCRATCH"], "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print("begun")
        note(f"{ti.try_number} {os.environ.get('WORKER', 'server')} {os.getpid()}")
        gate("work")
        print("ended")

with DAG("long", default_args={"retries": 1, "retry_delay": 0}):
    KIND(task_id="work", python_callable=work)
"""


@pytest.fixture
def broker(tmp_path):
    with Redis(tmp_path) as made:
        yield made


@pytest.fixture
def worker(server, broker):
    """A worker whose next lease renewal is later than any test waits."""
    server.start(*on_celery(broker, lease=600), AIRFLOW_VAR_OF_SERVER="set there")
    with Worker(server, broker) as made:
        yield made.start()


def begin(server, kind="PythonOperator"):
    """Returns the id of the task's process."""
    server.define("long", LOCKED.replace("KIND", kind))
    server.trigger("long")
    return int(until(server.journal)[0].split()[2])


def tries(server):
    return [line.rsplit(" ", 1)[0] for line in server.journal()]


def reason_of_try(server, number):
    return server.get(f"/dags/long/dagRuns/r/taskInstances/work/tries/{number}")["reason"]


def test_a_secret_that_a_task_on_a_worker_names_is_masked_downstream(server, worker):
    source = """
        from airflow.sdk.log import mask_secret
        with DAG("own"):
            @task
            def make():
                mask_secret(secret := "made-" + "up")
                return secret
            task(lambda value: print("got", value), task_id="use")(make())
    """
    server.define("own", source)
    assert server.run("own") == "success"
    assert server.xcom("own", "make") == "***"
    assert "got ***" in server.log("own", "use")
    assert "made-up" not in json.dumps(server.instances("own"))


def test_a_task_has_its_version_and_settings_and_none_of_the_workers_secrets(server, worker):
    source = """
        import helper
        from slipstream import PokeReturnValue, Variable
        with DAG("probe"):
            @task
            def look():
                print(Variable.get("api_token"))
                ours = [name for name in os.environ if name in ("SLIPSTREAM_WORKER_TOKEN", "SLIPSTREAM_BROKER_URL")]
                return [__file__, helper.WORD, Path(__file__).with_name("q.sql").read_text(), Variable.get("of_server"), ours]
            @task.sensor(mode="reschedule", poke_interval=0.01)
            def wait():
                print("poked")
                note("poke")
                return Path(os.environ["SCRATCH"], "journal").read_text().count("poke") > 1
            here = task(lambda: os.environ.get("WORKER"), task_id="here", executor="LocalExecutor")()
            task(lambda n: os.environ["WORKER"] * n, task_id="each").expand(n=task(lambda: [1, 2], task_id="some")())
            task(lambda: note("pinned") or gate("edited"), task_id="hold")() >> look() >> wait()
    """
    server.call("POST", "/variables", {"key": "api_token", "value": "a-made-up-secret"}, 201)
    server.write("helper.py", "WORD = 'old'")
    server.write("q.sql", "SELECT 1")
    server.define("probe", source)
    server.trigger("probe")
    until(server.journal)
    server.write("helper.py", "WORD = 'new'")
    until(lambda: server.get("/dags/probe/dagVersions")["total_entries"] > 1)
    server.open_gate("edited")
    assert server.finish("probe") == "success"
    file, *rest = server.xcom("probe", "look")
    assert file.startswith(f"{worker.home}/versions/") and rest == ["old", "SELECT 1", "set there", []]
    assert "***" in server.log("probe", "look") and "made-up" not in server.log("probe", "look")
    assert server.log("probe", "wait").count("poked") == 2
    assert "return_value" not in str(server.get("/dags/probe/dagRuns/r/taskInstances/here/xcomEntries"))
    local = server.get("/dags/probe/dagRuns/r/taskInstances?executor=LocalExecutor")["task_instances"]
    assert [one["task_id"] for one in local] == ["here"]
    until(lambda: not list(worker.home.glob("logs/*/*")))

    assert server.run("probe", "again") == "success"
    assert server.xcom("probe", "look", "again")[1] == "new"


def test_the_servers_paths_name_the_version_and_plugins_may_lie_among_the_dags(server, broker):
    source = f"""
        import tool
        sys.path.append("{server.dags}/lib")
        with DAG("paths", template_searchpath="{server.dags}/scripts"):
            @task
            def late():
                import deep
                return [deep.WORD, tool.WORD]
            [late(), BashOperator(task_id="script", bash_command="say.sh")]
    """
    server.write("scripts/say.sh", "echo {{ task.task_id }}")
    server.write("lib/deep.py", "WORD = 'deep'")
    server.write("plugins/tool.py", "WORD = 'tool'")
    server.start(*on_celery(broker), f"--plugins={server.dags}/plugins").define("paths", source)
    server.trigger("paths")
    until(lambda: set(server.states("paths").values()) == {"scheduled"})
    for name in ("scripts/say.sh", "lib/deep.py"):  # which a worker on another host could not read
        (server.dags / name).unlink()
    with Worker(server, broker) as worker:
        worker.start()
        assert server.finish("paths") == "success"
    assert server.xcom("paths", "script") == "script" and server.xcom("paths", "late") == ["deep", "tool"]


class SmallProxy(BaseHTTPRequestHandler):
    """A proxy with nginx's default limit on the size of a request."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, answer = 413, b""
        if len(body) <= 1 << 20:
            status, answer = self.server.behind.request("POST", self.path, body, dict(self.headers))
        self.send_response(status)
        self.send_header("Content-Type", remote.MEDIA_TYPE)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.mark.large
def test_what_a_proxy_refuses_fails_its_task_and_a_long_log_gets_through(server, broker):
    source = """
        with DAG("large"):
            task(lambda: "x" * 2_000_000, task_id="returns")()
            task(lambda ti: ti.xcom_push("k", "x" * 2_000_000), task_id="pushes")()
            task(lambda: print(("~" * 999 + "\\n") * 3000), task_id="prints")()
    """
    server.start(*on_celery(broker)).define("large", source)
    with ThreadingHTTPServer(("127.0.0.1", 0), SmallProxy) as proxy:
        proxy.behind, proxy.handle_error = server, lambda *_: None
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        with Worker(server, broker, url=f"http://127.0.0.1:{proxy.server_port}") as worker:
            worker.start()
            assert server.run("large") == "failed"
        proxy.shutdown()
    ended = server.instances("large")
    assert all("raise its limit for /worker" in ended[name]["reason"] for name in ("returns", "pushes"))
    assert ended["prints"]["state"] == "success" and server.log("large", "prints").count("~") == 999 * 3000


def test_a_log_that_the_server_has_lost_is_sent_again(server, worker):
    begin(server)
    until(lambda: "begun" in server.log("long", "work"))
    (log,) = server.home.glob("logs/*/*.log")
    worker.signal(signal.SIGSTOP)  # so that all the rest comes with the outcome
    log.unlink()
    server.open_gate("work")
    (own,) = worker.home.glob("logs/*/*.log")
    until(lambda: "Ended" in own.read_text())
    worker.signal(signal.SIGCONT)
    assert server.finish("long") == "success" and log.read_text().count("begun") == 1


def test_a_sensor_counts_its_time_from_its_first_claim(server, worker):
    source = """
        with DAG("sense"):
            @task.sensor(mode="reschedule", poke_interval=0.01)
            def wait(ti):
                note(ti.start_date.timestamp())
                return len(Path(os.environ["SCRATCH"], "journal").read_text().split()) > 1
            wait()
    """
    server.define("sense", source)
    assert server.run("sense") == "success"
    first, second = server.journal()
    assert first == second


def test_a_log_is_live_and_a_stop_reaches_the_worker_and_a_drain_waits(server, worker):
    pid = begin(server)
    until(lambda: "begun" in server.log("long", "work"))
    server.call("POST", "/dags/long/dagRuns/r/clear", {"dry_run": False})
    until(lambda: len(server.journal()) == 2)
    assert not is_alive(pid) and "cleared" in reason_of_try(server, 1)

    worker.signal(signal.SIGTERM)
    (shown,) = until(lambda: [one for one in server.get("/workers")["workers"] if one["is_draining"]])
    assert shown["running_tasks"] == 1 and server.request("GET", "/health").body["workers"] == 1
    server.trigger("long", "later")
    server.open_gate("work")
    assert worker.process.wait(30) == 0 and server.finish("long") == "success"
    assert server.get("/workers")["workers"] == [] and "ended" in server.log("long", "work", try_number=2)
    assert tries(server) == ["1 worker", "2 worker"]


def test_a_worker_for_one_attempt_stops_it_at_a_signal_or_exits_when_it_ends(broker, server):
    def run_try(number):
        ((attempt,),) = until(lambda: server.sql(f"SELECT id::text FROM attempt WHERE try_number = {number}"))
        return worker.launch(f"--attempt={attempt}").process

    server.start(*on_celery(broker))
    # An attempt is made only for a queue with a free slot. This worker offers one, and never claims.
    idle = remote.Renew(
        worker="w",
        name="w",
        queues=("default",),
        slots=1,
        is_draining=False,
        stopping=frozenset(),
        waits=False,
    )
    server.request("POST", remote.PATH, msgpack.encode(idle), {"Authorization": f"Bearer {TOKEN}"})
    server.define("long", LOCKED.replace("KIND", "PythonOperator"))
    server.trigger("long")
    with Worker(server, broker) as worker:
        first = run_try(1)
        until(server.journal)
        worker.signal(signal.SIGTERM)
        assert first.wait(30) == 0 and "its Pod was told to end" in reason_of_try(server, 1)
        server.open_gate("work")
        assert run_try(2).wait(30) == 0
        assert server.finish("long") == "success" and tries(server) == ["1 worker", "2 worker"]


def test_a_task_outlives_a_restart_of_the_server_and_of_its_worker(server, worker, broker):
    begin(server)
    server.stop(signal.SIGKILL)
    worker.signal(signal.SIGKILL)
    worker.process.wait()
    server.open_gate("work")
    worker.launch()
    server.start(*on_celery(broker), port=server.port)
    assert server.finish("long") == "success" and tries(server) == ["1 worker"]
    assert server.log("long", "work").count("begun") == server.log("long", "work").count("ended") == 1


def test_a_restarted_worker_reports_its_lost_attempts_without_waiting_for_the_lease(server, worker):
    begin(server)
    worker.kill_everything()
    (log,) = worker.home.glob("logs/*/*.log")
    log.write_text(log.read_text() + "2030-01-01T00:00:00.000Z last words\n")
    worker.launch()
    until(lambda: len(server.journal()) == 2, seconds=30)
    assert "supervisor or host died" in reason_of_try(server, 1)
    assert "last words" in server.log("long", "work")


@pytest.mark.large
def test_a_task_outlives_an_outage_of_nearly_half_a_lease_that_begins_at_the_worst_time(server, broker):
    def seen_at():
        return server.get("/workers")["workers"][0]["last_seen_at"]

    server.start(*on_celery(broker, lease=12))
    with Wire(f"http://127.0.0.1:{server.port}") as wire, Worker(server, broker, url=wire.url) as worker:
        worker.start()
        begin(server)
        before = seen_at()
        until(lambda: seen_at() != before)
        time.sleep(1.7)  # the answer to that renewal is held back for 2 s
        wire.cut(new_too=True)
        time.sleep(4.8)
        wire.heal()
        server.open_gate("work")
        assert server.finish("long") == "success" and tries(server) == ["1 worker"]


@pytest.mark.parametrize(
    "fault", ["frozen", *(pytest.param(one, marks=pytest.mark.large) for one in ("cut off", "dead"))]
)
def test_an_attempt_is_over_before_its_lease_lets_it_be_retried_elsewhere(server, broker, fault):
    server.start(*on_celery(broker, lease=4))
    with (
        Wire(f"http://127.0.0.1:{server.port}") as wire,
        Worker(server, broker, "first", wire.url) as first,
        Worker(server, broker, "second") as second,
    ):
        first.start()
        begin(server, "Stubborn")
        second.start()
        {
            "cut off": lambda: wire.swallow(new_too=True),
            "frozen": lambda: first.signal(signal.SIGSTOP),
            "dead": first.kill_everything,
        }[fault]()
        until(lambda: tries(server)[-1] == "2 second")  # which it would not be with the lock still held
        assert ("on_kill" in server.journal()) == (fault != "dead")
        assert "was silent for 4 s" in reason_of_try(server, 1)
        wire.heal()
        first.signal(signal.SIGCONT)
        server.open_gate("work")
        assert server.finish("long") == "success"
        until(lambda: server.get("/workers")["total_entries"] == (1 if fault == "dead" else 2))
        assert server.instances("long")["work"]["try_number"] == 2


def test_a_queue_that_nobody_serves_holds_up_no_other_and_why_says_so(server, worker, broker):
    source = """
        with DAG("mixed"):
            for n in range(3):
                PythonOperator(task_id=f"typo_{n}", python_callable=lambda: None, queue="defualt")
            PythonOperator(task_id="usual", python_callable=lambda: None)
    """
    server.define("mixed", source)
    server.trigger("mixed")
    until(lambda: server.states("mixed")["usual"] == "success")
    assert server.states("mixed")["typo_0"] == "scheduled"
    assert "no worker serves its queue 'defualt'; did you mean 'default'?" in server.why("mixed", "typo_0")
    with Worker(server, broker, "other") as other:
        other.start("--queues=defualt")
        assert server.finish("mixed") == "success"


def test_what_was_sent_and_never_claimed_can_be_cleared_and_runs_here_once_celery_is_dropped(server, worker):
    server.define("long", LOCKED.replace("KIND", "PythonOperator"))
    worker.kill_everything()  # its slots count until its lease ends
    server.trigger("long")
    until(lambda: server.states("long")["work"] == "queued")
    assert "no worker has taken it yet" in server.why("long", "work")
    assert server.get("/pools/default_pool")["queued_slots"] == 1
    assert '"running"' not in json.dumps(server.get("/dags/long/dagRuns/r/timeline"))
    server.call("PATCH", "/dags/long/dagRuns/r", {"state": "failed"})
    assert server.states("long")["work"] == "skipped"
    server.call("POST", "/dags/long/dagRuns/r/clear", {"dry_run": False})
    until(lambda: server.instances("long")["work"]["try_number"] == 2)
    server.stop()
    server.start().open_gate("work")
    assert server.finish("long") == "success" and tries(server) == ["2 server"]


def test_a_missing_setting_or_extra_is_told_and_the_task_waits(server, tmp_path):
    server.start("--executor=celery").define("one", 'with DAG("one"): task(lambda: 1, task_id="t")()')
    server.trigger("one")
    until(lambda: "SLIPSTREAM_BROKER_URL is not set" in server.why("one", "t"))
    assert server.request("GET", "/health").body["executors"] == {"celery": "unhealthy"}
    server.stop()
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['celery'] = None")
    server.start("--executor=celery", PYTHONPATH=str(tmp_path))
    until(lambda: "pip install '.[celery]'" in server.why("one", "t"))
    assert server.states("one") == {"t": "scheduled"}


def test_neither_executor_is_loaded_unless_chosen(server):
    server.start(PYTHONPROFILEIMPORTTIME="1").define("one", 'with DAG("one"): task(lambda: 1, task_id="t")()')
    assert server.run("one") == "success"
    imported = {line.rpartition("|")[2].strip() for line in server.output.read_text().splitlines()}
    assert "aiohttp" in imported and not imported & {"celery", "kombu", "kubernetes_asyncio"}


def test_only_the_token_admits_and_only_the_first_claim_counts(server, worker, broker):
    def ask(request, token=TOKEN):
        return server.request(
            "POST", remote.PATH, msgpack.encode(request), {"Authorization": f"Bearer {token}"}
        )

    begin(server)
    ((attempt,),) = server.sql("SELECT id::text FROM attempt")
    assert [ask(remote.Greet(), token).status for token in ("wrong", server.token, "")] == [401] * 3
    assert ask(remote.Claim(worker="w", attempt="no id", supervisor="s")).status == 422
    assert ask(remote.Claim(worker="w", attempt=attempt, supervisor="s")).body == msgpack.encode(None)
    forged = Outcome(state="failed")
    ask(remote.Finish(worker="w", attempt=attempt, offset=0, data=b"forged\n", outcome=forged, seconds_ago=0))
    server.open_gate("work")
    assert server.finish("long") == "success" and tries(server) == ["1 worker"]
    assert "forged" not in server.log("long", "work")

    for flags, variables, cause in [
        (
            [f"--home={worker.home}2"],
            {"SLIPSTREAM_WORKER_TOKEN": "another-token-than-the-servers"},
            "differs from",
        ),
        ([f"--home={worker.home}"], {}, "another worker is using"),
        ([f"--home={server.home}"], {}, "is a server's home"),
    ]:
        environment = os.environ | worker.variables | variables
        ended = subprocess.run(
            [SLIPSTREAM, "worker", *flags], env=environment, capture_output=True, text=True, timeout=60
        )
        assert (
            ended.returncode == 1
            and cause in ended.stderr.splitlines()[-1]
            and "Traceback" not in ended.stderr
        )


@pytest.mark.large
def test_long_confs_and_xcoms_and_a_users_trigger_work_as_they_do_here(server, worker):
    source = """
        from airflow.sdk import BaseOperator
        from airflow.triggers.base import BaseTrigger, TriggerEvent

        class Own(BaseTrigger):
            def serialize(self):
                return f"{__name__}.Own", {}
            async def run(self):
                print("watched")
                yield TriggerEvent(os.environ.get("WORKER", "server"))

        class Defers(BaseOperator):
            def execute(self, context):
                print("before")
                self.defer(trigger=Own(), method_name="go_on")
            def go_on(self, context, event):
                print("after")
                return [event, os.environ["WORKER"]]

        with DAG("alike"):
            Defers(task_id="defers")
            long = task(lambda dag_run: dag_run.conf["text"] * 100, task_id="long")()
            task(lambda text: len(text), task_id="length")(long)
    """
    server.define("alike", source)
    assert server.run("alike", conf={"text": "x" * 100_000}) == "success"
    assert server.xcom("alike", "length") == 10_000_000
    assert server.xcom("alike", "defers") == ["server", "worker"]
    printed = ["before", "watched", "after"]
    assert [line for line in server.log("alike", "defers").splitlines() if line in printed] == printed
