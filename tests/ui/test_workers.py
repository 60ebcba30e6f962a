import signal

from playwright.sync_api import expect

from tests.remote.kit import Worker, on_celery
from tests.support.brokers import Redis
from tests.ui.kit import MARKUP, PHONE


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
