"""The engine's memory, where each of the scheduler's sequences is the engine's sequence of the same id."""

import contextlib
import ctypes
import logging
from typing import Any

import numpy as np

from slotwise.slots.llama.binding.native import lib, quick, take_error
from slotwise.slots.step import (
    Export,
    Fork,
    Import,
    Limits,
    Operation,
    Shift,
    Span,
    State,
    Transferred,
    Truncate,
    Unshare,
)

log = logging.getLogger("slotwise")

_pointer, _int = ctypes.c_void_p, ctypes.c_int32
_BYTES = ctypes.POINTER(ctypes.c_uint8)
remove_cells = quick("llama_memory_seq_rm", ctypes.c_bool, _pointer, _int, _int, _int)
share_cells = quick("llama_memory_seq_cp", None, _pointer, _int, _int, _int, _int)
_move_cells = quick("llama_memory_seq_add", None, _pointer, _int, _int, _int, _int)


class EngineMemory:
    """Copies sequences in and out of a context. Every id here is the engine's."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self.handle = lib.llama_get_memory(context)

    def clear(self, id: int) -> None:
        remove_cells(self.handle, id, -1, -1)

    def save(self, id: int, flags: int = 0) -> memoryview:
        # Unlike a bytearray, this is not cleared first, which would touch every page twice.
        state = np.empty(lib.llama_state_seq_get_size_ext(self._context, id, flags), np.uint8)
        pointer = state.ctypes.data_as(_BYTES)
        return state.data[: lib.llama_state_seq_get_data_ext(self._context, pointer, len(state), id, flags)]

    def load(self, id: int, state: State, flags: int = 0) -> bool:
        pointer = np.frombuffer(state, np.uint8).ctypes.data_as(_BYTES)
        return bool(state) and lib.llama_state_seq_set_data_ext(self._context, pointer, len(state), id, flags) > 0

    def reload(self, id: int, state: State, flags: int = 0) -> None:
        """Load what this context saved. The ledger promised room, so on failure it no longer describes the engine."""
        if not self.load(id, state, flags):
            raise RuntimeError(f"could not copy sequence {id}: {take_error()}")

    def export(self, id: int, operation: Export, transferred: Transferred) -> None:
        if transferred.admits(operation, lib.llama_state_seq_get_size(self._context, id)):
            with contextlib.suppress(MemoryError):  # the prefix is only lost
                transferred.exports[operation] = self.save(id)

    def import_(self, id: int, operation: Import, transferred: Transferred) -> bool:
        if self.load(id, operation.state) and 0 <= lib.llama_memory_seq_pos_max(self.handle, id) < operation.end:
            transferred.imports.add(operation)
            return True
        log.warning("a stored prefix could not be loaded: %s", take_error())
        return False


class Sequences:
    def __init__(self, memory: EngineMemory, limits: Limits) -> None:
        self._memory = memory
        self._rewinds = limits.rewinds
        self._scratch = limits.slots + limits.lanes  # the engine saves and loads only ids that a batch may use

    def place(self, spans: list[Span]) -> list[Span]:
        """The spans under the engine's ids."""
        return spans

    def apply(self, operation: Operation, transferred: Transferred) -> None:
        memory = self._memory
        match operation:
            case Fork(source, target, end):
                self._fork(source, target, end)
            case Truncate(sequence, start):
                remove_cells(memory.handle, sequence, start, -1)
            case Shift(sequence, start, end):
                remove_cells(memory.handle, sequence, start, end)
                _move_cells(memory.handle, sequence, end, -1, start - end)
            case Unshare(sequence):
                memory.reload(sequence, memory.save(sequence))
            case Export(sequence, end):
                self._fork(sequence, self._scratch, end)
                memory.export(self._scratch, operation, transferred)
                memory.clear(self._scratch)
            case Import(sequence, _, end):
                if memory.import_(self._scratch, operation, transferred):
                    self._fork(self._scratch, sequence, end)
                memory.clear(self._scratch)

    def _fork(self, source: int, target: int, end: int) -> None:
        # A memory that cannot rewind is forked whole, and some kinds abort unless the range says so.
        share_cells(self._memory.handle, source, target, 0, end if self._rewinds else -1)
