"""Drafts from a model's own multi-token prediction (MTP) head.

The head is one more layer, with a KV cache of its own. Given a token and the main model's hidden state for the token
before it, it guesses the next token, and gives a hidden state from which it can guess again.
"""

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slotwise.slots.llama.binding.native import lib, quick
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.step.context import ContextOptions, create_context, free_context
from slotwise.slots.llama.step.marks import DECODE, add_token, set_output, set_position
from slotwise.slots.llama.step.sequences import remove_cells, share_cells
from slotwise.slots.request import Floats
from slotwise.slots.step import Fork, Operation, Shift, Span, SpanResult, Truncate, Unshare, Wipe

_MOST_UNREAD = 32  # while no drafts are wanted, tokens are read in batches, which is far cheaper
_FLOATS = ctypes.POINTER(ctypes.c_float)
_set_hidden = quick("llama_batch_ext_set_embd_state", ctypes.c_bool, ctypes.c_void_p, ctypes.c_int32, lib.llama_embd)
_get_hidden = quick("llama_get_embeddings_nextn_ith", _FLOATS, ctypes.c_void_p, ctypes.c_int32)


@dataclass(frozen=True, slots=True)
class _Row:
    sequence: int
    position: int
    token: int
    hidden: Floats  # of the token before


class Head:
    """Its sequences have the scheduler's ids and follow its forks. Cells that it lacks only make its guesses worse."""

    def __init__(self, model: Model, options: ContextOptions, target: Any) -> None:
        self._model = model
        self._target = target
        self.context, _ = create_context(model, options, head_of=target)
        self._memory = lib.llama_get_memory(self.context)
        self._batch = lib.llama_batch_ext_init(self.context)
        self._capacity = lib.llama_n_batch(self.context)
        self._unknown = np.zeros(model.output_width, np.float32)
        self._ends: dict[int, tuple[int, Floats]] = {}  # each sequence's next position, and the hidden state before it
        self._unread: list[_Row] = []
        lib.llama_set_embeddings_nextn(target, True, False)  # for every row
        lib.llama_set_embeddings_nextn(self.context, True, True)  # for the rows with logits

    def apply(self, operation: Operation) -> None:
        match operation:
            case Fork(source, target, end):
                self._catch_up()
                if source in self._ends:
                    share_cells(self._memory, source, target, 0, end)
                    self._ends[target] = self._ends[source]
                    self._cut(target, end)
            case Truncate(sequence, start):
                self._cut(sequence, start)
            case Shift(sequence) | Unshare(sequence):
                self._cut(sequence, 0)
            case Wipe():
                lib.llama_memory_clear(self._memory, True)

    def follow(self, spans: Sequence[Span], starts: Sequence[int], results: Sequence[SpanResult]) -> None:
        """Note the tokens that the main model has just computed and kept. `starts` are the spans' first rows."""
        for span, start, result in zip(spans, starts, results, strict=True):
            hidden = self._hidden_before(span)
            kept = [*span.content.tokens, *(sample.token for sample in result.samples[: result.accepted])]
            for offset, token in enumerate(kept):
                self._unread.append(_Row(span.sequence, span.position + offset, token, hidden))
                hidden = self._hidden(self._target, start + offset)
            self._ends[span.sequence] = span.position + len(kept), hidden
        if len(self._unread) >= _MOST_UNREAD:
            self._catch_up()

    def _catch_up(self) -> None:
        rows, self._unread = self._unread, []
        if not all(self._decode(rows[at : at + self._capacity]) for at in range(0, len(rows), self._capacity)):
            for sequence in {row.sequence for row in rows}:
                self._cut(sequence, 0)

    def write(self, spans: Sequence[Span]) -> tuple[dict[int, list[int]], float]:
        """The drafts that the spans ask for, by sequence, and the seconds that each token took, or 0 if unknown."""
        if not (asking := [span for span in spans if span.model_draft]):
            return {}, 0.0
        self._catch_up()
        started = time.perf_counter()
        wanted = {span.sequence: span.extra_cells for span in asking}
        drafts: dict[int, list[int]] = {id: [] for id in wanted}
        rows = [
            _Row(span.sequence, span.position, span.content.tokens[0], self._hidden_before(span)) for span in asking
        ]
        while rows and self._decode(rows, guesses=True):
            guesses = [self._guess(index, row) for index, row in enumerate(rows)]
            guesses = [row for row in guesses if row.token not in self._model.vocabulary.end_tokens]
            for row in guesses:
                drafts[row.sequence].append(row.token)
            rows = [row for row in guesses if len(drafts[row.sequence]) < wanted[row.sequence]]
        for span in asking:  # `follow` reads these tokens again, with the main model's hidden states
            remove_cells(self._memory, span.sequence, span.position, -1)
        written = sum(map(len, drafts.values()))
        return drafts, (time.perf_counter() - started) / written if written else 0.0

    def _guess(self, index: int, row: _Row) -> _Row:
        logits = np.ctypeslib.as_array(lib.llama_get_logits_ith(self.context, index), (self._model.vocabulary.size,))
        return _Row(row.sequence, row.position + 1, int(logits.argmax()), self._hidden(self.context, index))

    def _hidden(self, context: Any, row: int) -> Floats:
        return np.ctypeslib.as_array(_get_hidden(context, row), self._unknown.shape).copy()

    def _hidden_before(self, span: Span) -> Floats:
        end, hidden = self._ends.get(span.sequence, (-1, self._unknown))
        if end == span.position:
            return hidden
        self._cut(span.sequence, 0)  # an image, a shift or a stored prefix left a gap, and positions must run on
        return self._unknown

    def _cut(self, sequence: int, position: int) -> None:
        if sequence in self._ends and position < self._ends[sequence][0]:
            self._ends[sequence] = position, self._unknown
        if position == 0:
            self._ends.pop(sequence, None)
        self._unread = [row for row in self._unread if row.sequence != sequence or row.position < position]
        remove_cells(self._memory, sequence, position, -1)

    def _decode(self, rows: list[_Row], guesses: bool = False) -> bool:
        lib.llama_batch_ext_clear(self._batch)
        for row in rows:
            index = add_token(self._batch, row.sequence, row.token)
            set_position(self._batch, index, ctypes.c_int32(row.position))
            _set_hidden(self._batch, index, lib.llama_embd(row.hidden.ctypes.data_as(_FLOATS), 1, len(row.hidden)))
            set_output(self._batch, index, guesses)
        return not lib.llama_process(self.context, DECODE, self._batch)

    def close(self) -> None:
        lib.llama_batch_ext_free(self._batch)
        free_context(self.context)
        self.context = self._batch = None
