"""Runs step plans on llama.cpp."""

import ctypes

import numpy as np

from slotwise.slots.llama import logits as rows
from slotwise.slots.llama.batch import Batch
from slotwise.slots.llama.context import ContextOptions, create_context
from slotwise.slots.llama.model import Model
from slotwise.slots.llama.native import lib, quick, take_error
from slotwise.slots.request import Floats, Probe, SamplingError
from slotwise.slots.step import (
    Fork,
    Operation,
    Shift,
    Span,
    SpanResult,
    StepError,
    StepPlan,
    StepResult,
    Truncate,
    Unshare,
)
from slotwise.slots.tokens import TokenCache

_pointer, _int = ctypes.c_void_p, ctypes.c_int32
_remove = quick("llama_memory_seq_rm", ctypes.c_bool, _pointer, _int, _int, _int)
_copy = quick("llama_memory_seq_cp", None, _pointer, _int, _int, _int, _int)
_move = quick("llama_memory_seq_add", None, _pointer, _int, _int, _int, _int)
_logits = quick("llama_get_logits_ith", _pointer, _pointer, _int)


class LlamaBackend:
    def __init__(self, model: Model, options: ContextOptions) -> None:
        self._model = model
        self._context, self.limits = create_context(model, options)
        self._memory = lib.llama_get_memory(self._context)
        self._batch = Batch(self.limits.batch)
        self._row_type = ctypes.c_float * model.vocabulary.size

    def warm_up(self) -> None:
        """Page the weights in, so that the first request does not."""
        self.run(StepPlan([], [Span(0, 0, TokenCache([0, 0]), [Probe(1, (0,))])]))
        self.run(StepPlan([Truncate(0, 0)], []))

    def run(self, plan: StepPlan) -> StepResult:
        for operation in plan.operations:
            self._apply(operation)
        if not plan.spans:
            return []
        starts = self._batch.fill(plan.spans)
        if code := lib.llama_decode(self._context, self._batch.native):
            raise StepError(f"the engine failed with code {code}: {take_error()}")
        lib.llama_synchronize(self._context)  # a GPU is still working, and reading logits holds the GIL
        return [self._read(span, start) for span, start in zip(plan.spans, starts, strict=True)]

    def _apply(self, operation: Operation) -> None:
        match operation:
            case Fork(source, target, end):
                _copy(self._memory, source, target, 0, end)
            case Truncate(sequence, start):
                _remove(self._memory, sequence, start, -1)
            case Shift(sequence, start, end):
                _remove(self._memory, sequence, start, end)
                _move(self._memory, sequence, end, -1, start - end)
            case Unshare(sequence):
                size = lib.llama_state_seq_get_size(self._context, sequence)
                state = (ctypes.c_uint8 * size)()
                lib.llama_state_seq_get_data(self._context, state, size, sequence)
                if not lib.llama_state_seq_set_data(self._context, state, size, sequence):
                    # The ledger promised room, so it no longer describes the engine.
                    raise RuntimeError(f"could not copy sequence {sequence}: {take_error()}")

    def _read(self, span: Span, start: int) -> SpanResult:
        result = SpanResult([rows.read(self._row(start + p.index), p.tokens, p.top) for p in span.probes])
        if span.sampler:
            try:
                result.picks = span.sampler.sample(self._row(start + len(span.content) - 1))
            except SamplingError as error:
                result.error = error
        return result

    def _row(self, index: int) -> Floats:
        return np.frombuffer(memoryview(self._row_type.from_address(_logits(self._context, index))), np.float32)

    def close(self) -> None:
        lib.llama_free(self._context)
        self._context = None
