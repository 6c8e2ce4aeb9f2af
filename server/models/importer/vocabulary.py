"""tokenizer.json -> the engine's tokenizer keys, for byte-level and SentencePiece-style BPE."""

import re
from pathlib import Path

from gguf import TokenType

from slotwise.server.models.importer.checkpoint import TOKENIZER, TOKENIZER_CONFIG, Json, read_json
from slotwise.server.models.importer.model import Metadata, Unconvertible
from slotwise.server.models.importer.pretokenizers import pretokenizer_name, steps
from slotwise.server.models.importer.special_tokens import chat_templates, end_tokens, special_tokens

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # how SentencePiece writes a space
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
# Fine-tunes often add turn markers without flagging them as special.
_MARKER = re.compile(r"<[|\uff5c].*[|\uff5c]>|<pad>|<mask>|<unused\d*>")
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
# Gemma's. It never splits, since the spaces are marked by then.
_SPLIT_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}


def read_tokenizer(folder: Path) -> tuple[Json, Json]:
    """The tokenizer and its settings."""
    if not (folder / TOKENIZER).is_file():
        raise Unconvertible(f"it has no {TOKENIZER}")
    return read_json(folder / TOKENIZER), read_json(folder / TOKENIZER_CONFIG, optional=True)


def tokenizer_metadata(folder: Path, config: Json, strict: bool = False) -> Metadata:
    """With `strict`, transformers' defaults hold where the files say nothing, and every end token is named."""
    tokenizer, settings = read_tokenizer(folder)
    if (kind := tokenizer["model"].get("type", "BPE")) != "BPE":
        raise Unconvertible(f"its tokenizer is {kind}, not BPE")

    tokens, types = token_table(tokenizer, settings, int(config["vocab_size"]))
    byte_level = any(step["type"] == "ByteLevel" for step in steps(tokenizer.get("pre_tokenizer")))
    keys = _byte_level(tokenizer) if byte_level else _sentencepiece(tokenizer, settings, tokens, types)
    keys |= {"tokens": tokens, "token_type": [int(kind) for kind in types]}
    keys |= special_tokens(tokenizer, settings, config, tokens, bos_by_default=not (byte_level or strict))
    if strict:
        keys |= {"clean_spaces": False} | end_tokens(folder, tokenizer, config, tokens, keys.get("eos_token_id"))
    if isinstance(clean := settings.get("clean_up_tokenization_spaces"), bool):
        keys["clean_spaces"] = clean
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | chat_templates(folder, settings)


def token_table(tokenizer: Json, settings: Json, size: int) -> tuple[list[str], list[TokenType]]:
    """One entry for each row of the embedding, which is often padded beyond the last token."""
    entries = {index: (text, TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    if max(entries) >= size:
        raise Unconvertible(f"its tokenizer has {max(entries) + 1} tokens, but its embedding only {size}")
    added = {token["id"]: token for token in tokenizer.get("added_tokens") or []}
    added |= {int(index): token for index, token in (settings.get("added_tokens_decoder") or {}).items()}
    for index, token in added.items():
        text = token["content"]
        if token.get("special") or _MARKER.fullmatch(text):
            entries[index] = text, TokenType.CONTROL
        else:  # the engine looks for these in raw text
            entries[index] = text.replace(SPACE, " "), TokenType.USER_DEFINED
    table = [entries.get(index) or (f"[PAD{index}]", TokenType.UNUSED) for index in range(size)]
    return [text for text, _ in table], [kind for _, kind in table]


def _byte_level(tokenizer: Json) -> Metadata:
    keys: Metadata = {
        "model": "gpt2",
        "pre": pretokenizer_name(tokenizer),
        "merges": [" ".join(pair) for pair in _merges(tokenizer)],
        "add_space_prefix": False,
    }
    for step in steps(tokenizer.get("normalizer")):
        if step["type"] != "NFC":
            raise Unconvertible(f"its tokenizer normalises text with {step['type']}")
        keys["normalizer.nfc"] = True
    return keys


def _sentencepiece(tokenizer: Json, settings: Json, tokens: list[str], types: list[TokenType]) -> Metadata:
    """Also marks the byte tokens in `types`."""
    byte_tokens = [index for index, text in enumerate(tokens) if _BYTE_TOKEN.fullmatch(text)]
    if not tokenizer["model"].get("byte_fallback") or len(byte_tokens) != 256:
        raise Unconvertible("its tokenizer is neither byte-level nor SentencePiece with byte fallback")
    for index in byte_tokens:
        types[index] = TokenType.BYTE

    # The engine joins the pair whose result scores highest, so a token scores by its earliest merge.
    merges = _merges(tokenizer)
    rank: dict[str, int] = {}
    for position, pair in enumerate(merges):
        rank.setdefault("".join(pair), position)
    return {
        "model": "llama",
        "pre": "default",
        "scores": [-float(rank.get(text, len(merges))) for text in tokens],
        "add_space_prefix": _adds_space_prefix(tokenizer, settings),
    }


def _adds_space_prefix(tokenizer: Json, settings: Json) -> bool:
    prefix = False
    for step in steps(tokenizer.get("normalizer")) + steps(tokenizer.get("pre_tokenizer")):
        if step["type"] == "Metaspace":
            prefix |= step.get("prepend_scheme") != "never" and step.get("add_prefix_space", True)
        elif step == {"type": "Prepend", "prepend": SPACE}:
            prefix = True
        elif step not in (_MARK_SPACES, _SPLIT_AT_SPACES):
            raise Unconvertible(f"its SentencePiece tokenizer has a {step['type']} step that the engine lacks")
    stated = settings.get("add_prefix_space")
    return stated if isinstance(stated, bool) else prefix


def _merges(tokenizer: Json) -> list[list[str]]:
    """Older files write each pair as one string."""
    return [pair.split(" ") if isinstance(pair, str) else pair for pair in tokenizer["model"]["merges"]]
