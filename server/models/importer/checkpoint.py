"""The files of a checkpoint folder, as transformers saves them."""

import json
from pathlib import Path
from typing import Any

from slotwise.server.errors import StartupError

Json = dict[str, Any]

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
TEMPLATE = "chat_template.jinja"
TEMPLATE_JSON = "chat_template.json"
PREPROCESSOR = "preprocessor_config.json"
MODULES = "modules.json"  # this and the next are from sentence-transformers
POOLING = "1_Pooling/config.json"
INDEX = "model.safetensors.index.json"
SINGLE_WEIGHTS = "model.safetensors"

# All that the importer reads besides the weights.
DESCRIPTION_FILES = (
    CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    TEMPLATE,
    TEMPLATE_JSON,
    PREPROCESSOR,
    MODULES,
    POOLING,
    INDEX,
)


def read_json(path: Path, optional: bool = False) -> Json:
    if not path.is_file():
        if optional:
            return {}
        raise StartupError(f"{path} is missing: get the whole checkpoint, or use a GGUF of this model")
    if not isinstance(content := _parse(path), dict):
        raise StartupError(f"{path} does not hold a JSON object: download it again")
    return content


def read_json_list(path: Path) -> list[Json]:
    if not isinstance(content := _parse(path) if path.is_file() else [], list):
        raise StartupError(f"{path} does not hold a JSON list: download it again")
    return content


def _parse(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise StartupError(f"{path} is not valid JSON ({error}): download it again") from None


def has_projector(folder: Path) -> bool:
    return "vision_config" in read_json(folder / CONFIG)


def usual_files(folder: Path) -> set[str]:
    """Those that such a checkpoint is likely to have, but that another tool may not have downloaded."""
    is_bert = read_json(folder / CONFIG).get("model_type") == "bert"
    return {TOKENIZER_CONFIG, *[PREPROCESSOR] * has_projector(folder), *[MODULES, POOLING] * is_bert}


def weight_names(folder: Path) -> list[str]:
    """The weight files that should be in `folder`. Others, like Mistral's consolidated copy, are ignored."""
    if (folder / SINGLE_WEIGHTS).is_file() or not (folder / INDEX).is_file():
        return [SINGLE_WEIGHTS]
    shards = read_json(folder / INDEX).get("weight_map")
    names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
    if not names or any(Path(name).name != name for name in names):
        raise StartupError(f"{folder / INDEX} does not list shards in its own folder: download it again")
    return names


def source_files(folder: Path) -> list[Path]:
    """Every file that a conversion depends on."""
    if not any((folder / name).is_file() for name in (SINGLE_WEIGHTS, INDEX)):
        if gguf := min(folder.glob("*.gguf"), default=None):
            raise StartupError(f"{folder} is a folder of GGUF files: pass one, such as {gguf}")
        raise StartupError(f"{folder} has no {SINGLE_WEIGHTS}: pass a safetensors folder or a GGUF file")
    weights = [folder / name for name in weight_names(folder)]
    for path in weights:
        if not path.is_file():
            raise StartupError(f"shard {path} is missing: put all {len(weights)} shards in one folder")
    return weights + [folder / name for name in DESCRIPTION_FILES if (folder / name).is_file()]
