"""tokenizer.json -> the engine's tokenizer keys, for XLM-RoBERTa's SentencePiece Unigram."""

import base64

from gguf import TokenType

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Metadata, Unconvertible
from slotwise.server.models.importer.pretokenizers import steps
from slotwise.server.models.importer.special_tokens import special_tokens
from slotwise.server.models.importer.vocabulary import token_table

_USUAL_SETTINGS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
    "add_eos_token": True,
}
_NEVER_CHOSEN = -10_000.0  # the score of a token that only pads the table


def is_unigram(tokenizer: Json) -> bool:
    return isinstance(tokenizer["model"].get("vocab"), list)  # older files do not name their type


def unigram_metadata(tokenizer: Json, settings: Json, config: Json) -> Metadata:
    model = tokenizer["model"]
    if model.get("byte_fallback"):
        raise Unconvertible("its Unigram tokenizer falls back to bytes, which the engine's does not")
    ids = {text: index for index, (text, _) in enumerate(model["vocab"])}
    tokens, types = token_table(tokenizer | {"model": {"vocab": ids}}, settings, int(config["vocab_size"]))
    types[model["unk_id"]] = TokenType.UNKNOWN
    scores = [float(score) for _, score in model["vocab"]]
    named = _USUAL_SETTINGS | settings | {"unk_token": tokens[model["unk_id"]]}
    keys = special_tokens(tokenizer, named, config, tokens, bos_by_default=True) | _normalizer(tokenizer)
    keys |= {
        "model": "t5",
        "pre": "default",
        "tokens": tokens,
        "scores": scores + [_NEVER_CHOSEN] * (len(tokens) - len(scores)),
        "token_type": [int(kind) for kind in types],
        "token_type_count": int(config.get("type_vocab_size", 2)),
        "add_sep_token": "seperator_token_id" in keys,  # a pair is <s> first </s></s> second </s>
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def _normalizer(tokenizer: Json) -> Metadata:
    """SentencePiece's own settings, out of the steps that various versions of transformers turned them into."""
    keys: Metadata = {"remove_extra_whitespaces": False}
    for step in steps(tokenizer.get("normalizer")) + steps(tokenizer.get("pre_tokenizer")):
        match step:
            case {"type": "Precompiled", "precompiled_charsmap": table}:
                if table:
                    keys["precompiled_charsmap"] = base64.b64decode(table)
            case {"type": "WhitespaceSplit" | "Strip"} | {"type": "Replace", "pattern": {"Regex": " {2,}"}}:
                keys["remove_extra_whitespaces"] = True
            case {"type": "Metaspace"}:
                keys["add_space_prefix"] = step.get("prepend_scheme") != "never" and step.get("add_prefix_space", True)
            case _:
                raise Unconvertible(f"its Unigram tokenizer has a {step['type']} step that the engine lacks")
    if "add_space_prefix" not in keys:
        raise Unconvertible("its Unigram tokenizer does not mark spaces as SentencePiece does")
    return keys
