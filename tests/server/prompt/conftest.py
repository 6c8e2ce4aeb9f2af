import pytest

from benchmarks.check_templates import chat_templates


@pytest.fixture(scope="session")
def shipped(engine_source):
    """One of the engine's templates, by name."""
    return chat_templates(engine_source / "models" / "templates").__getitem__
