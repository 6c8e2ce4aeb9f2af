import pytest

from tests.e2e.process import Server


@pytest.fixture(scope="session")
def server(exact_model_path):
    """Shared by the tests that need no flags of their own."""
    with Server("-m", exact_model_path, "-c", 4096, "--metrics", "-a", "smol") as running:
        yield running
