"""Identifies a model file by its content, quickly enough to do at every start."""

import hashlib
import re
from pathlib import Path

# Stored files name their model by this digest, so these sizes are part of their format.
_HEAD = 1 << 20
_SAMPLES, _SAMPLE = 256, 4096


def file_fingerprint(path: Path) -> str:
    """A digest of the file's size, its head, and samples from all over it; and of its other shards."""
    digest = hashlib.sha256()
    split = re.fullmatch(r"(.*-)00001(-of-(\d{5})\.gguf)", path.name)
    shards = [path.with_name(f"{split[1]}{n:05}{split[2]}") for n in range(1, int(split[3]) + 1)] if split else [path]
    for shard in shards:
        size = shard.stat().st_size
        with shard.open("rb") as file:
            digest.update(size.to_bytes(8) + file.read(_HEAD))
            for sample in range(1, _SAMPLES + 1):
                file.seek(max(0, size * sample // _SAMPLES - _SAMPLE))
                digest.update(file.read(_SAMPLE))
    return digest.hexdigest()[:32]
