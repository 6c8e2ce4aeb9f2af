import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from slotwise.server.models.locate import ModelSource, locate
from slotwise.slots.llama.binding.native import lib
from slotwise.slots.llama.models.model import Model, ModelOptions
from slotwise.slots.llama.models.vocabulary import Vocabulary
from tests.tiny_models import write_llama

ROOT = Path(__file__).parent.parent
TEST_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model_path():
    return locate(ModelSource(repo=TEST_REPO)).path


@pytest.fixture(scope="session")
def exact_model_path():
    """Quantised weights also quantise activations, which turns a last-bit difference into a visible one."""
    return locate(ModelSource(repo=TEST_REPO, weight_type="f16")).path


@pytest.fixture(scope="session")
def tiny_model_path(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="session")
def vocabulary(model_path):
    model = Model(model_path, ModelOptions())
    yield model.vocabulary
    model.close()


@pytest.fixture(scope="session")
def engine_source():
    """llama.cpp's source tree, for its templates, vocabularies and manual."""
    command = [sys.executable, ROOT / "scripts" / "engine.py", "source"]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


@pytest.fixture(scope="module")
def vocabulary_of(engine_source):
    """Loads one of the engine's test vocabularies by name."""
    handles = []

    @cache
    def load(name):
        params = lib.llama_model_default_params()
        params.vocab_only = True
        path = engine_source / "models" / f"ggml-vocab-{name}.gguf"
        handles.append(lib.llama_model_load_from_file(bytes(path), params))
        return Vocabulary(lib.llama_model_get_vocab(handles[-1]))

    yield load
    for handle in handles:
        lib.llama_model_free(handle)
