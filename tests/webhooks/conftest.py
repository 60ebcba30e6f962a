import pytest

from tests.support.receiver import Receiver
from tests.webhooks.kit import ORDER


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made


@pytest.fixture(scope="module")
def with_dag(shared):
    shared.define("order", ORDER)
    return shared


@pytest.fixture
def shop(with_dag):
    """A running server with the DAG `order`, and no webhook or run."""
    yield with_dag
    for webhook in with_dag.get("/webhooks")["webhooks"]:
        with_dag.call("DELETE", f"/webhooks/{webhook['id']}", status=204)
    for run in with_dag.runs("order"):
        with_dag.call("DELETE", f"/dags/order/dagRuns/{run['dag_run_id']}", status=204)
