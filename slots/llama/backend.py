"""Runs step plans on llama.cpp."""

import ctypes
from typing import Any

import numpy as np

from slotwise.slots.llama import logits as rows
from slotwise.slots.llama.batch import Batch
from slotwise.slots.llama.context import ContextOptions, create_context, pooling_of
from slotwise.slots.llama.marks import decode_marked
from slotwise.slots.llama.model import Model
from slotwise.slots.llama.native import lib, quick, take_error
from slotwise.slots.llama.vision import Projector
from slotwise.slots.request import Embed, Floats, Probe, Reading, SamplingError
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
from slotwise.slots.tokens import Media, TokenCache

_pointer, _int = ctypes.c_void_p, ctypes.c_int32
_remove = quick("llama_memory_seq_rm", ctypes.c_bool, _pointer, _int, _int, _int)
_copy = quick("llama_memory_seq_cp", None, _pointer, _int, _int, _int, _int)
_move = quick("llama_memory_seq_add", None, _pointer, _int, _int, _int, _int)
_logits = quick("llama_get_logits_ith", _pointer, _pointer, _int)


class LlamaBackend:
    def __init__(self, model: Model, options: ContextOptions, projector: Projector | None = None) -> None:
        self._model = model
        self._projector = projector
        self._context, self.limits = create_context(model, options)
        self.pooling = pooling_of(self._context)
        self._embeds = options.embeddings
        self._memory = lib.llama_get_memory(self._context)
        self._batch = Batch(max(self.limits.batch, self.limits.longest_span))
        self._row_type = ctypes.c_float * model.vocabulary.size
        self._adapters: tuple[float, ...] = ()

    def warm_up(self) -> None:
        """Page the weights in, so that the first request does not."""
        span = (
            Span(0, 0, TokenCache([0]), embed=Embed()) if self._embeds else Span(0, 0, TokenCache([0]), [Probe(0, ())])
        )
        self.run(StepPlan([], [span]))
        self.run(StepPlan([Truncate(0, 0)], []))

    def run(self, plan: StepPlan) -> StepResult:
        for operation in plan.operations if self._memory else ():
            self._apply(operation)
        if not plan.spans:
            return []
        self._use_adapters(plan.adapters)
        text = []
        for span in plan.spans:
            if self._projector and span.content.media:
                self._check(self._projector.decode(self._context, span, self.limits.longest_span))
            else:
                text.append(span)
        starts = iter(self._decode(text) if text else ())
        return [SpanResult() if span.content.media else self._read(span, next(starts)) for span in plan.spans]

    def encode(self, media: Media) -> object:
        assert self._projector
        return self._projector.encode(media)

    def _decode(self, spans: list[Span]) -> list[int]:
        starts = self._batch.fill(spans)
        if spans[0].marks:
            self._check(decode_marked(self._context, spans[0]))
        else:
            self._check(lib.llama_decode(self._context, self._batch.native))
        lib.llama_synchronize(self._context)  # a GPU is still working, and reading logits holds the GIL
        return starts

    def _check(self, code: int) -> None:
        if code:
            raise StepError(f"the engine failed with code {code}: {take_error()}")

    def _use_adapters(self, scales: tuple[float, ...]) -> None:
        if scales == self._adapters:
            return
        used = [(adapter, scale) for adapter, scale in zip(self._model.adapters, scales, strict=False) if scale]
        adapters = (lib.llama_adapter_lora_p_ctypes * len(used))(*(adapter for adapter, _ in used))
        weights = (ctypes.c_float * len(used))(*(scale for _, scale in used))
        self._check(lib.llama_set_adapters_lora(self._context, adapters, len(used), weights))
        self._adapters = scales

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
        if span.embed:
            return SpanResult(self._read_vectors(span, span.embed, start))
        result = SpanResult([rows.read(self._row(start + p.index), p.tokens, p.top) for p in span.probes])
        if span.sampler:
            try:
                result.picks = span.sampler.sample(self._row(start + len(span.content) - 1))
            except SamplingError as error:
                result.error = error
        return result

    def _read_vectors(self, span: Span, embed: Embed, start: int) -> list[Reading]:
        if embed.pooled:
            width = self._model.classes if self.pooling == "rank" else self._model.output_width
            return [_vector(lib.llama_get_embeddings_seq(self._context, span.sequence), width)]
        indices = [*(probe.index for probe in span.probes), *range(embed.leading_rows)]
        return [
            _vector(lib.llama_get_embeddings_ith(self._context, start + i), self._model.output_width) for i in indices
        ]

    def _row(self, index: int) -> Floats:
        return np.frombuffer(memoryview(self._row_type.from_address(_logits(self._context, index))), np.float32)

    def close(self) -> None:
        lib.llama_free(self._context)
        self._context = None


def _vector(pointer: Any, width: int) -> Reading:
    if not pointer:
        raise StepError(f"the model gave no output vector: {take_error()}")
    return Reading(np.ctypeslib.as_array(pointer, (width,)).copy())
