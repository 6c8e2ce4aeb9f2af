import pytest

from slotwise.server.models.choice import HubRequest, choose
from tests.server.models.samples import refusal

SHARDS = ["Q6_K/m-Q6_K-00001-of-00002.gguf", "Q6_K/m-Q6_K-00002-of-00002.gguf"]
GGUFS = ["mmproj-F16.gguf", "m-BF16.gguf", "x.f16.gguf", "m-Q8_0.gguf", "m-q4_k_m.gguf", *reversed(SHARDS)]
CHECKPOINT = ["README.md", "config.json", "tokenizer.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("a/b", GGUFS, ["m-q4_k_m.gguf"]),
        ("a/b", GGUFS[:4], ["m-Q8_0.gguf"]),
        ("a/b", ["imatrix.gguf", "mmproj-Q8_0.gguf", "z-Q3_K.gguf", "z-Q2_K.gguf"], ["z-Q2_K.gguf"]),
        ("a/b", ["mtp-m-Q4_K_M.gguf", "m-MTP-Q8_0.gguf"], ["m-MTP-Q8_0.gguf"]),
        ("a/b:q8_0", GGUFS, ["m-Q8_0.gguf"]),
        ("a/b:F16", GGUFS, ["x.f16.gguf"]),
        ("a/b:Q6_K", GGUFS, SHARDS),
        ("a/b:Q4_K_XL", ["m-UD-Q4_K_XL.gguf"], ["m-UD-Q4_K_XL.gguf"]),
        ("a/b", CHECKPOINT, ["config.json", "tokenizer.json"]),
        ("a/b", CHECKPOINT + GGUFS, ["m-q4_k_m.gguf"]),
        ("a/b:Q4_0", CHECKPOINT + GGUFS, ["config.json", "tokenizer.json"]),
    ],
)
def test_choice(text: str, files: list[str], expected: list[str]) -> None:
    assert choose(HubRequest.parse(text), files).files == expected


def test_a_named_file_overrides_the_quant_and_brings_its_shards() -> None:
    assert choose(HubRequest("a/b", "Q8_0", SHARDS[1]), GGUFS).files == SHARDS


@pytest.mark.parametrize(
    ("wanted", "files", "expected"),
    [
        (HubRequest("a/b", "Q4_K"), GGUFS, "no quant Q4_K: use Q6_K, BF16, Q8_0, Q4_K_M, F16"),
        (HubRequest("a/b", "Q4_K_M"), CHECKPOINT, "use Q8_0, F16, BF16, Q4_0, F32"),
        (HubRequest("a/b", file="m.gguf"), GGUFS, "m-BF16.gguf"),
        (HubRequest("a/b"), SHARDS[:1], f"lacks the shard {SHARDS[1]}"),
        (HubRequest("a/b"), ["mmproj-F16.gguf", "pytorch_model.bin"], "no GGUF or safetensors"),
    ],
)
def test_a_refusal_says_what_exists(wanted: HubRequest, files: list[str], expected: str) -> None:
    assert expected in refusal(choose, wanted, files)


@pytest.mark.parametrize("text", ["a/b/c", "../b", "https://huggingface.co/a/b", "a b", "a/"])
def test_malformed_names(text: str) -> None:
    assert "OWNER/NAME" in refusal(HubRequest.parse, text)


def test_the_projector_is_the_nearest_in_folder_and_then_in_bits() -> None:
    files = ["m-F16.gguf", "m-Q4_0.gguf", "big/m-Q6_K.gguf", "big/mmproj-F32.gguf", "other/m-Q2_K.gguf"]
    files += ["mmproj-m-f16.gguf", "mmproj-m-Q8_0.gguf"]
    chosen = [choose(HubRequest("a/b", quant), files).projector for quant in ("F16", "Q4_0", "Q6_K", "Q2_K")]
    assert chosen == ["mmproj-m-f16.gguf", "mmproj-m-Q8_0.gguf", "big/mmproj-F32.gguf", "mmproj-m-Q8_0.gguf"]
