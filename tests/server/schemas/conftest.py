from tests.server.prompt.conftest import shipped  # noqa: F401
