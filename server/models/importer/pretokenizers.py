"""Name a byte-level tokenizer's word splitting as the engine knows it.

A GGUF carries only that name, and a wrong one gives wrong tokens silently, so an unknown one is refused.
"""

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Unconvertible

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = _CONTRACTION + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
TEKKEN = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
_O200K = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?|"
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _SPACES
)
DIGIT = r"\p{N}"

# The patterns in order, and whether a word that is in the vocabulary skips merging.
_NAMES: dict[tuple[tuple[str, ...], bool], str] = {
    ((GPT2,), False): "gpt-2",
    ((DIGIT, GPT2), False): "smollm",
    ((LLAMA3,), True): "llama-bpe",
    ((LLAMA3,), False): "smaug-bpe",
    ((QWEN2,), False): "qwen2",
    ((TEKKEN,), True): "tekken",
    ((_O200K,), False): "gpt-4o",
}


def pretokenizer_name(tokenizer: Json) -> str:
    stages = steps(tokenizer.get("pre_tokenizer"))
    patterns = tuple(pattern for stage in stages for pattern in _patterns(stage))
    name = _NAMES.get((patterns, bool(tokenizer["model"].get("ignore_merges"))))
    if not name:
        raise Unconvertible(f"its pre-tokenizer ({' + '.join(s['type'] for s in stages)}) is not one we know")
    return name


def steps(component: Json | None) -> list[Json]:
    """A normalizer, pre-tokenizer or post-processor as a flat list."""
    if not component:
        return []
    if component["type"] != "Sequence":
        return [component]
    parts = component.get("normalizers") or component.get("pretokenizers") or component.get("processors")
    return [step for part in parts or [] for step in steps(part)]


def _patterns(stage: Json) -> list[str]:
    match stage:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [GPT2] if stage.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": True}:
            return [DIGIT]
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return [pattern]
        # Keeping only the matches comes to the same, since every pattern here matches all of any text.
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Removed", "invert": True}:
            return [pattern] if pattern != DIGIT else ["unknown"]
    return ["unknown"]
