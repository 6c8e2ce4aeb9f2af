"""Full-size tokenizers for the tiny checkpoints, rebuilt from the vocabularies in the engine's models/ folder.

The engine's converter accepts only tokenizers that it recognises, and wants tokenizer.model for SentencePiece.
"""

import json
from pathlib import Path
from typing import Any

import gguf
import transformers
from gguf import TokenType
from sentencepiece import sentencepiece_model_pb2 as sentencepiece
from tokenizers import AddedToken
from tokenizers.processors import TemplateProcessing
from transformers.tokenization_utils_base import generate_merges

# Gemma 4's is Gemma 3's with other markers.
_FILES = {"qwen2": "qwen2", "gemma": "gemma-4", "phi3": "phi-3", "gpt2": "gpt-2", "xlm-roberta": "nomic-bert-moe"}
_TEMPLATE = "{% for message in messages %}START{{ message.role }}\n{{ message.content }}END\n{% endfor %}"
_TEMPLATE += "{% if add_generation_prompt %}STARTassistant\n{% endif %}"


def write_tokenizer(name: str, models: Path, folder: Path, appends_end: bool) -> int:
    """Returns the number of tokens."""
    fields = gguf.GGUFReader(models / f"ggml-vocab-{_FILES[name]}.gguf").fields
    keys = {key.removeprefix("tokenizer.ggml."): field.contents() for key, field in fields.items()}
    tokenizer = _BUILDERS[name](keys, folder)
    if appends_end:  # as Qwen3-Embedding's does, though its eos_token is another
        end = ("<|endoftext|>", tokenizer.convert_tokens_to_ids("<|endoftext|>"))
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(f"$A {end[0]}", special_tokens=[end])
    tokenizer.save_pretrained(folder)
    if name == "phi3":  # the published file says so, and without it the converter adds <s>
        settings = folder / "tokenizer_config.json"
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"add_bos_token": False}))
    return len(tokenizer)


def _bpe(keys: dict[str, Any], size: int) -> dict[str, Any]:
    vocab = {text: index for index, text in enumerate(keys["tokens"][:size])}
    if "merges" in keys:
        return {"vocab": vocab, "merges": [tuple(pair.split(" ")) for pair in keys["merges"]]}
    return {"vocab": vocab, "merges": generate_merges(vocab, dict(zip(vocab, keys["scores"], strict=False)))}


def _with_markers(tokenizer: Any, markers: list[str], rstrip: bool = False) -> Any:
    tokenizer.add_tokens([AddedToken(text, special=True, normalized=False, rstrip=rstrip) for text in markers], True)
    tokenizer.chat_template = _TEMPLATE.replace("START", markers[0]).replace("END", markers[-1])
    return tokenizer


def _write_model(folder: Path, tokens: list[str], scores: list[float], controls: list[str]) -> None:
    model = sentencepiece.ModelProto()
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    kinds = dict.fromkeys(controls, TokenType.CONTROL) | {"<unk>": TokenType.UNKNOWN}
    kinds |= {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
    for text, score in zip(tokens, scores, strict=False):
        model.pieces.add(piece=text, score=score, type=kinds.get(text, TokenType.NORMAL))
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())


def _qwen2(keys: dict[str, Any], folder: Path) -> Any:
    tokenizer = transformers.Qwen2Tokenizer(**_bpe(keys, 151_643), unk_token=None)
    _with_markers(tokenizer, ["<|im_start|>", "<|im_end|>"]).eos_token = "<|im_end|>"
    return tokenizer


def _gemma(keys: dict[str, Any], folder: Path) -> Any:
    keys["tokens"][105:107] = markers = ["<start_of_turn>", "<end_of_turn>"]
    _write_model(folder, keys["tokens"], [-index for index in range(len(keys["tokens"]))], ["<pad>", "<eos>", "<bos>"])
    tokenizer = transformers.GemmaTokenizer(**_bpe(keys, 262_144), add_bos_token=True)
    runs = [character * count for character in "\n\t\N{LOWER ONE EIGHTH BLOCK}" for count in range(2, 32)]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["\n", "\t", *runs]])
    return _with_markers(tokenizer, markers)


def _phi3(keys: dict[str, Any], folder: Path) -> Any:
    _write_model(folder, keys["tokens"][:32_000], keys["scores"], ["<s>", "</s>"])
    tokenizer = transformers.LlamaTokenizer(**_bpe(keys, 32_000), legacy=True, add_bos_token=False)
    tokenizer.add_special_tokens({"eos_token": "<|endoftext|>"})
    return _with_markers(tokenizer, ["<|user|>", "<|assistant|>", "<|end|>"], rstrip=True)


def _gpt2(keys: dict[str, Any], folder: Path) -> Any:
    return transformers.GPT2Tokenizer(**_bpe(keys, 50_257))


def _xlm_roberta(keys: dict[str, Any], folder: Path) -> Any:
    vocab = list(zip(keys["tokens"], keys["scores"], strict=True))[:250_002]
    return transformers.XLMRobertaTokenizer(vocab, _spm_precompiled_charsmap=bytes(keys["precompiled_charsmap"]))


_BUILDERS = {"qwen2": _qwen2, "gemma": _gemma, "phi3": _phi3, "gpt2": _gpt2, "xlm-roberta": _xlm_roberta}
