"""Each try shows its worker, its host and its pid."""

import getpass
import signal
import socket

import pytest

from tests.cli.kit import rows, succeeds
from tests.remote.kit import Worker, on_celery
from tests.support.brokers import Redis
from tests.support.server import run_path, until

RETRIED = """
with DAG("d"):
    @task(retries=1, retry_delay=0)
    def t(ti):
        note(os.getpid())
        if ti.try_number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        gate("go")
    t() >> task(task_id="quick")(lambda: note(os.getpid()))() >> EmptyOperator(task_id="empty")
"""


def place(shown):
    return [shown[name] for name in ("worker", "hostname", "unixname", "pid")]


def check_places(server, worker):
    def expected(number):
        return [worker, socket.gethostname(), getpass.getuser(), int(server.journal()[number])]

    server.define("d", RETRIED)
    server.trigger("d")
    until(lambda: len(server.journal()) == 2)
    until(lambda: place(server.instances("d")["t"]) == expected(1), "the running try's pid")
    assert place(server.instances("d")["quick"]) == [None] * 4
    server.open_gate("go")
    assert server.finish("d") == "success"
    tries = server.get(run_path("d", "r") + "/taskInstances/t/tries")["task_instances"]
    assert [*map(place, tries)] == [expected(0), expected(1)]
    assert [place(server.instances("d")[name]) for name in ("quick", "empty")] == [expected(2), [None] * 4]
    return [f"{worker} {socket.gethostname()} {pid}" for pid in server.journal()]


def test_on_the_servers_host(server):
    first, second, quick = check_places(server.start(), "local")
    tries = rows(succeeds(server, "tasks", "tries", "d", "r", "t"))
    assert first in tries[1] and second in tries[2]
    assert quick in " ".join(rows(succeeds(server, "tasks", "states", "d", "r")))


@pytest.mark.slow
def test_on_a_named_worker_and_after_it_has_left(server, tmp_path):
    with Redis(tmp_path) as broker, Worker(server.start(*on_celery(broker)), broker) as worker:
        worker.start("--name=gpu 한")
        assert [one["name"] for one in server.get("/workers")["workers"]] == ["gpu 한"]
        check_places(server, "gpu 한")
        worker.signal(signal.SIGTERM)
        until(lambda: not server.get("/workers")["workers"])
    assert server.instances("d")["t"]["worker"] == "gpu 한"


@pytest.mark.parametrize("name", [" ", "two\nlines", "x" * 256], ids=["blank", "lines", "long"])
def test_a_bad_name_is_refused(server, name):
    ended = server.command("worker", f"--name={name}")
    assert ended.returncode == 2 and "printable characters" in ended.stderr
