import signal
import socket

from playwright.sync_api import expect

from tests.remote.kit import Worker, on_celery
from tests.support.brokers import Redis
from tests.support.server import until
from tests.ui.kit import MARKUP, PHONE


def test_a_running_task_shows_its_worker_host_and_pid(server, visit):
    server.start().define("d", 'with DAG("d"): task(task_id="t")(lambda: (note(os.getpid()), gate("go")))()')
    server.set_paused("d", True)
    server.trigger("d")
    page = visit(server, "viewer").open("/dags/d/runs/r/tasks/t")
    server.set_paused("d", False)
    (pid,) = until(server.journal)
    expect(page.locator("dl.facts")).to_contain_text(f"WorkerlocalHost{socket.gethostname()}Pid{pid}")


def test_workers_and_a_lost_broker_show_on_the_health_page(server, visit, tmp_path):
    with Redis(tmp_path) as broker, Worker(server.start(*on_celery(broker)), broker) as worker:
        window = visit(server, "viewer", viewport=PHONE)
        page = window.open("/status")
        expect(page.get_by_text("No worker has joined.")).to_be_visible()
        worker.launch(f"--queues=default,{MARKUP}")
        expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("0 of 2")
        broker.kill()
        expect(page.get_by_text("No task can be sent")).to_be_visible()
        window.check()
        worker.signal(signal.SIGTERM)
        expect(page.get_by_text("No worker has joined.")).to_be_visible()
