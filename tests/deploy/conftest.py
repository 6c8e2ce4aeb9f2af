import pytest

from tests.deploy.fleet import running_fleet


@pytest.fixture(scope="module")
def fleet(tiny_model_path, tmp_path_factory):
    """A module's last test may kill a replica."""
    with running_fleet(tiny_model_path, tmp_path_factory.mktemp("fleet")) as running:
        yield running
