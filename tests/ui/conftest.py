import pytest
from playwright.sync_api import expect

from tests.e2e.process import Server
from tests.ui.visitor import Visitor, chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while it is open, Playwright's event loop keeps asynchronous tests from running."""
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def smol(model_path):
    with Server(
        "-m", model_path, "-c", 4096, "-np", 4, "-kvu", "-t", 1, "-a", "smol", "--temp", 0, "-n", 12
    ) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a page in a fresh profile. The test fails if that logs an error or asks another host for anything."""
    visitors = []

    def visit(url, **options):
        visitors.append(Visitor(browser, url, **options))
        return visitors[-1]

    yield visit
    for visitor in visitors:
        visitor.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []
