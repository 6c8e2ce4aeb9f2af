"""The engine's memory for a model whose sequences each need a large state: a recurrent one, or a sliding window.

The engine allocates a state for each id that a batch may use, so there are only a few such ids, called seats. A
sequence that has none is parked: its state is in RAM, and its ordinary KV cells stay in the pool under a higher id.
"""

from dataclasses import dataclass, replace

from slotwise.slots.llama.binding.memory import shared_caches
from slotwise.slots.llama.binding.native import lib
from slotwise.slots.llama.step.context import MAX_SEQUENCES
from slotwise.slots.llama.step.sequences import EngineMemory, remove_cells, share_cells
from slotwise.slots.step import Export, Fork, Import, Operation, Span, State, Transferred, Truncate


@dataclass(slots=True, eq=False)
class _Prefix:
    """What one or more equal sequences hold. A fork copies nothing until one of them is computed further."""

    id: int  # the engine's: a seat, or where it is parked
    state: State | None = None  # in RAM, once it has been parked
    owners: int = 1


class Seats:
    def __init__(self, memory: EngineMemory, count: int) -> None:
        self._memory = memory
        self._caches = shared_caches(memory.handle)
        self._state_flags = lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if self._caches else 0
        self._prefixes: dict[int, _Prefix] = {}  # by the scheduler's id
        self._seated: dict[int, _Prefix] = {}  # by seat, least recently used first
        self._vacant = set(range(count))
        self._parking = list(range(count, MAX_SEQUENCES))

    def place(self, spans: list[Span]) -> list[Span]:
        """The spans under the engine's ids, each in a seat of its own."""
        for span in spans:  # first, so that none of them loses its seat to another
            if (prefix := self._prefixes.get(span.sequence)) and prefix.id in self._seated:
                self._seat(prefix)
        return [replace(span, sequence=self._seat_alone(span.sequence)) for span in spans]

    def apply(self, operation: Operation, transferred: Transferred) -> None:
        match operation:
            case Fork(source, target):
                self._prefixes[target] = self._prefixes[source]
                self._prefixes[target].owners += 1
            case Truncate(sequence, 0):  # a later start only frees the cells of a draft, which the step took back
                self._release(sequence)
            case Export(sequence):
                self._memory.export(self._seat(self._prefixes[sequence]), operation, transferred)
            case Import(sequence):
                if not self._memory.import_(self._seat_alone(sequence), operation, transferred):
                    self._release(sequence)

    def _seat_alone(self, sequence: int) -> int:
        """A seat in which the sequence may change."""
        prefix = self._prefixes.get(sequence)
        seat = self._seat(prefix) if prefix else self._vacant_seat()
        if prefix and prefix.owners > 1:
            prefix.owners -= 1
            self._park(prefix)
        self._prefixes[sequence] = self._seated[seat] = _Prefix(seat)
        return seat

    def _seat(self, prefix: _Prefix) -> int:
        if not self._seated.pop(prefix.id, None):
            assert prefix.state is not None
            seat = self._vacant_seat()
            if self._caches:  # through the whole memory, which may have an index to update
                share_cells(self._memory.handle, prefix.id, seat, -1, -1)
            self._unpark(prefix)
            self._memory.reload(seat, prefix.state, self._state_flags)
            prefix.id = seat
        self._seated[prefix.id] = prefix
        return prefix.id

    def _vacant_seat(self) -> int:
        if self._vacant:
            seat = min(self._vacant)  # a recurrent model needs a pass for each run of consecutive ids
            self._vacant.remove(seat)
        else:
            seat, prefix = next(iter(self._seated.items()))
            self._park(prefix)
            self._memory.clear(seat)
        return seat

    def _park(self, prefix: _Prefix) -> None:
        """Copy a prefix out of its seat, whose content stays as it is."""
        seat = prefix.id
        del self._seated[seat]
        if prefix.state is None:
            prefix.state = self._memory.save(seat, self._state_flags)
        prefix.id = self._parking.pop()
        for cache in self._caches:
            share_cells(cache, seat, prefix.id, -1, -1)

    def _unpark(self, prefix: _Prefix) -> None:
        for cache in self._caches:
            remove_cells(cache, prefix.id, -1, -1)
        self._parking.append(prefix.id)

    def _release(self, sequence: int) -> None:
        if not (prefix := self._prefixes.pop(sequence, None)):
            return
        prefix.owners -= 1
        if prefix.owners:
            return
        if self._seated.pop(prefix.id, None):
            self._memory.clear(prefix.id)
            self._vacant.add(prefix.id)
        else:
            self._unpark(prefix)
