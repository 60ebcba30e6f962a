"""The callbacks that a task calls on a worker are seen as those on the server's host are."""

from tests.api.test_callbacks import DOWN, brief, define, listed, log_of, settled
from tests.remote.kit import Worker, on_celery
from tests.support.brokers import Redis
from tests.support.server import until


def test_a_workers_callbacks_are_followed(server, tmp_path):
    with Redis(tmp_path) as broker, Worker(server.start(*on_celery(broker)), broker) as worker:
        worker.start()
        define(server, "d", "on_success_callback=[broken, held]")
        server.trigger("d")
        expected = [("success", "broken", "failed", DOWN), ("success", "held", "running", None)]
        until(lambda: brief(listed(server, "d")) == expected, "a running callback")
        server.open_gate("d")
        assert server.finish("d") == "success"
        failed, called = settled(server, "d", 2)
        assert called["state"] == "success" and DOWN in log_of(server, failed)
