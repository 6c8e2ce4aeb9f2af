"""Reads the tokens of a slot file that llama-server wrote.

Such a file has no checksum and names no model, and the engine aborts on a damaged one. So its cells are never
loaded: they are only walked, to prove the file whole, and the tokens are computed again.
"""

import struct
from pathlib import Path
from typing import BinaryIO

from slotwise.slots.cache.snapshot import DamagedFile

MAGIC = b"qsgg"
_VERSION = 4
_PACKED_TOKENS = (-1, 1)  # a marker and a version, before a counted list
_UNREADABLE = (
    "this llama-server file is truncated, or holds images or a kind of cache that cannot be checked; "
    "send its prompt again, and save the slot from slotwise"
)


class _Reader:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self.left = size

    def skip(self, size: int) -> None:
        if not 0 <= size <= self.left:
            raise DamagedFile(_UNREADABLE)
        self.left -= size
        self._file.seek(size, 1)

    def read(self, layout: str) -> tuple[int, ...]:
        size = struct.calcsize(f"<{layout}")
        if size > self.left:
            raise DamagedFile(_UNREADABLE)
        self.left -= size
        return struct.unpack(f"<{layout}", self._file.read(size))


def read_tokens(path: Path) -> list[int]:
    with path.open("rb") as file:
        reader = _Reader(file, path.stat().st_size)
        _, version, count = reader.read("III")
        tokens = reader.read(f"{count}i")
        if tokens[:2] == _PACKED_TOKENS and len(tokens) > 2:
            tokens = tokens[3 : 3 + tokens[2]]
        if version != _VERSION or not tokens or min(tokens) < 0:
            raise DamagedFile(_UNREADABLE)
        _walk_cache(reader)
        while reader.left:  # sliding-window models have a second one
            _walk_cache(reader)
    return list(tokens)


def _walk_cache(reader: _Reader) -> None:
    for _ in range(reader.read("I")[0]):  # streams
        if not (cells := reader.read("I")[0]):
            continue
        for _ in range(cells):
            reader.skip(4 * reader.read("iI")[1])  # a position, and the cell's owners
        transposed, layers, _, _ = reader.read("IIII")
        for _ in range(layers):
            reader.skip(cells * reader.read("iQ")[1])
        for _ in range(layers):
            if transposed:
                _, element, width = reader.read("iII")
                reader.skip(cells * element * width)
            else:
                reader.skip(cells * reader.read("iQ")[1])
