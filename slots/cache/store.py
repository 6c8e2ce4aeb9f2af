"""The tiers below the pool: prefixes in RAM, on disk, or both."""

import asyncio
import hashlib
import math
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from slotwise.slots.cache.disk import Disk
from slotwise.slots.cache.match import begins_with, longest_prefix, overlaps
from slotwise.slots.cache.snapshot import Snapshot
from slotwise.slots.step import State
from slotwise.slots.tokens import TokenCache

SHORTEST = 32  # fewer tokens are as quick to compute again
_MOST_ENTRIES = 4096
_MOST_PENDING_WRITES = 64
_SIZE_MARGIN = 1.05


def _label(scope: Hashable) -> str:
    return hashlib.sha256(repr(scope).encode()).hexdigest()


def _worth_keeping(entry: Snapshot) -> int:
    """All but a short ending, which is quick to compute again and does not justify a second copy of the rest."""
    return entry.cache.ceil(len(entry.cache) - min(SHORTEST, len(entry.cache) // 10))


class Store:
    def __init__(self, ram_capacity: float = 0, disk: Disk | None = None, rewinds: bool = True) -> None:
        self.disk = disk
        self.enabled = bool(ram_capacity or disk)
        self._ram_capacity = ram_capacity
        self._ram_used = 0
        self._rewinds = rewinds
        self._entries = dict.fromkeys(disk.scan() if disk else ())  # least recently used first
        self._io = ThreadPoolExecutor(1, "disk")  # one thread, so that a read or removal follows its write
        self._writes: list[Future[None]] = []

    def sizes(self) -> dict[str, int]:
        return {"ram": self._ram_used, "disk": self.disk.used if self.disk else 0}

    @property
    def writing(self) -> bool:
        return not all(write.done() for write in self._writes)

    def _within(self, scope: Hashable) -> list[Snapshot]:
        label = _label(scope)
        return [entry for entry in self._entries if entry.labels.get("scope") == label]

    def find(self, tokens: TokenCache, scope: Hashable, limit: int) -> tuple[Snapshot | None, int]:
        # Of equal matches the shortest is the least to copy.
        entries = sorted(self._within(scope), key=lambda entry: entry.size) if self._entries else []
        return longest_prefix(entries, tokens, limit, self._rewinds)

    def parting(self, tokens: TokenCache, scope: Hashable, limit: int) -> int:
        """How far the tokens agree with some entry, whether or not the model can return there."""
        return longest_prefix(self._within(scope), tokens, limit, rewinds=True)[1]

    def wants(self, tokens: TokenCache, scope: Hashable) -> bool:
        if not self.enabled or len(tokens) < SHORTEST:
            return False
        covering, _ = overlaps(self._within(scope), tokens, len(tokens), self._rewinds)
        if covering and covering.state is None and covering.path and not covering.path.exists():
            self.discard(covering)  # the cap took its file
            return True
        if covering:
            self._touch(covering)
        return covering is None

    def add(self, tokens: TokenCache, scope: Hashable, state: State) -> None:
        others = self._within(scope)
        if overlaps(others, tokens, len(tokens), self._rewinds)[0]:
            return
        redundant = [old for old in others if self._rewinds and begins_with(tokens, old.cache, _worth_keeping(old))]
        entry = Snapshot(tokens, {"scope": _label(scope)}, state, len(state))
        self._entries[entry] = None
        self._ram_used += entry.size
        self._writes = [write for write in self._writes if not write.done()]
        if self.disk and len(self._writes) < _MOST_PENDING_WRITES:
            self._writes.append(self._io.submit(self.disk.write, entry, state))
        for older in [*redundant, *list(self._entries)[:-_MOST_ENTRIES]]:
            self.discard(older)
        if entry.size > self._ram_capacity:
            self._evict(entry)
        self._shrink_to(self._ram_capacity)

    def make_room(self, lengths: list[int]) -> float:
        """Free RAM for prefixes of these lengths, before they are copied. Returns the bytes that they may take."""
        if sizes := [size for size in map(self._likely_size, lengths) if size <= self._ram_capacity]:
            self._shrink_to(max(0, self._ram_capacity - _SIZE_MARGIN * sum(sizes)))
        return math.inf if self.disk else self._ram_capacity - self._ram_used

    def _likely_size(self, length: int) -> float:
        """Judged by the entries that there are. With none, all the RAM is free anyway."""
        if not (known := sorted({len(entry.cache): entry.size for entry in self._entries}.items())):
            return 0
        (shorter, smaller), (longest, largest) = [(0, 0), *known][-2:]
        beyond = max(0, length - longest) * (largest - smaller) / (longest - shorter)
        return float(np.interp(length, *np.transpose(known))) + beyond

    def _shrink_to(self, size: float) -> None:
        for entry in list(self._entries):
            if self._ram_used <= size:
                break
            self._evict(entry)

    def _evict(self, entry: Snapshot) -> None:
        self._leave_ram(entry)
        if not self.disk:
            del self._entries[entry]

    async def load(self, entry: Snapshot) -> State | None:
        self._touch(entry)
        if entry.state is not None or not self.disk:
            return entry.state
        return await asyncio.wrap_future(self._io.submit(self.disk.load, entry))

    def discard(self, entry: Snapshot) -> None:
        self._leave_ram(entry)
        self._entries.pop(entry, None)
        if self.disk:
            self._io.submit(self.disk.remove, entry)

    def erase(self, tokens: TokenCache, scope: Hashable) -> None:
        """Drop the entries that `tokens` begin with."""
        for entry in self._within(scope):
            if begins_with(tokens, entry.cache, len(entry.cache)):
                self.discard(entry)

    async def written(self) -> None:
        await asyncio.wrap_future(self._io.submit(lambda: None))

    def _leave_ram(self, entry: Snapshot) -> None:
        if entry.state is not None:
            entry.state = None
            self._ram_used -= entry.size

    def _touch(self, entry: Snapshot) -> None:
        if entry in self._entries:
            self._entries[entry] = self._entries.pop(entry)
            if self.disk:
                self._io.submit(self.disk.touch, entry)
