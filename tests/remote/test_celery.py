"""A real server and real workers, with a real broker between them."""

import json

import kombu
import pytest

from slipstream.executors import broker as protocol
from tests.remote.kit import TOKEN, Worker, on_celery
from tests.support.brokers import PASSWORD
from tests.support.server import Server, until

ONE_TASK = """
with DAG("{0}"):
    task(task_id="t", queue="{0}")(lambda: note("{0}"))()
"""


@pytest.fixture(scope="module")
def shared(broker, tmp_path_factory, new_database):
    with Server(tmp_path_factory.mktemp("celery"), new_database()) as made:
        yield made.start(*on_celery(broker))


@pytest.fixture(scope="module")
def workers(shared, broker):
    with Worker(shared, broker, "one") as one, Worker(shared, broker, "two") as two:
        one.start("--parallelism=1", "--queues=default,only one 큐,restart")
        two.start("--parallelism=1", "--queues=default,two")
        yield


def publish(broker, queue, attempt):
    with kombu.Connection(broker.url) as connection:
        connection.Producer().publish(
            protocol.body_of(attempt),
            headers=protocol.headers_of(attempt),
            routing_key=protocol.queue_named(queue).name,
        )


def test_a_tasks_queue_chooses_its_worker(shared, workers):
    shared.define(
        "routed",
        """
        with DAG("routed"):
            for number, queue in enumerate(["only one 큐", "two"] * 2):
                task(task_id=f"t{number}", queue=queue)(lambda: os.environ["WORKER"])()
        """,
    )
    assert shared.run("routed") == "success"
    assert [shared.xcom("routed", f"t{number}") for number in range(4)] == ["one", "two"] * 2


def test_a_file_imports_its_neighbour_in_a_fork_server_that_has_preloaded_libraries(shared, workers):
    shared.write("neighbour.py", "WORD = 'near'")
    shared.define(
        "importing",
        """
        import jsonschema  # it searches the whole path for optional modules
        import neighbour

        with DAG("importing", description=str(time.time() > 0)):
            task(task_id="t")(lambda: neighbour.WORD)()
        """,
    )
    assert shared.run("importing") == "success"
    assert shared.xcom("importing", "t") == "near"


def test_a_full_worker_takes_nothing(shared, broker, workers):
    shared.define(
        "full",
        """
        with DAG("full"):
            task(task_id="long", queue="two")(lambda: gate("full"))()
        with DAG("passing"):
            for number in range(6):
                task(task_id=f"t{number}")(lambda: os.environ["WORKER"])()
        with DAG("behind"):
            task(task_id="t", queue="two")(lambda: None)()
        """,
    )
    shared.trigger("full")
    until(lambda: shared.states("full") == {"long": "running"})
    assert shared.run("passing") == "success"
    assert {shared.xcom("passing", f"t{number}") for number in range(6)} == {"one"}
    publish(broker, "two", "00000000-0000-7000-8000-000000000000")
    until(lambda: broker.waiting("two") == 1)
    shared.trigger("behind")
    shared.open_gate("full")
    assert shared.finish("behind") == "success"
    assert broker.waiting("two") == 0


def test_a_message_delivered_again_runs_once(shared, broker, workers):
    shared.define(
        "twice",
        """
        with DAG("twice"):
            task(task_id="t")(lambda: note("twice") or gate("twice"))()
        """,
    )
    shared.trigger("twice")
    until(lambda: "twice" in shared.journal())
    [[attempt]] = shared.sql("SELECT id::text FROM attempt WHERE state IS NULL")
    publish(broker, "default", attempt)  # for the other worker, while it runs
    until(lambda: broker.waiting("default") == 0)
    shared.open_gate("twice")
    assert shared.finish("twice") == "success"
    for queue in ("restart", "two"):  # and for both, once it has ended
        publish(broker, queue, attempt)
        shared.define(queue, ONE_TASK.format(queue))
        assert shared.run(queue, "behind-the-copy") == "success"
    assert shared.journal().count("twice") == 1
    assert shared.instances("twice")["t"]["try_number"] == 1


def test_a_message_holds_no_secret_and_a_lost_one_is_sent_again(shared, broker, workers):
    shared.define(
        "lost",
        """
        with DAG("holder"):
            task(task_id="t", queue="restart")(lambda: gate("lost"))()
        with DAG("lost"):
            task(task_id="t", queue="only one 큐")(lambda: note("lost"))()
        """,
    )
    shared.trigger("holder")
    until(lambda: shared.states("holder") == {"t": "running"})
    shared.trigger("lost", conf={"password": "hunter2"})
    with kombu.Connection(broker.url) as connection:
        queue = protocol.queue_named("only one 큐")(connection.default_channel)
        message = until(lambda: queue.get(no_ack=True))
    [[attempt]] = shared.sql("SELECT id::text FROM attempt WHERE state IS NULL AND home = ''")
    assert (message.content_type, json.loads(message.body)) == ("application/json", [[attempt], {}, {}])
    envelope = repr([message.headers, message.properties])
    assert not any(secret in envelope for secret in (TOKEN, PASSWORD, "hunter2"))
    shared.open_gate("lost")
    assert shared.finish("lost") == "success"
    assert shared.journal().count("lost") == 1


def test_tasks_outlast_the_broker(shared, broker, workers):
    shared.define(
        "outage",
        """
        with DAG("outage"):
            first = task(task_id="first", queue="restart")(lambda: gate("outage"))()
            first >> task(task_id="t", queue="restart")(lambda: note("outage"))()
        """,
    )
    shared.trigger("outage")
    until(lambda: shared.states("outage")["first"] == "running")
    broker.kill()
    shared.open_gate("outage")
    until(lambda: shared.states("outage")["first"] == "success")
    until(lambda: f"the broker at 127.0.0.1:{broker.port} refuses connections" in shared.why("outage"))
    broker.start()
    assert shared.finish("outage") == "success"
    assert shared.journal().count("outage") == 1


def test_a_wrong_url_shows_in_why_and_the_task_waits(server, broker):
    wrong = broker.url.replace(PASSWORD, "hunter2")
    server.start(*on_celery(broker), f"--broker-url={wrong}")
    server.define("wrong", ONE_TASK.format("wrong"))
    server.trigger("wrong")
    until(lambda: "refuses the user name or password in the broker URL" in server.why("wrong"))
    with Worker(server, broker) as worker:
        worker.start("--queues=wrong")
        assert server.states("wrong") == {"t": "scheduled"}
        assert "hunter2" not in server.why("wrong") + server.output.read_text()
        server.stop()
        server.start(*on_celery(broker), port=server.port)
        assert server.finish("wrong") == "success"
