"""A sequence outside the pool, and the file format that slot files and the disk cache share.

    "SLOTWISE"   format version (u32)   header size (u32)   header CRC-32 (u32)   header   engine state

Numbers are little-endian. The header is JSON, and holds the tokens and the state's size and CRC-32.
"""

import contextlib
import fcntl
import os
import struct
import tempfile
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from slotwise.slots.step import State
from slotwise.slots.tokens import MEDIA, Media, TokenCache

MAGIC = b"SLOTWISE"
VERSION = 1
PARTIAL_SUFFIX = ".partial"
_ABANDONED_SECONDS = 600  # for a partial file whose lock tells nothing
_PREAMBLE = struct.Struct("<8sIII")


class DamagedFile(Exception):
    pass


class NewerFile(DamagedFile):
    pass


@dataclass(slots=True, eq=False)
class Snapshot:
    cache: TokenCache
    labels: dict[str, Any]  # whose it is and what made it; the tiers and the slot files each have their own
    state: State | None = field(default=None, repr=False)
    size: int = 0  # of the state
    path: Path | None = None

    @property
    def exact(self) -> int:
        return len(self.cache)

    def made_with(self, weights: str) -> bool:
        """The label is optional: a file without it is known by its model's fingerprint alone."""
        return bool(self.labels.get("weights", weights) == weights)


def write_snapshot(path: Path, snapshot: Snapshot, state: State) -> int:
    """Write a file that only its user can read, and that is whole or absent. Returns its size."""
    media = [[start, span.digest.hex(), span.cells, span.positions] for start, span in snapshot.cache.media.items()]
    fields = {"tokens": snapshot.cache.tokens.tolist(), "media": media, "size": len(state), "crc": zlib.crc32(state)}
    header = orjson.dumps({"labels": snapshot.labels, **fields})
    descriptor, partial = tempfile.mkstemp(PARTIAL_SUFFIX, ".", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            _lock(file)
            file.write(_PREAMBLE.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header)
            file.write(state)
            file.flush()
            os.fsync(file.fileno())
            Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
    return _PREAMBLE.size + len(header) + len(state)


def remove_abandoned(folder: Path) -> None:
    """Delete what killed writers left. A living one, of any server, locks its file before the first byte."""
    for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
        with contextlib.suppress(OSError), partial.open("rb") as file:
            status = os.fstat(file.fileno())
            if time.time() - status.st_mtime > _ABANDONED_SECONDS or (status.st_size and _lock(file)):
                partial.unlink()


def _lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:  # it is held, or the file system has no locks
        return False
    return True


def read_snapshot(path: Path, with_state: bool) -> Snapshot:
    with path.open("rb") as file:
        header = _read_header(file, os.fstat(file.fileno()).st_size)
        try:
            media = {start: Media(bytes.fromhex(digest), *sizes) for start, digest, *sizes in header["media"]}
            snapshot = Snapshot(TokenCache(header["tokens"], media), dict(header["labels"]), None, header["size"], path)
            counts = [count for span in media.values() for count in (span.cells, span.positions)]
            if not isinstance(snapshot.size, int) or not all(isinstance(n, int) and n > 0 for n in counts):
                raise ValueError
            if sum(span.cells for span in media.values()) > len(snapshot.cache):
                raise ValueError
            covered = [index for start, span in media.items() for index in range(start, start + span.cells)]
            checksum = header["crc"]
        except (KeyError, TypeError, ValueError, OverflowError):
            raise DamagedFile("its header is incomplete") from None
        if not snapshot.cache or covered != [i for i, token in enumerate(snapshot.cache.tokens) if token <= MEDIA]:
            raise DamagedFile("its tokens make no sense")
        if file.tell() + snapshot.size != os.fstat(file.fileno()).st_size:
            raise DamagedFile("it is truncated, or has bytes added")
        if with_state:
            snapshot.state = file.read()
            if zlib.crc32(snapshot.state) != checksum:
                raise DamagedFile("its checksum is wrong")
        return snapshot


def _read_header(file: BinaryIO, file_size: int) -> Any:
    preamble = file.read(_PREAMBLE.size)
    if not preamble.startswith(MAGIC):
        raise DamagedFile("it is not a slotwise file")
    if len(preamble) < _PREAMBLE.size:
        raise DamagedFile("it is truncated")
    _, version, size, checksum = _PREAMBLE.unpack(preamble)
    if version > VERSION:
        raise NewerFile(f"it has format version {version}, and this release reads up to {VERSION}")
    if size > file_size or zlib.crc32(header := file.read(size)) != checksum:
        raise DamagedFile("it is truncated, or its header is damaged")
    try:
        return orjson.loads(header)
    except orjson.JSONDecodeError:
        raise DamagedFile("its header is damaged") from None
