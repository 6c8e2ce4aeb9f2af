from contextlib import ExitStack
from functools import cache

import ollama
import pytest

from tests.e2e.ollama.models import write_all
from tests.e2e.process import Server

KEY = {"authorization": "Bearer secret"}
FLAGS = ["-t", 1, "-np", 1, "--api-key", "secret", "--cors-origins", "localhost"]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama")


@pytest.fixture(scope="session")
def model_flags(folder):
    return write_all(folder)


@pytest.fixture(scope="session", params=["single", "router"])
def host(request, folder, model_flags):
    """Gives the server that has a model: one of its own, or the router of them all."""
    with ExitStack() as stack:

        @cache
        def start(*flags):
            server = stack.enter_context(Server(*flags, *FLAGS, environment={"HF_HUB_CACHE": str(folder / ".hub")}))
            server.http.headers.update(KEY)
            server.ollama = stack.enter_context(ollama.Client(server.url, headers=KEY))
            return server

        yield lambda model: start(*(model_flags[model] if request.param == "single" else ["--models-dir", folder]))


@pytest.fixture
def script(host):
    return host("script")
