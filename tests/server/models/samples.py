"""Tiny models made on the spot: a random Llama checkpoint, and GGUF files that only look like models."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest

from slotwise.server.errors import StartupError
from tests.server.models.noise import noise

Json = dict[str, Any]

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
# "bc" merges before "ab", though "ab" has the lower id and comes first in "abc".
MERGES = [("b", "c"), ("a", "b"), (SPACE, "a")]
PIECES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
PIECES += [SPACE, "a", "b", "c", "ab", "bc", SPACE + "a"]

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 512,
}
CONFIG: Json = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 80,  # not a whole number of quantisation blocks
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,  # not hidden_size / heads
    "max_position_embeddings": 4096,
    "vocab_size": len(PIECES),
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "rope_scaling": LLAMA3_ROPE,
    "attention_bias": True,
    "mlp_bias": True,
    "tie_word_embeddings": False,
}


def sentencepiece_tokenizer() -> Json:
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    normalizers = [
        {"type": "Prepend", "prepend": SPACE},
        {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
    ]
    return {
        "added_tokens": [{"id": index, "content": PIECES[index], **flags} for index in range(3)],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}]},
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {piece: index for index, piece in enumerate(PIECES)},
            "merges": MERGES,
        },
    }


def write_checkpoint(folder: Path, shards: int = 1, **changes: Any) -> Path:
    """`changes` replace keys of config.json."""
    config = CONFIG | changes
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": True}
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", sentencepiece_tokenizer())
    write_json(folder / "tokenizer_config.json", settings)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")

    shapes = list(_shapes(config).items())
    if shards == 1:
        write_safetensors(folder / "model.safetensors", dict(shapes))
        return folder
    weight_map: dict[str, str] = {}
    for shard in range(shards):
        name, part = f"model-{shard + 1:05}-of-{shards:05}.safetensors", dict(shapes[shard::shards])
        write_safetensors(folder / name, part)
        weight_map |= dict.fromkeys(part, name)
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})
    return folder


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content))


def _shapes(config: Json) -> dict[str, tuple[int, ...]]:
    width, ffn, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    query, key = (config[heads] * config["head_dim"] for heads in ("num_attention_heads", "num_key_value_heads"))
    projections = {
        "self_attn.q": (query, width),
        "self_attn.k": (key, width),
        "self_attn.v": (key, width),
        "self_attn.o": (width, query),
        "mlp.gate": (ffn, width),
        "mlp.up": (ffn, width),
        "mlp.down": (width, ffn),
    }
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (vocab, width)}
    for layer in (f"model.layers.{number}" for number in range(config["num_hidden_layers"])):
        shapes |= {f"{layer}.{norm}_layernorm.weight": (width,) for norm in ("input", "post_attention")}
        shapes |= {f"{layer}.{name}_proj.weight": shape for name, shape in projections.items()}
        if config["attention_bias"]:
            shapes |= {f"{layer}.{name}_proj.bias": shape[:1] for name, shape in projections.items()}
    shapes["model.norm.weight"] = (width,)
    return shapes if config["tie_word_embeddings"] else shapes | {"lm_head.weight": (vocab, width)}


def write_safetensors(path: Path, shapes: dict[str, tuple[int, ...]], rename: Callable[[str], str] = str) -> None:
    header, data = {}, b""
    for name, shape in shapes.items():
        dtype, layout = ("F32", "<f4") if "norm" in name else ("F16", "<f2")
        values = noise(name, shape).astype(layout).tobytes()
        header[rename(name)] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def gguf_bytes(name: str = "sample", architecture: str = "llama") -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.gguf")
        writer = gguf.GGUFWriter(path, architecture)
        writer.add_name(name)
        writer.add_token_list(["a", "bc", "def"])
        writer.add_token_scores([0.0, 1.0, 2.0])
        writer.add_tensor("norm", np.ones(8, np.float32))
        writer.add_tensor("matrix", np.ones((16, 34), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()


def refusal(function: Callable[..., object], *arguments: object) -> str:
    """The one line that the user would see."""
    with pytest.raises(StartupError) as raised:
        function(*arguments)
    assert "\n" not in str(raised.value)
    return str(raised.value)
