"""Which tokens frame a text, and the chat templates that use them."""

import re
from pathlib import Path

from slotwise.server.models.importer.checkpoint import GENERATION_CONFIG, TEMPLATE, TEMPLATE_JSON, Json, read_json
from slotwise.server.models.importer.model import Metadata
from slotwise.server.models.importer.pretokenizers import steps

# transformers' name -> the engine's, whose spelling of "separator" is part of the format.
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator", "mask": "mask"}


def special_tokens(tokenizer: Json, settings: Json, config: Json, tokens: list[str], bos_by_default: bool) -> Metadata:
    ids = {text: index for index, text in enumerate(tokens)}
    frame = _frame(tokenizer)
    keys: Metadata = {}
    for role, engine_role in _ROLES.items():
        named = settings.get(f"{role}_token") or frame.get(role)
        text = named["content"] if isinstance(named, dict) else named
        # The tokenizer's word comes first: fine-tunes change it and leave config.json behind.
        index = ids.get(text or "", config.get(f"{role}_token_id"))
        if isinstance(index, list) and index:
            index = index[0]
        if isinstance(index, int) and 0 <= index < len(tokens):
            keys[f"{engine_role}_token_id"] = index
    for role, default in (("bos", bos_by_default), ("eos", False)):
        wanted = bool(frame[role] if frame else settings.get(f"add_{role}_token", default))
        # The engine aborts if told to add a token that has no id.
        keys[f"add_{role}_token"] = wanted and f"{role}_token_id" in keys
    return keys


def end_tokens(folder: Path, tokenizer: Json, config: Json, tokens: list[str], eos: object) -> Metadata:
    """The tokens that end a reply. The engine has keys for three, and knows the usual ones by their text too."""
    listed = (read_json(folder / GENERATION_CONFIG, optional=True) or config).get("eos_token_id")
    # The first is also the one that the engine appends to a text, which an embedding model may then read.
    appended = [tokens.index(text)] if (text := _frame(tokenizer).get("eos")) else []
    others = [int(index) for index in (listed if isinstance(listed, list) else [listed]) if index is not None]
    ends = dict.fromkeys([*appended, eos, *reversed(others)])
    valid = [index for index in ends if isinstance(index, int) and 0 <= index < len(tokens)]
    return dict(zip(("eos_token_id", "eot_token_id", "eom_token_id"), valid, strict=False))


def _frame(tokenizer: Json) -> dict[str, str | None]:
    """The tokens that the post-processor puts around a text. Empty if it puts none."""
    for step in steps(tokenizer.get("post_processor")):
        if step["type"] == "TemplateProcessing" and len(step["single"]) > 1:
            first, *_, last = (piece.get("SpecialToken", {}).get("id") for piece in step["single"])
            return {"bos": first, "eos": last}
    return {}


def chat_templates(folder: Path, settings: Json) -> Metadata:
    if (folder / TEMPLATE).is_file():
        return {"tokenizer.chat_template": (folder / TEMPLATE).read_text(encoding="utf-8-sig")}
    found = (read_json(folder / TEMPLATE_JSON, optional=True) or settings).get("chat_template") or []
    if isinstance(found, str):
        return {"tokenizer.chat_template": found}

    named = {re.sub(r"\W", "_", entry["name"]): entry["template"] for entry in found}
    keys: Metadata = {"tokenizer.chat_template": named.pop("default")} if "default" in named else {}
    if named:
        keys["tokenizer.chat_templates"] = sorted(named)
    return keys | {f"tokenizer.chat_template.{name}": template for name, template in named.items()}
