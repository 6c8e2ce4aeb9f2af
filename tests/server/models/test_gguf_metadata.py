import gguf
import pytest

from slotwise.server.errors import StartupError
from slotwise.server.models.gguf_metadata import read_metadata
from tests.tiny_models import write_llama


def test_every_value_is_what_the_reference_reader_finds(tiny_model_path):
    reference, found = gguf.GGUFReader(tiny_model_path), read_metadata(tiny_model_path, longest_array=1000)
    assert found.values == {key: field.contents() for key, field in reference.fields.items() if key[:5] != "GGUF."}
    assert found.parameters == sum(tensor.n_elements for tensor in reference.tensors)
    assert read_metadata(tiny_model_path).values["tokenizer.ggml.tokens"] == []


def test_infill_is_known_by_its_token(tiny_model_path, tmp_path):
    assert not read_metadata(tiny_model_path).infills
    assert read_metadata(write_llama(tmp_path / "coder.gguf", extra_tokens=["<|fim_prefix|>"])).infills


@pytest.mark.parametrize("length", [10, 100, 1000, -100])
def test_a_truncated_file_is_refused(tiny_model_path, tmp_path, length):
    (tmp_path / "cut.gguf").write_bytes(tiny_model_path.read_bytes()[:length])
    with pytest.raises(StartupError, match="truncated"):
        read_metadata(tmp_path / "cut.gguf", longest_array=1000)
