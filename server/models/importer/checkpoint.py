"""The files of a checkpoint folder, as transformers saves them."""

import json
from pathlib import Path
from typing import Any

from slotwise.server.errors import StartupError

Json = dict[str, Any]

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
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
    GENERATION_CONFIG,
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
    config = read_json(folder / CONFIG)
    return "vision_config" in config and config.get("model_type") != "gemma3"  # only Gemma's text part is converted


def is_encoder(config: Json) -> bool:
    return config.get("model_type") in ("bert", "xlm-roberta")


def is_embedder(folder: Path) -> bool:
    """Whether it is a language model that sentence-transformers has made into an embedding model."""
    return read_json(folder / CONFIG).get("model_type") in ("qwen2", "qwen3") and (folder / MODULES).is_file()


def context_length(config: Json) -> int:
    """0 if it is not given."""
    text = inner if isinstance(inner := config.get("text_config"), dict) else config
    length, padding = text.get("max_position_embeddings", text.get("n_positions")), config.get("pad_token_id", 1)
    if not isinstance(length, int):
        return 0
    # XLM-RoBERTa numbers its positions on from the padding's id.
    return length - padding - 1 if config.get("model_type") == "xlm-roberta" and isinstance(padding, int) else length


def is_qwen3_reranker(folder: Path) -> bool:
    """Its files are those of a chat model, so only its name tells: the folder's, or that of a downloaded repository."""
    named = folder.parent.parent if folder.parent.name == "snapshots" else folder
    return "qwen3-reranker" in named.name.lower() and read_json(folder / CONFIG).get("model_type") == "qwen3"


def usual_files(folder: Path) -> set[str]:
    """Those that such a checkpoint is likely to have, but that another tool may not have downloaded."""
    pools = is_encoder(read_json(folder / CONFIG)) or is_embedder(folder)
    return {TOKENIZER_CONFIG, *[PREPROCESSOR] * has_projector(folder), *[MODULES, POOLING] * pools}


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
