"""The sequences of the unified KV pool. Each change is recorded here at once, and queued for the engine."""

from collections.abc import Iterator

from slotwise.slots.cache.ledger import Ledger
from slotwise.slots.cache.match import begins_with, longest_prefix, overlaps
from slotwise.slots.cache.store import Store
from slotwise.slots.request import PUBLIC, Scope
from slotwise.slots.slot import KvSequence
from slotwise.slots.step import (
    Export,
    Fork,
    Import,
    Limits,
    Operation,
    Shift,
    State,
    Transferred,
    Truncate,
    Unshare,
    Wipe,
)
from slotwise.slots.tokens import TokenCache

EVICTION_BLOCK = 32  # each removal scans the engine's whole pool, so take a few cells at once


class Pool:
    """Working sequences belong to slots. Idle ones keep what finished requests computed."""

    def __init__(self, limits: Limits, store: Store) -> None:
        self.limits = limits
        self.store = store
        self.ledger = Ledger(limits.cells)
        self.working = [KvSequence(id) for id in range(limits.slots + limits.lanes)]
        self.idle: dict[int, KvSequence] = {}  # least recently used first
        self.operations: list[Operation] = []
        # The id after the working ones is skipped: the backend saves and loads sequences through it.
        self._spare_ids = list(range(len(self.working) + 1, limits.sequences))
        self._leaving: dict[Export, tuple[TokenCache, Scope]] = {}
        self._arriving: dict[Import, KvSequence] = {}

    @property
    def room(self) -> int:
        """Cells that are free, or that eviction would free."""
        return self.ledger.size - self.ledger.pinned

    def sequences(self) -> Iterator[KvSequence]:
        yield from self.working
        yield from self.idle.values()
        yield from self._arriving.values()

    def idle_within(self, scope: Scope) -> list[KvSequence]:
        return [sequence for sequence in self.idle.values() if sequence.scope == scope]

    def longest_prefix(self, tokens: TokenCache, scope: Scope, limit: int) -> tuple[KvSequence | None, int]:
        return longest_prefix(self._visible(scope), tokens, limit, self.limits.rewinds) if limit else (None, 0)

    def parting(self, tokens: TokenCache, scope: Scope, limit: int) -> int:
        """How far the tokens agree with some sequence, whether or not the model can return there."""
        return longest_prefix(self._visible(scope), tokens, limit, rewinds=True)[1]

    def _visible(self, scope: Scope) -> list[KvSequence]:
        scopes = (scope, (PUBLIC, scope[1]))
        return [sequence for sequence in (*self.working, *self.idle.values()) if sequence.scope in scopes]

    def fork(self, source: KvSequence, target: KvSequence, length: int) -> None:
        target.cache, target.cells = source.cache.slice(0, length), source.cells[:length]
        target.cache.forget_content()
        target.shifted_at = source.shifted_at if length > source.exact else None
        self.ledger.share(target.cells, pin=self._is_working(target))
        self.operations.append(Fork(source.id, target.id, target.cache.pos_next))
        # The source counts as recently used only if half of it was. A shared system prompt must not keep it cached.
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
        covering, redundant = overlaps(self.idle_within(sequence.scope), sequence.cache, length, self.limits.rewinds)
        for other in redundant:
            self.truncate(other, 0)
        if covering:
            self._touch(covering)
        else:
            self.keep(sequence, length)

    def keep(self, sequence: KvSequence, length: int) -> None:
        if kept := self._new_sequence(sequence.scope):
            self.idle[kept.id] = kept
            if sequence.turn and length > sequence.turn.history.start:
                kept.turn = sequence.turn
            self.fork(sequence, kept, length)

    def vacate(self, sequence: KvSequence, keep: int | None = None) -> None:
        self.remember(sequence, keep)
        self.truncate(sequence, 0)

    def erase(self, tokens: TokenCache, scope: Scope) -> None:
        """Drop the idle sequences, and the stored ones, that `tokens` begin with."""
        for sequence in self.idle_within(scope):
            if begins_with(tokens, sequence.cache, len(sequence.cache)):
                self.truncate(sequence, 0)
        self.store.erase(tokens, scope)

    def wipe(self) -> None:
        """Drop every idle sequence without copying it, and zero the engine's memory. Working ones must be empty."""
        for sequence in list(self.idle.values()):
            self.truncate(sequence, 0)
        self._leaving.clear()
        self.operations.append(Wipe())
        self.operations.sort(key=lambda operation: isinstance(operation, Import))  # what is on its way in survives

    def grow(self, sequence: KvSequence, count: int) -> None:
        """Reserve KV cells for a span. Its tokens join the cache only once they are computed."""
        while self.ledger.free < count:
            self._evict(max(count - self.ledger.free, EVICTION_BLOCK))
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

    def archive(self, sequence: KvSequence) -> bool:
        """Copy an idle sequence to the RAM and disk caches, if they lack it."""
        offered = not (sequence.archived or sequence.dispensable) and sequence.shifted_at is None
        wanted = offered and self.store.wants(sequence.cache, sequence.scope)
        sequence.archived = True
        if wanted:
            self.operations.append(export := Export(sequence.id, sequence.cache.pos_next, archives=True))
            self._leaving[export] = (sequence.cache.copy(), sequence.scope)
        return wanted

    def make_archive_room(self) -> float:
        """Free RAM for the prefixes that the next step copies out. Returns the bytes that they may take."""
        return self.store.make_room([len(tokens) for tokens, _ in self._leaving.values()])

    def adopt(self, tokens: TokenCache, scope: Scope, state: State) -> Import | None:
        """Bring a stored sequence in as an idle one, if there is room. It is usable after the next step."""
        if len(tokens) > self.room or not (sequence := self._new_sequence(scope)):
            return None
        self.grow(sequence, len(tokens))
        sequence.cache = tokens.copy()
        self.operations.append(arrival := Import(sequence.id, state, tokens.pos_next))
        self._arriving[arrival] = sequence
        return arrival

    def settle(self, applied: list[Operation], transferred: Transferred) -> None:
        """Take in what the engine reported of exports and imports."""
        for operation in applied:
            if isinstance(operation, Export) and operation in self._leaving:
                tokens, scope = self._leaving.pop(operation)
                if state := transferred.exports.get(operation):
                    self.store.add(tokens, scope, state)
            elif isinstance(operation, Import):
                sequence = self.idle[operation.sequence] = self._arriving.pop(operation)
                self.ledger.unpin(sequence.cells)
                if operation not in transferred.imports:
                    self.truncate(sequence, 0)

    def _new_sequence(self, scope: Scope) -> KvSequence | None:
        if not self._spare_ids and self.idle:
            self._evict(self.ledger.size)
        return KvSequence(self._spare_ids.pop(), scope=scope) if self._spare_ids else None

    def _unshare(self, sequence: KvSequence, start: int) -> bool:
        """Make the cells from `start` on private, if the pool has room for a copy."""
        while self.ledger.free < self.ledger.count_shared(sequence.cells):
            if all(other.scope[0] == PUBLIC for other in self.idle.values()):
                return False
            self._evict(self.ledger.size)
            if not self.ledger.count_shared(sequence.cells[start:]):
                return True
        self.operations.append(Unshare(sequence.id))
        self.ledger.release(sequence.cells, pinned=True)
        sequence.cells = self.ledger.take(len(sequence.cells))
        return True

    def _evict(self, count: int) -> None:
        """Shorten the least recently used sequence: its start is the part most likely to be wanted."""
        victim = next((other for other in self.idle.values() if other.scope[0] != PUBLIC), None)
        victim = victim or next(iter(self.idle.values()))
        self.archive(victim)
        length = victim.cache.floor(max(0, len(victim.cache) - count)) if self.limits.rewinds else 0
        # If another sequence holds all that would be left, drop the rest too and free the sequence id.
        if length and self.ledger.count_shared(victim.cells[length - 1 : length]):
            length = 0
        self.truncate(victim, length)

    def _touch(self, sequence: KvSequence) -> None:
        if sequence.id in self.idle:
            self.idle[sequence.id] = self.idle.pop(sequence.id)

    def _is_working(self, sequence: KvSequence) -> bool:
        return sequence.id < len(self.working)
