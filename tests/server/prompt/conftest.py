from functools import cache

import pytest

from benchmarks.check_templates import load


@pytest.fixture(scope="session")
def shipped(engine_source):
    """One of the engine's templates, by name."""

    @cache
    def template(name):
        return load((engine_source / "models" / "templates" / f"{name}.jinja").read_text(encoding="utf-8"))

    return template
