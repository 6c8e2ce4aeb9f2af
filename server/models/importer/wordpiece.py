"""tokenizer.json -> the engine's tokenizer keys, for BERT's WordPiece."""

from pathlib import Path

from gguf import TokenType

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Metadata, Unconvertible
from slotwise.server.models.importer.special_tokens import special_tokens
from slotwise.server.models.importer.vocabulary import SPACE, read_tokenizer, token_table


def wordpiece_metadata(folder: Path, config: Json, spare_tokens: int = 0) -> Metadata:
    """`spare_tokens` more ids follow the real ones. No text leads to them."""
    tokenizer, settings = read_tokenizer(folder)
    model, normalizer = tokenizer["model"], tokenizer.get("normalizer") or {}
    if (kind := model.get("type", "WordPiece")) != "WordPiece":
        raise Unconvertible(f"its tokenizer is {kind}, not WordPiece")
    if (normalizer.get("type"), tokenizer["pre_tokenizer"]["type"]) != ("BertNormalizer", "BertPreTokenizer"):
        raise Unconvertible("its WordPiece tokenizer does not split words as BERT's does")

    tokens, types = token_table(tokenizer, settings, int(config["vocab_size"]))
    names = {"unk_token": model["unk_token"], "sep_token": "[SEP]", "pad_token": "[PAD]", "mask_token": "[MASK]"}
    keys = special_tokens(tokenizer, names | settings, config, tokens, bos_by_default=True)
    if not keys.keys() >= {"bos_token_id", "seperator_token_id", "unknown_token_id"}:
        raise Unconvertible("its tokenizer lacks one of [CLS], [SEP] and [UNK]")

    # The engine marks the pieces that start a word, and WordPiece those that continue one.
    continuing = model.get("continuing_subword_prefix", "##")
    for index, text in enumerate(tokens):
        if types[index] is TokenType.NORMAL:
            tokens[index] = text.removeprefix(continuing) if text.startswith(continuing) else SPACE + text
    keys |= {
        "model": "bert",
        "tokens": tokens + [f"[PAD{len(tokens) + index}]" for index in range(spare_tokens)],
        "token_type": [int(kind) for kind in types] + [int(TokenType.UNUSED)] * spare_tokens,
        "token_type_count": int(config.get("type_vocab_size", 2)),
        "add_sep_token": False,  # one [SEP] stands between a pair, and it is the first text's own end
        "normalizer.lowercase": bool(settings.get("do_lower_case", normalizer.get("lowercase", True))),
    }
    if isinstance(strips := normalizer.get("strip_accents"), bool):
        keys["normalizer.strip_accents"] = strips
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
