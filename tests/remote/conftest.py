import pytest

from tests.support.brokers import RabbitMQ, Redis


@pytest.fixture(scope="module", params=[Redis, pytest.param(RabbitMQ, marks=pytest.mark.large)])
def broker(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("broker")) as made:
        yield made
