"""A llama_batch over numpy arrays, so that filling it makes no native call."""

import ctypes
from collections.abc import Sequence

import numpy as np

from slotwise.slots.llama.binding.native import lib
from slotwise.slots.step import Span


class Batch:
    def __init__(self, capacity: int, all_outputs: bool = False) -> None:
        self._all_outputs = all_outputs
        self._tokens = np.zeros(capacity, np.int32)
        self._positions = np.zeros(capacity, np.int32)
        self._sequences = np.zeros(capacity, np.int32)
        self._outputs = np.zeros(capacity, np.int8)
        self._counting = np.arange(capacity, dtype=np.int32)
        self._ones = np.ones(capacity, np.int32)
        self._sequence_pointers = self._sequences.ctypes.data + 4 * np.arange(capacity, dtype=np.uintp)
        self._token_view, self._position_view = self._tokens.data, self._positions.data  # quicker for single items
        int_pointer = ctypes.POINTER(ctypes.c_int32)
        self.native = lib.llama_batch(
            token=self._tokens.ctypes.data_as(int_pointer),
            pos=self._positions.ctypes.data_as(int_pointer),
            n_seq_id=self._ones.ctypes.data_as(int_pointer),
            seq_id=self._sequence_pointers.ctypes.data_as(ctypes.POINTER(int_pointer)),
            logits=self._outputs.ctypes.data_as(ctypes.POINTER(ctypes.c_int8)),
        )

    @property
    def outputs(self) -> int:
        return int(np.count_nonzero(self._outputs[: self.native.n_tokens]))

    def advance(self, tokens: list[int]) -> None:
        """Turn a batch of one row for each sequence into the next such batch."""
        for row, token in enumerate(tokens):
            self._token_view[row] = token
            self._position_view[row] += 1

    def fill(self, spans: Sequence[Span]) -> list[int]:
        """Lay the spans out one after another, and return the row at which each starts."""
        starts, start = [], 0
        self._outputs[: self.native.n_tokens] = 0
        for span in spans:
            opened = start + len(span.content)
            drafted = opened + len(span.opening)
            end = drafted + len(span.draft)
            self._tokens[start:opened] = span.content.tokens
            if span.opening:
                self._tokens[opened:drafted] = span.opening
            if span.draft:
                self._tokens[drafted:end] = span.draft
            self._positions[start:end] = self._counting[: end - start] + span.position
            self._sequences[start:end] = span.sequence
            self._outputs[drafted - 1 : end] = span.sampler is not None
            if span.embed or self._all_outputs:
                self._outputs[start:end] = 1
            for query in span.queries:
                self._outputs[start + query.index] = 1
            starts.append(start)
            start = end
        self.native.n_tokens = start
        return starts
