"""Identifies a model file by its content, quickly enough to do at every start."""

import contextlib
import hashlib
import logging
from pathlib import Path

from slotwise.server.models.cache import cache_dir
from slotwise.server.models.gguf_file import shard_paths

log = logging.getLogger("slotwise")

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


def content_digest(path: Path) -> str:
    """A digest of every byte of the file and its other shards. Each is read again only after it has changed."""
    return hashlib.sha256(b"".join(map(_remembered_digest, shard_paths(path)))).hexdigest()[:32]


def identity_digest(path: Path) -> str:
    """Changes whenever the file or its other shards do, and reads none of them. A copy has another."""
    return hashlib.sha256("".join(map(_identity, shard_paths(path))).encode()).hexdigest()[:32]


def _identity(path: Path) -> str:
    status = path.stat()
    identity = repr((path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return hashlib.sha256(identity.encode()).hexdigest()


def _remembered_digest(path: Path) -> bytes:
    note = cache_dir() / "digests" / _identity(path)
    with contextlib.suppress(OSError):
        if len(digest := note.read_bytes()) == hashlib.sha256().digest_size:
            return digest
    log.info("reading all of %s once, to tell its stored prefixes from another model's", path.name)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    with contextlib.suppress(OSError):  # it is only read again at the next start
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(digest)
    return digest
