"""A generous guess at the memory that settings need, cheap enough for every start."""

import math
import struct
from collections.abc import Iterable
from pathlib import Path

from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import context_options
from slotwise.server.loading.purpose import Purpose
from slotwise.server.models.gguf_file import HEAD_BYTES, shard_paths
from slotwise.slots.llama.step.context import pool_and_window

_UINT32, _STRING = 4, 8


def generous_bound(settings: Settings, path: Path, projector: Path | None) -> float:
    """Every layer counts as full attention, and the sum is doubled. Infinite if the header is unusual."""
    head = _Head(path)
    layers, length, heads = map(head.count, ("block_count", "context_length", "attention.head_count"))
    if not (layers and length and heads) or settings.metadata_overrides:
        return math.inf
    head_width = head.count("attention.key_length") or head.count("embedding_length") // heads
    number = 4 if "f32" in (settings.cache_type_k, settings.cache_type_v) else 2
    cell = 2 * layers * (head.count("attention.head_count_kv") or heads) * head_width * number
    scores = 4 * settings.ubatch_size * (heads if settings.flash_attn == "off" else 1)
    cells, _ = pool_and_window(context_options(settings, Purpose()), length)
    files = [*shard_paths(path), *(path for path, _ in settings.adapters), projector]
    return 2 * (size_of_files(files) + cells * (cell + scores))


def size_of_files(paths: Iterable[Path | None]) -> int:
    return sum(path.stat().st_size for path in paths if path and path.is_file())


class _Head:
    """The start of a GGUF file, searched for keys: parsing all of its header would take tens of milliseconds."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._data = file.read(HEAD_BYTES)
        value = self._after(b"general.architecture", _STRING)
        self._architecture = value[8 : 8 + int.from_bytes(value[:8], "little")]

    def count(self, key: str) -> int:
        return int.from_bytes(self._after(b"%s.%s" % (self._architecture, key.encode()), _UINT32)[:4], "little")

    def _after(self, key: bytes, kind: int) -> bytes:
        return self._data.partition(struct.pack("<Q", len(key)) + key + struct.pack("<I", kind))[2]
