"""What a model's files say about it before it is loaded."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from slotwise.server.decisions.table import TYPES
from slotwise.server.errors import StartupError
from slotwise.server.models.gguf_file import shard_paths
from slotwise.server.models.gguf_metadata import read_metadata
from slotwise.server.models.importer import checkpoint

Use = Literal["chat", "embeddings", "reranking", "decisions"]

_RANK_POOLING = 4
_TENSOR_NAMES_WITHIN = 32 << 20  # bytes; they follow the vocabulary


@dataclass(frozen=True, slots=True)
class Preview:
    purpose: Use = "chat"
    outputs: tuple[str, ...] = ("text",)
    context_length: int = 0
    is_encoder: bool = False  # it could not write text, whatever the flags
    sees: bool = False  # with no projector named
    problem: str = ""  # why it cannot load, for as long as its file has this stamp
    stamp: int = 0


def preview(path: Path | None) -> Preview:
    stamp = file_stamp(path)
    try:
        return Preview() if path is None else _of_checkpoint(path) if path.is_dir() else _of_gguf(path)
    except OSError as error:
        return Preview(problem=f"cannot read {str(path)!r}: {error.strerror}", stamp=stamp)
    except StartupError as error:
        return Preview(problem=str(error), stamp=stamp)


def file_stamp(path: Path | None) -> int:
    """Changes when the file does, or any of its shards."""
    with contextlib.suppress(OSError, StartupError):
        return sum(shard.stat().st_ctime_ns for shard in shard_paths(path)) if path else 0
    return 0


def _of_gguf(path: Path) -> Preview:
    values = read_metadata(path).values
    prefix = f"{values.get('general.architecture')}."
    length, pooling = values.get(f"{prefix}context_length", 0), values.get(f"{prefix}pooling_type")
    if kind := str(values.get(f"{prefix}decision.type", "")):
        chats = kind in TYPES and TYPES[kind][1].generates
        return Preview("decisions", ("text", "decisions") if chats else ("decisions",), length)
    is_encoder = values.get(f"{prefix}attention.causal") is False
    if pooling == _RANK_POOLING or (is_encoder and not pooling and _has_classifier(path)):
        return Preview("reranking", context_length=length, is_encoder=is_encoder)
    return Preview("embeddings" if pooling or is_encoder else "chat", context_length=length, is_encoder=is_encoder)


def _has_classifier(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_TENSOR_NAMES_WITHIN)
    return any(len(name).to_bytes(8, "little") + name in start for name in (b"cls.weight", b"cls.output.weight"))


def _of_checkpoint(folder: Path) -> Preview:
    config = checkpoint.read_json(folder / checkpoint.CONFIG)
    is_encoder = checkpoint.is_encoder(config)
    purpose: Use = "embeddings" if is_encoder or checkpoint.is_embedder(folder) else "chat"
    classifies = is_encoder and "ForSequenceClassification" in str(config.get("architectures"))
    if classifies or checkpoint.is_qwen3_reranker(folder):
        purpose = "reranking"
    return Preview(purpose, ("text",), checkpoint.context_length(config), is_encoder, checkpoint.has_projector(folder))
