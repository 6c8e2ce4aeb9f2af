"""The sequences of the unified KV pool. Each change is booked here and queued for the engine."""

from collections.abc import Hashable, Iterator

from slotwise.slots.cache.ledger import Ledger
from slotwise.slots.slot import KvSequence
from slotwise.slots.step import Fork, Limits, Operation, Shift, Truncate, Unshare
from slotwise.slots.tokens import TokenCache

EVICTION_BLOCK = 32  # each removal scans the engine's whole pool, so take a few cells at once


class Pool:
    """Working sequences belong to slots. Idle ones keep what finished requests computed."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.ledger = Ledger(limits.cells)
        self.working = [KvSequence(id) for id in range(limits.slots + limits.lanes)]
        self.idle: dict[int, KvSequence] = {}  # least recently used first
        self.operations: list[Operation] = []
        self._spare_ids = list(range(len(self.working), limits.sequences))

    @property
    def room(self) -> int:
        """Cells that are free, or that eviction would free."""
        return self.ledger.size - self.ledger.pinned

    def sequences(self) -> Iterator[KvSequence]:
        yield from self.working
        yield from self.idle.values()

    def longest_prefix(self, tokens: TokenCache, scope: Hashable, limit: int) -> tuple[KvSequence | None, int]:
        best, best_length = None, 0
        for sequence in self.sequences():
            usable = min(sequence.exact, limit)
            if usable <= best_length or sequence.scope != scope:
                continue
            if sequence.cache.tokens[best_length] != tokens.tokens[best_length]:
                continue  # it cannot beat the best, which spares comparing the rest
            length = tokens.common_prefix(sequence.cache, usable)
            if length > best_length and (self.limits.rewinds or length == len(sequence.cache)):
                best, best_length = sequence, length
        return best, best_length

    def fork(self, source: KvSequence, target: KvSequence, length: int) -> None:
        target.cache, target.cells = source.cache.slice(0, length), source.cells[:length]
        target.scope = source.scope
        target.cache.forget_content()
        self.ledger.share(target.cells, pin=self._is_working(target))
        self.operations.append(Fork(source.id, target.id, target.cache.pos_next))
        # Borrowing just the opening of a conversation is no sign that the rest is wanted.
        if 2 * length >= len(source.cache):
            self._touch(source)

    def truncate(self, sequence: KvSequence, length: int) -> None:
        if length >= len(sequence.cells):
            return
        self.operations.append(Truncate(sequence.id, sequence.cache.position(length)))
        self.ledger.release(sequence.cells[length:], pinned=self._is_working(sequence))
        del sequence.cells[length:]
        sequence.cache.remove(length, len(sequence.cache))
        if sequence.shifted_at is not None and length <= sequence.shifted_at:
            sequence.shifted_at = None
        if length == 0 and sequence.id in self.idle:
            del self.idle[sequence.id]
            self._spare_ids.append(sequence.id)

    def remember(self, sequence: KvSequence, limit: int | None = None) -> None:
        """Keep a working sequence's exact prefix as an idle sequence, unless one covers it already."""
        length = sequence.exact if limit is None else sequence.cache.floor(min(sequence.exact, limit))
        if length == 0 or not self.limits.caches or not (self.limits.rewinds or length == len(sequence.cache)):
            return
        for other in [other for other in self.idle.values() if other.scope == sequence.scope]:
            shorter = min(length, len(other.cache))
            if other.cache.tokens[shorter - 1] != sequence.cache.tokens[shorter - 1]:
                continue
            if sequence.cache.common_prefix(other.cache, shorter) < shorter:
                continue
            if shorter == length and (self.limits.rewinds or len(other.cache) == length):
                self._touch(other)
                return
            if self.limits.rewinds:
                self.truncate(other, 0)
        if not self._spare_ids and self.idle:
            self.truncate(next(iter(self.idle.values())), 0)
        if self._spare_ids:
            kept = KvSequence(self._spare_ids.pop())
            self.idle[kept.id] = kept
            self.fork(sequence, kept, length)

    def vacate(self, sequence: KvSequence, keep: int | None = None) -> None:
        self.remember(sequence, keep)
        self.truncate(sequence, 0)

    def grow(self, sequence: KvSequence, count: int) -> None:
        """Book cells for a span. Its tokens join the cache only once they are computed."""
        self._evict_until_free(count)
        sequence.cells.extend(self.ledger.take(count))

    def shift(self, sequence: KvSequence, start: int, end: int) -> bool:
        """Remove the cells from `start` to `end`, or return False if they must be recomputed instead."""
        if not self.limits.can_shift or end >= len(sequence.cache):
            return False
        # A cell has one position for all of its owners, so only private cells may move.
        if self.ledger.count_shared(sequence.cells[end:]) and not self._unshare(sequence, end):
            return False
        cache = sequence.cache
        self.operations.append(Shift(sequence.id, cache.position(start), cache.position(end)))
        self.ledger.release(sequence.cells[start:end], pinned=True)
        del sequence.cells[start:end]
        sequence.shifted_at = min(start, sequence.exact)
        cache.remove(start, end)
        return True

    def _unshare(self, sequence: KvSequence, start: int) -> bool:
        """Make the cells from `start` on private, if the pool has room for a copy."""
        while self.ledger.free < self.ledger.count_shared(sequence.cells):
            if not self.idle:
                return False
            self._evict(self.ledger.size)
            if not self.ledger.count_shared(sequence.cells[start:]):
                return True
        self.operations.append(Unshare(sequence.id))
        self.ledger.release(sequence.cells, pinned=True)
        sequence.cells = self.ledger.take(len(sequence.cells))
        return True

    def _evict_until_free(self, count: int) -> None:
        while self.ledger.free < count:
            self._evict(max(count - self.ledger.free, EVICTION_BLOCK))

    def _evict(self, count: int) -> None:
        """Shorten the least recently used sequence: its start is the part most likely to be wanted."""
        victim = next(iter(self.idle.values()))
        length = victim.cache.floor(max(0, len(victim.cache) - count)) if self.limits.rewinds else 0
        # What is left of it may all be held by others too, and is then not worth an id.
        if length and self.ledger.count_shared(victim.cells[length - 1 : length]):
            length = 0
        self.truncate(victim, length)

    def _touch(self, sequence: KvSequence) -> None:
        if sequence.id in self.idle:
            self.idle[sequence.id] = self.idle.pop(sequence.id)

    def _is_working(self, sequence: KvSequence) -> bool:
        return sequence.id < len(self.working)
