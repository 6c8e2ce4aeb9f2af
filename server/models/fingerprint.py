"""Identifies a model file by its content, quickly enough to do at every start."""

import hashlib
from pathlib import Path

from slotwise.server.models.gguf_file import shard_paths

# Stored files name their model by this digest, so these sizes are part of their format.
_HEAD = 1 << 20
_SAMPLES, _SAMPLE = 256, 4096


def file_fingerprint(path: Path) -> str:
    """A digest of the file's size, its head, and samples from all over it; and of its other shards."""
    digest = hashlib.sha256()
    for shard in shard_paths(path):
        size = shard.stat().st_size
        with shard.open("rb") as file:
            digest.update(size.to_bytes(8) + file.read(_HEAD))
            for sample in range(1, _SAMPLES + 1):
                file.seek(max(0, size * sample // _SAMPLES - _SAMPLE))
                digest.update(file.read(_SAMPLE))
    return digest.hexdigest()[:32]
