"""Each family against what transformers computed from the same weights: see benchmarks/importer/checkpoints.py."""

import base64
import json
from pathlib import Path

import gguf
import pytest

from benchmarks.check_importer import TOLERANCE, outputs, relative_gap, token_ids
from slotwise.server.models.importer import SECOND_SEGMENT_KEY
from slotwise.server.models.importer.architectures import open_model
from slotwise.server.models.importer.convert import convert_once
from slotwise.server.models.locate import ModelSource, locate
from slotwise.server.router.preview import preview
from tests.mock_hub import Repo
from tests.server.in_process import greedy, loaded
from tests.server.models.samples import PIECES, SPACE, refusal, sentencepiece_tokenizer, write_json, write_safetensors

RECORDED = json.loads((Path(__file__).parent / "recorded/families.json").read_text())
MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<stop>"]
END_OF_TEXT, START, END, STOP = range(len(PIECES), len(PIECES) + len(MARKERS))
UNIGRAMS = [["<s>", 0], ["<pad>", 0], ["</s>", 0], ["<unk>", 0], [SPACE, -2], ["a", -3], ["b", -3], ["c", -3]]
UNIGRAMS += [[SPACE + "ab", -6], ["bc", -1], [SPACE + "a", -4]]  # "▁a" + "bc" is likelier than the longer "▁ab" + "c"


def frame(first, last):
    pieces = [{"SpecialToken": {"id": first}}] * bool(first) + [{"Sequence": {}}]
    return {"type": "TemplateProcessing", "single": pieces + [{"SpecialToken": {"id": last}}] * bool(last)}


def tokenizer_of(name, **flags):
    if name.startswith("xlm"):
        return {
            "added_tokens": [{"id": index, "content": UNIGRAMS[index][0], "special": True} for index in range(4)],
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace"}],
            },
            "post_processor": frame("<s>", "</s>"),
            "model": {"unk_id": 3, "vocab": UNIGRAMS},
        }
    tokenizer = sentencepiece_tokenizer()
    tokenizer["added_tokens"] += [
        {"id": index, "content": text, "special": True, **flags} for index, text in enumerate(MARKERS, END_OF_TEXT)
    ]
    tokenizer["model"]["vocab"] |= {"yes": 286, "no": 287}
    return tokenizer


def write(parent, name, spelling=0, tokenizer=(), rename=str, **changes):
    folder = parent / name
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", RECORDED[name]["configs"][spelling] | changes)
    write_json(folder / "tokenizer.json", tokenizer_of(name) | dict(tokenizer))
    write_json(folder / "tokenizer_config.json", {} if name.startswith("xlm") else {"eos_token": "<|im_end|>"})
    write_safetensors(folder / "model.safetensors", RECORDED[name]["shapes"], rename)
    if name.endswith("embedding"):
        write_json(folder / "modules.json", [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}])
        write_json(folder / "1_Pooling/config.json", {"pooling_mode": "cls" if "xlm" in name else "lasttoken"})
    return folder


def convert(folder):
    convert_once(folder, "tiny", "f32", folder / "out/tiny.gguf")
    return folder / "out/tiny.gguf"


def gap(path, name):
    return relative_gap(outputs(path, [RECORDED[name]["prompt"]]), [RECORDED[name]["output"]])


def as_repo(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return Repo({path.relative_to(folder).as_posix(): path.read_bytes() for path in files})


@pytest.mark.parametrize("name", RECORDED)
def test_the_engine_computes_what_transformers_does_in_both_spellings_of_the_config(tmp_path, name):
    published, respelt = (convert(write(tmp_path / str(spelling), name, spelling)) for spelling in (0, 1))
    assert gap(published, name) < TOLERANCE and gap(respelt, name) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("gpt2", "transformer.", ""), ("gemma3-multimodal", "language_model.model.", "model.language_model.")],
)
def test_other_names_for_the_tensors(tmp_path, name, old, new):
    assert any(key.startswith(old) for key in RECORDED[name]["shapes"])
    assert gap(convert(write(tmp_path, name, rename=lambda key: key.replace(old, new))), name) < TOLERANCE


def test_gemma_from_the_hub_is_served_without_its_eyes_and_stops_at_every_end_token(tmp_path, hub):
    normalizer = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
    tokenizer = {"normalizer": normalizer, "pre_tokenizer": split, "post_processor": frame("<s>", None)}
    folder = write(tmp_path, "gemma3-multimodal", tokenizer=tokenizer)
    write_json(folder / "generation_config.json", {"eos_token_id": [END, STOP]})
    write_json(folder / "chat_template.json", {"chat_template": "{{ bos_token }}{{ messages[0].content }}<|im_end|>"})
    hub.repos["a/gemma"] = as_repo(folder)
    with loaded("-hf", "a/gemma") as assistant:
        vocabulary = assistant.runtime.vocabulary
        assert [PIECES[index] for index in vocabulary.tokenize("a a", add_special=True)] == ["<s>", "a", SPACE + "a"]
        assert STOP in vocabulary.end_tokens and START not in vocabulary.end_tokens
        assert assistant.reply("a", greedy(3)).finished.usage.prompt_tokens == 3
    assert locate(ModelSource(repo="a/gemma")).projector is None


def test_a_download_from_before_generation_config_was_read_still_needs_no_hub(tmp_path, hub):
    folder = write(tmp_path, "gpt2")
    write_json(folder / "generation_config.json", {})
    hub.repos["a/b"] = as_repo(folder)
    locate(ModelSource(repo="a/b"))
    next(tmp_path.glob("huggingface/**/snapshots/*/generation_config.json")).unlink()
    hub.requests.clear()
    assert locate(ModelSource(repo="a/b")).path.is_file() and hub.requests == []


@pytest.mark.parametrize("rstrip", [True, False])
def test_phi3s_markers_swallow_white_space_whatever_the_folder_is_called(tmp_path, rstrip):
    path = convert(write(tmp_path, "phi3-4k", tokenizer=tokenizer_of("phi3", rstrip=rstrip)))
    spaced, plain = token_ids(path, ["<|im_start|>\na", "<|im_start|>a"])
    assert plain == [START, PIECES.index(SPACE + "a")] and (spaced == plain) is rstrip


def test_qwen3_embedding_reads_the_token_that_its_tokenizer_appends(tmp_path):
    path = convert(write(tmp_path, "qwen3-embedding", tokenizer={"post_processor": frame(None, "<|endoftext|>")}))
    assert token_ids(path, ["a"]) == [[PIECES.index(SPACE + "a"), END_OF_TEXT]]


def test_qwen3_reranker_is_known_by_its_repositorys_name(tmp_path, hub):
    hub.repos["a/Qwen3-Reranker-0.6B"] = as_repo(write(tmp_path, "qwen3", max_position_embeddings=1024))
    with loaded("-hf", "a/Qwen3-Reranker-0.6B", "--reranking") as assistant:
        first, second = assistant.rerank("a", ["b", "abc"]).scores
    assert 0 < first < 1 and 0 < second < 1 and first != second


def test_gpt2_recomputes_after_a_context_shift_since_its_keys_cannot_move(tmp_path):
    with loaded("-m", convert(write(tmp_path, "gpt2")), "--context-shift") as assistant:
        assert not assistant.runtime.backend.limits.can_shift


def test_unigram_takes_the_likeliest_pieces_and_frames_a_pair_as_xlm_roberta_does(tmp_path):
    path = convert(write(tmp_path, "xlm-roberta-reranker"))
    assert token_ids(path, ["  abc  ?"]) == [[0, 10, 9, 4, 3, 2]]
    with loaded("-m", path, "--reranking") as assistant:
        scores = assistant.rerank("a", ["abc"]).scores
    assert scores == pytest.approx(outputs(path, [[0, 10, 2, 2, 10, 9, 2]])[0], abs=1e-3)


def test_bert_with_a_unigram_tokenizer_keeps_its_table_of_characters_and_one_segment(tmp_path):
    table = b"\4\0\0\0" + bytes(5)
    steps = [
        {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()},
        {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
    ]
    tokenizer = {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": {"type": "Metaspace"}}
    folder = write(tmp_path, "xlm-roberta-reranker", tokenizer=tokenizer)
    fields = gguf.GGUFReader(convert(folder)).fields
    assert bytes(fields["tokenizer.ggml.precompiled_charsmap"].contents()) == table
    assert fields["tokenizer.ggml.remove_extra_whitespaces"].contents()
    write(tmp_path, "xlm-roberta-reranker", architectures=["BertForSequenceClassification"], type_vocab_size=2)
    metadata = open_model(folder, "tiny").metadata
    assert metadata["bert.context_length"] == 258 and SECOND_SEGMENT_KEY not in metadata


@pytest.mark.parametrize("name", RECORDED)
def test_the_router_knows_a_checkpoint_as_it_knows_its_conversion(tmp_path, name):
    folder = write(tmp_path, name)
    assert preview(folder) == preview(convert(folder))


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("qwen2-tied", {"use_sliding_window": True}, "sliding window"),
        ("qwen2-tied", {"head_dim": 32}, "do not add up"),
        ("qwen2-tied", {"is_causal": False}, "not causal"),
        ("qwen2-tied", {"rope_scaling": {"type": "llama3"}}, "llama3, not linear or yarn"),
        ("qwen3", {"attention_bias": True}, "biases"),
        ("gemma3-text", {"use_bidirectional_attention": True}, "not causal"),
        ("gemma3-text", {"hidden_activation": "silu"}, "silu"),
        ("gemma3-text", {"rope_scaling": {"type": "yarn"}}, "yarn, not linear"),
        ("phi3-128k", {"partial_rotary_factor": 0.5}, "does not hold 4 numbers"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scales attention"),
        ("xlm-roberta-embedding", {"tokenizer": {"normalizer": {"type": "Lowercase"}}}, "Lowercase"),
        ("xlm-roberta-embedding", {"tokenizer": {"pre_tokenizer": None}}, "does not mark spaces"),
    ],
)
def test_what_the_engine_would_compute_wrongly_is_refused_without_the_weights(tmp_path, name, changes, expected):
    folder = write(tmp_path, name, **changes)
    (folder / "model.safetensors").unlink()
    message = refusal(open_model, folder, "owner/tiny")
    assert expected in message and "library=gguf&search=tiny " in message
