"""Runs step plans on llama.cpp."""

import ctypes
import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slotwise.slots.llama.binding.memory import MemoryUse, can_measure, context_use, packed_bytes
from slotwise.slots.llama.binding.native import EngineError, has_gpu, lib, quick, take_error
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.sampling import logits as rows
from slotwise.slots.llama.step.batch import Batch
from slotwise.slots.llama.step.context import ContextOptions, create_context, drafts_with_head, free_context, pooling_of
from slotwise.slots.llama.step.draft_model import DraftModel
from slotwise.slots.llama.step.head import Head
from slotwise.slots.llama.step.layers import Layers
from slotwise.slots.llama.step.marks import decode_marked
from slotwise.slots.llama.step.seats import Seats
from slotwise.slots.llama.step.sequences import EngineMemory, Sequences, remove_cells
from slotwise.slots.llama.step.vision import Projector
from slotwise.slots.request import Embed, Floats, LogprobResult, Sampler, SamplingError
from slotwise.slots.step import (
    NotFinite,
    Span,
    SpanResult,
    StepError,
    StepPlan,
    StepResult,
    Transferred,
    Wipe,
    pass_opening,
    repeat,
    sample_through,
)
from slotwise.slots.threads import on_passing_thread
from slotwise.slots.tokens import Media, TokenCache

_pointer, _int = ctypes.c_void_p, ctypes.c_int32
_REMEMBERED_ROWS = 256
_LONGEST_SAMPLING = 1  # seconds for one token, during which every other reply waits
_set_embeddings = quick("llama_set_embeddings", None, _pointer, ctypes.c_bool)
_logits = quick("llama_get_logits_ith", _pointer, _pointer, _int)


class LlamaBackend:
    def __init__(
        self, model: Model, options: ContextOptions, projector: Projector | None = None, draft: DraftModel | None = None
    ) -> None:
        self._model = model
        self._projector = projector
        self._draft = draft
        self._context, limits = create_context(model, options)
        # The engine saves and loads only sequence ids that a batch may use, so the last of them is kept as a scratch.
        self.limits = replace(limits, lanes=limits.lanes - 1)
        self.head = None
        try:
            if limits.drafts and drafts_with_head(model, options):
                self.head = Head(model, options, self._context)
        except EngineError:
            free_context(self._context)
            raise
        self._asynchronous = has_gpu()
        self.pooling = pooling_of(self._context)
        self.layers = Layers(model, self._context)
        self._memory = memory = EngineMemory(self._context)
        self._sequences = Seats(memory, limits.seats) if limits.seats else Sequences(memory, self.limits)
        self._batch = Batch(max(self.limits.batch, self.limits.longest_span), model.needs_all_outputs)
        self.packed_bytes = packed_bytes(self._context)
        self._row_type = ctypes.c_float * model.vocabulary.size
        self._rows: dict[int, Floats] = {}  # views of the engine's logits, by address
        self._adapters: tuple[float, ...] = ()
        self._switches = options.switches

    def memory_use(self) -> dict[str, MemoryUse]:
        """By place, with the head's share. Empty if it cannot be measured."""
        if not can_measure():
            return {}
        uses = context_use(self._context)
        if self.head:
            for place, added in context_use(self.head.context).items():
                use = uses.setdefault(place, MemoryUse())
                use.cache += added.cache
                use.compute += added.compute
        return uses

    def run(self, plan: StepPlan) -> StepResult:
        self._model.kernels.select()
        transferred = Transferred(room=plan.archive_room)
        for operation in plan.operations:
            if isinstance(operation, Wipe):
                lib.llama_memory_clear(self._memory.handle, True)
            self._sequences.apply(operation, transferred)
            if self.head:
                self.head.apply(operation)
        try:
            step = self._compute(plan) if plan.spans else StepResult([])
        except StepError as error:
            error.transferred = transferred
            raise
        step.transferred = transferred
        return step

    def _compute(self, plan: StepPlan) -> StepResult:
        planned, drafting = plan.spans, 0.0
        if writer := self._draft or self.head:
            drafts, drafting = writer.write(planned)
            planned = [replace(s, draft=drafts[s.sequence]) if s.sequence in drafts else s for s in planned]
        spans = self._sequences.place(planned)
        started = time.perf_counter()
        self._use_adapters(plan.adapters)
        self.layers.prepare(spans)
        if self._switches:
            _set_embeddings(self._context, spans[0].embed is not None)
        text = []
        for index, span in enumerate(spans):
            if self._projector and span.content.media:
                self._check(self._projector.decode(self._context, span, self.limits.longest_span))
            else:
                text.append(index)
        starts = self._decode([spans[index] for index in text]) if text else []
        step = StepResult([SpanResult() for _ in spans], time.perf_counter() - started, drafting)
        for index, start in zip(text, starts, strict=True):
            step.spans[index] = self._read(spans[index], start)
        if not self.limits.rewinds:
            self._take_back_drafts(spans, step.spans)
        if self.head:
            self.head.follow([planned[index] for index in text], starts, [step.spans[index] for index in text])
        repeat(plan, step, lambda tokens: self._decode_again(spans, planned, tokens, step.decodes))
        return step

    def _take_back_drafts(self, spans: list[Span], results: list[SpanResult]) -> None:
        """At once: whatever the engine does next may overwrite the state that a sequence returns to."""
        for span, result in zip(spans, results, strict=True):
            end = span.position + len(span.content) + result.accepted
            if isinstance(result.error, NotFinite):  # the whole sequence is about to go
                continue
            if result.accepted < len(span.draft) and not remove_cells(self._memory.handle, span.sequence, end, -1):
                result.error = StepError("the engine could not take back a draft")

    def _decode_again(self, spans: list[Span], planned: list[Span], tokens: list[int], done: int) -> StepResult:
        started = time.perf_counter()
        self._batch.advance(tokens)
        self._decode_batch()
        seconds = time.perf_counter() - started
        results = [self._read(span, row) for row, span in enumerate(spans)]
        if self.head:
            pairs = zip(planned, tokens, strict=True)
            read = [Span(span.sequence, span.position + done, TokenCache([token])) for span, token in pairs]
            self.head.follow(read, range(len(read)), results)
        return StepResult(results, seconds)

    def encode(self, media: Media) -> object:
        return on_passing_thread(partial(self._encode, media))

    def _encode(self, media: Media) -> Floats:
        assert self._projector
        self._model.kernels.select()
        return self._projector.encode(media)

    def _decode(self, spans: list[Span]) -> list[int]:
        starts = self._batch.fill(spans)
        if 0 < self.limits.logit_rows < self._batch.outputs:  # the engine would abort
            raise StepError(
                f"a step wants {self._batch.outputs} rows of logits, and the limit is {self.limits.logit_rows}"
            )
        if spans[0].marks:
            self._check(decode_marked(self._context, spans[0]))
        else:
            self._decode_batch()
        return starts

    def _decode_batch(self) -> None:
        self._check(lib.llama_decode(self._context, self._batch.native))
        if self._asynchronous:  # a GPU is still working, and reading logits holds the GIL
            lib.llama_synchronize(self._context)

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

    def _read(self, span: Span, start: int) -> SpanResult:
        result, started = SpanResult(), time.thread_time()
        try:
            if span.embed:
                return SpanResult(self._read_vectors(span, span.embed, start))
            found = [rows.read(self._row(start + query.index), query.tokens, query.top) for query in span.queries]
            if span.sampler:
                self._sample(span, span.sampler, start + len(span.content) + len(span.opening) - 1, result)
            result.layer_sums = [self.layers.sum(query, start) for query in span.layers]
            result.query_results = found
        except NotFinite as error:
            result.error = error
        result.reading_seconds = time.thread_time() - started
        return result

    def _sample(self, span: Span, sampler: Sampler, last: int, result: SpanResult) -> None:
        started = time.thread_time()
        try:
            if span.opening:
                pass_opening(sampler, self._row(last), result)
            sample_through(sampler, span.draft, lambda offset: self._row(last + offset), result)
        except Exception as error:  # whatever went wrong is this request's alone
            result.error = error
        if time.thread_time() - started > _LONGEST_SAMPLING * max(1, result.accepted):
            result.error = SamplingError(f"its grammar or samplers take over {_LONGEST_SAMPLING} second for a token")

    def _read_vectors(self, span: Span, embed: Embed, start: int) -> list[LogprobResult]:
        if embed.pooled:
            width = self._model.classes if self.pooling == "rank" else self._model.output_width
            return [_vector(lib.llama_get_embeddings_seq(self._context, span.sequence), width)]
        indices = [*(query.index for query in span.queries), *range(embed.leading_rows)]
        return [
            _vector(lib.llama_get_embeddings_ith(self._context, start + i), self._model.output_width) for i in indices
        ]

    def _row(self, index: int) -> Floats:
        address = _logits(self._context, index)
        row = self._rows.get(address)
        if row is None:
            if len(self._rows) >= _REMEMBERED_ROWS:
                self._rows.clear()
            row = self._rows[address] = np.frombuffer(memoryview(self._row_type.from_address(address)), np.float32)
        if not row.item(0) < math.inf:  # a NaN or infinity in the hidden state reaches every logit
            raise NotFinite
        return row

    def close(self) -> None:
        if self.head:
            self.head.close()
        if self._draft:
            self._draft.close()
        free_context(self._context)
        self._context = None


def _vector(pointer: Any, width: int) -> LogprobResult:
    if not pointer:
        raise StepError(f"the model gave no output vector: {take_error()}")
    vector = np.ctypeslib.as_array(pointer, (width,)).copy()
    if np.isnan(vector).any():
        raise NotFinite
    return LogprobResult(vector)
