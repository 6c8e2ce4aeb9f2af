"""The files in recorded/ describe llama.cpp's own conversions: see check_importer's --record."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest

from benchmarks.check_importer import first_token_probabilities, summary, token_ids
from slotwise.server.models.importer import pretokenizers
from slotwise.server.models.importer.architectures import open_model
from slotwise.server.models.importer.convert import convert_once
from slotwise.server.models.locate import ModelSource, locate
from tests.server.models.samples import (
    CONFIG,
    PIECES,
    SPACE,
    Json,
    refusal,
    sentencepiece_tokenizer,
    write_checkpoint,
    write_json,
)

O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def recorded(name: str) -> Any:
    return json.loads((Path(__file__).parent / "recorded" / f"{name}.json").read_text())


def convert(folder: Path, weight_type: str = "q8_0") -> Path:
    target = folder / "out" / f"{weight_type}.gguf"
    convert_once(folder, "tiny", weight_type, target)
    return target


def byte_level(folder: Path, pattern: str, ignore_merges: bool) -> Path:
    stages = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
    ]
    template = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]}
    tokenizer: Json = {
        "added_tokens": [{"id": 3, "content": "<s>", "special": True}, {"id": 4, "content": "<think>"}],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages},
        "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"}, template]},
        "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"], "ignore_merges": ignore_merges},
    }
    write_checkpoint(folder, vocab_size=6, eos_token_id=[2, 1])
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", {})
    return folder


def test_smollm2_matches_the_engines_converter() -> None:
    model = locate(ModelSource(repo="HuggingFaceTB/SmolLM2-135M-Instruct"))
    ours, theirs = summary(model.path), recorded("smollm2-135m-q8_0")
    assert ours["metadata"].pop("tokenizer.ggml.add_eos_token") is False  # the engine's default, spelt out
    assert ours == theirs


def test_shards_biases_and_llama3_rope_match_the_engines_converter(tmp_path: Path) -> None:
    ours, theirs = summary(convert(write_checkpoint(tmp_path, shards=3))), recorded("tiny-q8_0")
    assert ours["tensors"] == theirs["tensors"]
    assert ours["rope_freqs"] == pytest.approx(theirs["rope_freqs"], rel=1e-5)
    assert ours["token_ids"] == theirs["token_ids"]
    del theirs["metadata"]["tokenizer.ggml.scores"]  # all equal there, which loses the order of merges
    assert ours["metadata"].items() >= theirs["metadata"].items()


def test_sentencepiece_merges_apply_in_order(tmp_path: Path) -> None:
    (ids,) = token_ids(convert(write_checkpoint(tmp_path)), ["abc!"])
    assert [PIECES[index] for index in ids] == ["<s>", SPACE + "a", "bc", "<0x21>"]


@pytest.mark.parametrize(("weight_type", "error"), [("f16", 0.01), ("bf16", 0.05), ("q4_0", 0.3)])
def test_each_weight_type_runs_like_f32(tmp_path: Path, weight_type: str, error: float) -> None:
    folder = write_checkpoint(tmp_path, tie_word_embeddings=True)
    path = convert(folder, weight_type)
    exact, rounded = (first_token_probabilities(p, [[1, 260, 264]]) for p in (convert(folder, "f32"), path))
    assert np.abs(exact - rounded).sum() / 2 < error
    types = {tensor.name: tensor.tensor_type.name.lower() for tensor in gguf.GGUFReader(path).tensors}
    assert types["blk.0.attn_q.weight"] == weight_type
    assert types["token_embd.weight"] == ("q8_0" if weight_type == "q4_0" else weight_type)


def test_byte_level_vocabulary(tmp_path: Path) -> None:
    metadata = open_model(byte_level(tmp_path, pretokenizers.LLAMA3, True), "tiny").metadata
    assert {key[15:]: value for key, value in metadata.items() if key.startswith("tokenizer.ggml.")} == {
        "model": "gpt2",
        "pre": "llama-bpe",
        "merges": ["a b"],
        "tokens": ["a", "b", "ab", "<s>", "<think>", "[PAD5]"],
        "token_type": [1, 1, 1, 3, 4, 5],
        "bos_token_id": 3,
        "eos_token_id": 2,
        "add_bos_token": True,
        "add_eos_token": False,
        "add_space_prefix": False,
    }


def test_unknown_tokenizers_are_refused(tmp_path: Path) -> None:
    assert "pre-tokenizer (Split + ByteLevel)" in refusal(convert, byte_level(tmp_path, r"\w+", True))
    write_checkpoint(tmp_path)
    write_json(tmp_path / "tokenizer.json", sentencepiece_tokenizer() | {"normalizer": {"type": "NFKC"}})
    assert "NFKC" in refusal(convert, tmp_path)
    write_json(tmp_path / "tokenizer.json", {"model": {"type": "Unigram"}})
    assert "Unigram" in refusal(convert, tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    assert "no tokenizer.json" in refusal(convert, tmp_path)


def test_named_chat_templates(tmp_path: Path) -> None:
    (write_checkpoint(tmp_path) / "chat_template.jinja").unlink()
    templates = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    write_json(tmp_path / "tokenizer_config.json", {"chat_template": templates})
    metadata = open_model(tmp_path, "tiny").metadata
    assert (metadata["tokenizer.chat_template"], metadata["tokenizer.chat_template.tool_use"]) == (
        "plain",
        "tools",
    )


def test_a_chat_template_saved_on_windows(tmp_path: Path) -> None:
    (write_checkpoint(tmp_path) / "chat_template.jinja").write_text("a\nb", encoding="utf-8-sig", newline="\r\n")
    assert open_model(tmp_path, "tiny").metadata["tokenizer.chat_template"] == "a\nb"


def test_phi4s_pretokenizer_keeps_its_matches(tmp_path: Path) -> None:
    tokenizer = json.loads((byte_level(tmp_path, O200K, False) / "tokenizer.json").read_text())
    tokenizer["pre_tokenizer"]["pretokenizers"][0] |= {"behavior": "Removed", "invert": True}
    assert pretokenizers.pretokenizer_name(tokenizer) == "gpt-4o"


def test_linear_and_yarn_rope_in_both_spellings(tmp_path: Path) -> None:
    def rope(**changes: Any) -> list[object]:
        metadata = open_model(write_checkpoint(tmp_path, **changes), "tiny").metadata
        keys = ("freq_base", "scaling.type", "scaling.factor", "scaling.original_context_length")
        return [metadata.get(f"llama.rope.{key}") for key in keys]

    assert rope(rope_scaling={"type": "linear", "factor": 2}) == [10000, "linear", 2, None]
    yarn = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4, "original_max_position_embeddings": 1024}
    assert rope(rope_scaling=None, rope_parameters=yarn) == [1e6, "yarn", 4, 1024]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"architectures": ["FalconForCausalLM"]}, "FalconForCausalLM"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantised"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
        ({"rope_scaling": {"rope_type": "linear"}}, "lack 'factor'"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"hidden_size": None}, "malformed"),
        ({"hidden_size": 128}, "config.json implies"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
        ({"vocab_size": 100}, "embedding only 100"),
    ],
)
def test_what_cannot_be_converted_points_to_gguf(tmp_path: Path, changes: Json, expected: str) -> None:
    write_json(write_checkpoint(tmp_path) / "config.json", CONFIG | changes)
    message = refusal(convert, tmp_path)
    assert expected in message and "models?library=gguf&search=tiny " in message and "convert_hf_to_gguf.py" in message


def test_damaged_checkpoints(tmp_path: Path) -> None:
    shard = write_checkpoint(tmp_path, shards=2) / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    assert f"{shard} is truncated" in refusal(convert, tmp_path)
    shard.write_text("version https://git-lfs.github.com/spec/v1")
    assert f"{shard} is not a safetensors file" in refusal(convert, tmp_path)
    shard.unlink()
    assert f"{shard} is missing" in refusal(locate, ModelSource(str(tmp_path)))
    (tmp_path / "config.json").write_text("{")
    assert "config.json is not valid JSON" in refusal(convert, tmp_path)
