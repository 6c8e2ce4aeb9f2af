"""The prompts that were computed lately, with their replies, whether or not their KV cells are still cached."""

import hashlib
from bisect import bisect_left, insort
from dataclasses import dataclass, field

import numpy as np

from slotwise.slots.request import Scope
from slotwise.slots.tokens import TokenCache

CAPACITY = 4 << 20  # bytes for all API keys together: about a million tokens
_TOKEN_BYTES = 4
_SCOPE_BYTES = 16
_ENTRY_BYTES = 128  # what Python needs beside an entry's own bytes


def _entry(scope: Scope, tokens: TokenCache, length: int) -> bytes:
    """A digest of the scope, and then the tokens. An image's first cell holds the start of its digest."""
    entry = bytearray(hashlib.blake2b(repr(scope).encode(), digest_size=_SCOPE_BYTES).digest())
    entry += tokens.tokens[:length].tobytes()
    for start, media in tokens.media.items():
        if start < length:
            at = _SCOPE_BYTES + start * _TOKEN_BYTES
            entry[at : at + _TOKEN_BYTES] = media.digest[:_TOKEN_BYTES].ljust(_TOKEN_BYTES)
    return bytes(entry)


def _shared_bytes(one: bytes, other: bytes) -> int:
    length = min(len(one), len(other))
    differs = np.frombuffer(one, np.uint8, length) != np.frombuffer(other, np.uint8, length)
    first = int(differs.argmax())
    return first if differs[first] else length


@dataclass(slots=True)
class _Entries:
    """One API key's. None is a prefix of another, so in sorted order the best match for a prompt lies beside it."""

    in_order: list[bytes] = field(default_factory=list)
    by_age: dict[bytes, None] = field(default_factory=dict)  # oldest first
    size: int = 0

    def around(self, entry: bytes) -> list[bytes]:
        at = bisect_left(self.in_order, entry)
        return self.in_order[max(0, at - 1) : at + 1]

    def add(self, entry: bytes) -> None:
        for other in self.around(entry):
            if entry.startswith(other) or other.startswith(entry):
                self.remove(other)
                entry = max(entry, other)
        insort(self.in_order, entry)
        self.by_age[entry] = None
        self.size += len(entry) + _ENTRY_BYTES

    def remove(self, entry: bytes) -> None:
        del self.in_order[bisect_left(self.in_order, entry)], self.by_age[entry]
        self.size -= len(entry) + _ENTRY_BYTES


class History:
    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._by_owner: dict[str, _Entries] = {}

    @property
    def size(self) -> int:
        return sum(entries.size for entries in self._by_owner.values())

    def add(self, owner: str, scope: Scope, tokens: TokenCache, length: int) -> None:
        """Room is made at the cost of the API key that has the most, so a busy one does not push out the others."""
        self._by_owner.setdefault(owner, _Entries()).add(_entry(scope, tokens, length))
        while self.size > self._capacity:
            largest = max(self._by_owner.values(), key=lambda entries: entries.size)
            largest.remove(next(iter(largest.by_age)))

    def match(self, owner: str, scope: Scope, tokens: TokenCache) -> tuple[int, bool]:
        """How many leading tokens an earlier sequence of this scope had too, and whether that one went on."""
        entry = _entry(scope, tokens, len(tokens))
        near = self._by_owner[owner].around(entry) if owner in self._by_owner else []
        matches = [(_shared_bytes(entry, other), other) for other in near if other.startswith(entry[:_SCOPE_BYTES])]
        shared, best = max(matches, default=(_SCOPE_BYTES, b""))
        return (shared - _SCOPE_BYTES) // _TOKEN_BYTES, shared < len(best)
