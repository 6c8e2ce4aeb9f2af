"""A load that fails frees what it had loaded, so that a program can try again."""

import pytest

from slotwise.server.api.app import load_runtime
from slotwise.server.errors import StartupError
from slotwise.slots.llama.binding.native import lib
from tests.server.in_process import settings_of


@pytest.fixture
def held(monkeypatch):
    """How many models and contexts the engine holds."""
    counts = []

    def count(name, change):
        function = getattr(lib, name)

        def counted(*arguments):
            result = function(*arguments)
            counts.append(change * bool(result if change > 0 else arguments[0]))
            return result

        monkeypatch.setattr(lib, name, counted)

    for name in ("llama_model_load_from_file", "llama_init_from_model"):
        count(name, 1)
    for name in ("llama_model_free", "llama_free"):
        count(name, -1)
    return counts


@pytest.mark.parametrize(
    "flags",
    [
        ["--media-path", "/no/such/folder"],
        ["--chat-template", "{% if %}"],
        ["--slot-save-path", "/no/such/folder"],
        ["--calibration", "/no/such/file"],
    ],
)
def test_nothing_is_left(held, tiny_model_path, flags):
    with pytest.raises(StartupError):
        load_runtime(settings_of("-m", tiny_model_path, "-md", tiny_model_path, *flags))
    assert (1 in held, sum(held)) == (True, 0)


def test_nor_after_a_draft_model_that_does_not_match(held, tiny_model_path, model_path):
    with pytest.raises(StartupError, match="vocabulary"):
        load_runtime(settings_of("-m", tiny_model_path, "-md", model_path))
    assert (1 in held, sum(held)) == (True, 0)
