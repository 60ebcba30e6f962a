"""--trust-trigger-text holds wherever a task runs, and only the server sets it."""

import pytest

from tests.remote.kit import Worker, on_celery
from tests.support.brokers import Redis

DAG = """
with DAG("trusting"):
    for name, executor in [("here", "LocalExecutor"), ("there", None)]:
        BashOperator(task_id=name, bash_command="echo a {{ params.x }}", executor=executor)
"""


@pytest.mark.parametrize(("flags", "state"), [(["--trust-trigger-text"], "success"), ([], "failed")])
def test_the_server_decides_for_its_own_tasks_and_a_workers(server, tmp_path, flags, state):
    with Redis(tmp_path) as broker:
        server.start(*on_celery(broker), *flags)
        with Worker(server, broker) as worker:
            worker.start(SLIPSTREAM_TRUST_TRIGGER_TEXT=str(not flags))
            server.define("trusting", DAG)
            server.trigger("trusting", conf={"x": "--all; echo b"})
            assert server.finish("trusting") == state
            assert server.states("trusting") == {"here": state, "there": state}
