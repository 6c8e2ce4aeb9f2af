"""What a model's files say about it: a GGUF file, or a folder of safetensors that is converted when it loads."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from slotwise.server.models.fingerprint import file_fingerprint
from slotwise.server.models.gguf_file import shard_paths
from slotwise.server.models.gguf_metadata import Metadata, read_metadata
from slotwise.server.models.importer import checkpoint
from slotwise.server.models.importer.safetensors import list_tensors
from slotwise.server.models.importer.special_tokens import chat_templates

_SHORT_ARRAY = 16  # items


@dataclass(frozen=True, slots=True)
class Facts:
    """The defaults are those of a model that has yet to be downloaded."""

    metadata: Metadata = field(default_factory=lambda: Metadata({}, 0, False))
    format: str = ""
    quant: str = ""
    size: int = 0
    fingerprint: str = ""
    changed: float = 0

    @property
    def digest(self) -> str:
        """Ollama's is of a manifest, and has 64 digits."""
        return hashlib.sha256(self.fingerprint.encode()).hexdigest()


def read_facts(path: Path) -> Facts:
    """Raises StartupError or OSError for files that could not be loaded either."""
    return _read(path, path.stat().st_mtime)


@lru_cache(1024)
def _read(path: Path, changed: float) -> Facts:
    if path.is_dir():
        files = [path / name for name in checkpoint.weight_names(path)]
        tensors = list_tensors(files).values()
        metadata = Metadata(_as_gguf_keys(path), sum(math.prod(tensor.shape) for tensor in tensors), False)
        kind, quant = "safetensors", next((tensor.dtype for tensor in tensors if len(tensor.shape) > 1), "")
    else:
        files, metadata = shard_paths(path), read_metadata(path, _SHORT_ARRAY)
        kind, quant = "gguf", metadata.quant
    size = sum(file.stat().st_size for file in files)
    return Facts(metadata, kind, quant, size, file_fingerprint(files[0]), changed)


def _as_gguf_keys(folder: Path) -> dict[str, object]:
    config = checkpoint.read_json(folder / checkpoint.CONFIG)
    config = text if isinstance(text := config.get("text_config"), dict) else config
    family = config.get("model_type", "")
    return {
        "general.architecture": family,
        f"{family}.context_length": checkpoint.context_length(config),
        f"{family}.embedding_length": config.get("hidden_size", config.get("n_embd", 0)),
        **chat_templates(folder, checkpoint.read_json(folder / checkpoint.TOKENIZER_CONFIG, optional=True)),
    }
