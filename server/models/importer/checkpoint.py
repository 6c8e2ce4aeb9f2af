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
INDEX = "model.safetensors.index.json"
SINGLE_WEIGHTS = "model.safetensors"

# All that the importer reads besides the weights.
DESCRIPTION_FILES = (CONFIG, TOKENIZER, TOKENIZER_CONFIG, TEMPLATE, TEMPLATE_JSON, INDEX)


def read_json(path: Path, optional: bool = False) -> Json:
    if not path.is_file():
        if optional:
            return {}
        raise StartupError(f"{path} is missing: get the whole checkpoint, or use a GGUF of this model")
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise StartupError(f"{path} is not valid JSON ({error}): download it again") from None
    if not isinstance(content, dict):
        raise StartupError(f"{path} does not hold a JSON object: download it again")
    return content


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
