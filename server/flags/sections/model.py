"""Which model to serve."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from slotwise.server.flags.spec import boolean, comma_list, integer, number, one_of, option, switch

Value = int | float | bool | str

_TYPES: dict[str, Callable[[str], Value]] = {"int": integer(-(2**63), 2**63 - 1), "float": number, "bool": boolean}
_LONGEST_TEXT = 127  # bytes in the engine's fields for a key and a string


def _overrides(text: str) -> tuple[tuple[str, Value], ...]:
    overrides = []
    for item in re.split(r",(?=[\w.-]+=)", text):  # a string may hold commas
        if not (match := re.fullmatch(r"([^=]+)=(int|float|bool|str):(.*)", item, re.DOTALL)):
            raise ValueError("expected KEY=TYPE:VALUE, where TYPE is int, float, bool or str")
        key, kind, value = match.groups()
        if max(len(key.encode()), len(value.encode())) > _LONGEST_TEXT:
            raise ValueError(f"a key or a value holds at most {_LONGEST_TEXT} bytes")
        overrides.append((key, _TYPES.get(kind, str)(value)))
    return tuple(overrides)


def _scaled_files(text: str) -> tuple[tuple[Path, float], ...]:
    pairs = [item.rpartition(":") for item in comma_list(text)]
    if not all(name for name, _, _ in pairs):
        raise ValueError("expected FILE:SCALE")
    return tuple((Path(name), number(scale)) for name, _, scale in pairs)


# fmt: off
@dataclass(frozen=True)
class ModelFlags:
    """Model"""

    model: str = option("-m --model PATH", str, "",
        "a GGUF file, a safetensors folder, or a name that `slotwise models` lists", "MODEL")
    hf_repo: str = option("-hf -hfr --hf-repo REPO[:QUANT]", str, "",
        "a Hugging Face repository with GGUF or safetensors weights", "HF_REPO")
    hf_file: str = option("-hff --hf-file FILE", str, "", "the GGUF file to take from -hf", "HF_FILE")
    hf_token: str = option("-hft --hf-token TOKEN", str, "", "Hugging Face access token", "$HF_TOKEN")
    offline: bool = switch("--offline", False, "use only models that are already cached", "OFFLINE")
    weight_type: str = option("--weight-type TYPE", one_of("q8_0", "q4_0", "f16", "bf16", "f32"), "q8_0",
        "what safetensors weights are converted to: q8_0, q4_0, f16, bf16 or f32", "WEIGHT_TYPE")
    aliases: tuple[str, ...] = option("-a --alias NAMES", comma_list, (),
        "names for the model in the API, separated by commas", "ALIAS", adds=True)
    tags: tuple[str, ...] = option("--tags NAMES", comma_list, (),
        "labels that /v1/models shows, separated by commas", "TAGS", adds=True)
    metadata_overrides: tuple[tuple[str, Value], ...] = option("--override-kv KEY=TYPE:VALUE", _overrides, (),
        "replace metadata, separated by commas; the types are int, float, bool and str", adds=True)
    adapters: tuple[tuple[Path, float], ...] = option("--lora FILES",
        lambda text: tuple((Path(name), 1.0) for name in comma_list(text)), (),
        "LoRA adapters, separated by commas", adds=True)
    _scaled_adapters: tuple[()] = option("--lora-scaled FILE:SCALE", _scaled_files, (),
        "LoRA adapters with their scales, separated by commas; FILE SCALE works too",
        adds=True, into="adapters", takes_scale=True)
    adapters_start_off: bool = switch("--lora-init-without-apply", False,
        "load the adapters with a scale of 0, for requests or POST /lora-adapters to turn on")
