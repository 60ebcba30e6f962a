import pytest

from tests.ui.kit import Visit, chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running, beside which no async test can."""
    with chromium() as made:
        yield made


@pytest.fixture
def visit(browser):
    """Opens a browser window on a server. Each must end with no error in its console."""
    visits = []

    def begin(server, role="admin", **options):
        visits.append(Visit(browser, server, role, **options))
        return visits[-1]

    yield begin
    for made in visits:
        made.close()
    assert not [error for made in visits for error in made.errors]
