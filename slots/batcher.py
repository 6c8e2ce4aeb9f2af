"""Fills a step from the running slots: streams first, then as much prompt or draft as the cost curve allows."""

from dataclasses import replace

import numpy as np

from slotwise.slots.cache.pool import Pool
from slotwise.slots.cost import CostCurve, Shape
from slotwise.slots.draft.drafter import Drafter
from slotwise.slots.policy import Policy
from slotwise.slots.request import Embed
from slotwise.slots.slot import Slot
from slotwise.slots.step import Span

DEFAULT_PAUSE = 0.1
_LEAST_CHUNK = 32  # tokens of prompt in a step, unless a flag sets the pause: fewer wait for the weights to be read
STRIDE = 0.1  # seconds of decoding between two returns to the loop
_MOST_REPEATS = 11
ADAPTER_TURN = 8  # steps that one set of adapters may run while another waits: a switch rebuilds the graph
_FORCED_RUN = 32  # a reply with more than this pending is being recomputed, and counts as a prompt


def shape_of(chosen: list[tuple[Slot, Span]], drafted: list[int] | None = None) -> Shape:
    rows = outputs = 0
    attention = 0.0
    for (slot, span), extra in zip(chosen, drafted or [0] * len(chosen), strict=True):
        length = len(span.content) + len(span.opening) + extra
        rows += length
        attention += length * (len(slot.sequence.cache) + length / 2)
        outputs += len(span.queries) + (span.sampler is not None) + extra
    return Shape(rows, attention, outputs)


def _streams(slot: Slot) -> bool:
    return slot.job.prefilled and slot.pending <= _FORCED_RUN


class Batcher:
    def __init__(self, pool: Pool, policy: Policy, curve: CostCurve) -> None:
        self.limits = pool.limits
        self.adapters: tuple[float, ...] = ()  # those of the latest step
        self.drafter = Drafter(policy.drafting, curve)
        kinds = {"ngram-map-k4v": policy.drafting.ngrams, "draft-simple": policy.drafting.model}
        possible = self.limits.rewinds and not policy.deterministic
        self.draft_types = [name for name, wanted in kinds.items() if wanted and possible]
        self._pool = pool
        self._pause = policy.stream_pause
        self._curve = curve

    def fill(self, running: list[Slot]) -> list[tuple[Slot, Span]]:
        """Shortest first, so streams and short prompts never wait behind a long one."""
        self._choose_adapters(running)
        budget, outputs = self._budget(running), self.limits.outputs
        chosen: list[tuple[Slot, Span]] = []
        paced, answers = any(map(_streams, running)), False
        for slot in sorted(running, key=self._turn):
            delays = answers and not paced and slot.pending > budget  # a first token would wait for a full-size chunk
            fits = budget > 0 and slot.job.adapters == self.adapters and not delays
            span = self._next_span(slot, budget, outputs, alone=not chosen) if fits else None
            slot.passed_over += 1
            if span:
                budget = 0 if span.marks else budget - (0 if span.content.media else len(span.content))
                outputs -= 0 if span.embed else len(span.queries)
                answers |= span.sampler is not None
                chosen.append((slot, span))
        spare_cells = self._pool.room - sum(slot.pending for slot in running)
        self._add_openings(chosen, min(budget, spare_cells))
        if chosen and all(_streams(slot) for slot in running):
            shape = shape_of(chosen)
            spare = min(budget, outputs, spare_cells)
            if self.draft_types:
                self.drafter.add_drafts([(slot.job, span) for slot, span in chosen], shape, spare)
            if not any(span.extra_cells for _, span in chosen):
                self._add_repeats(chosen, shape, spare_cells // len(chosen))
        for slot, span in chosen:
            slot.passed_over = 0
            self._pool.grow(slot.sequence, len(span.content) + span.extra_cells)
        return chosen

    @staticmethod
    def _turn(slot: Slot) -> tuple[bool, int, int]:
        # A slot counts as half as long for each step that passed it over, so that none starves.
        weight = slot.pending >> slot.passed_over
        return not _streams(slot) and weight > 0, weight, -slot.passed_over

    def _budget(self, running: list[Slot]) -> int:
        """Rows in this step. With no one streaming, prompts run at full size."""
        prompts = [slot for slot in running if not _streams(slot)]
        streaming = sum(slot.pending for slot in running if _streams(slot))
        if not prompts or not streaming:
            return self.limits.batch
        rows = np.arange(1, self.limits.batch + 1)
        context = max(len(slot.sequence.cache) for slot in prompts)
        seconds = self._curve.predict(rows, rows * (context + rows / 2), np.full(len(rows), len(running)))
        fitting = int(rows[seconds <= (self._pause or DEFAULT_PAUSE)].max(initial=0))
        return min(self.limits.batch, max(fitting, streaming + (1 if self._pause else _LEAST_CHUNK)))

    def _add_openings(self, chosen: list[tuple[Slot, Span]], spare_rows: int) -> None:
        """Text that a reply must start with needs no step of its own."""
        for slot, span in chosen:
            job = slot.job
            if job.prefilled or not (span.sampler and job.goal):
                continue
            stops_here = not self.limits.rewinds and len(job.tokens) in job.checkpoints
            if not stops_here and len(job.goal.opening) <= min(spare_rows, job.room_ahead):
                span.opening = job.goal.opening
                spare_rows -= len(span.opening)

    def _add_repeats(self, chosen: list[tuple[Slot, Span]], shape: Shape, spare_cells: int) -> None:
        """Let quick steps run several at a time, for no longer than a reader would notice."""
        if any(len(span.content) > 1 or not span.sampler for _, span in chosen):
            return
        decodes = round(min(STRIDE, self._pause or STRIDE) / self._curve.seconds(shape))
        room = min(slot.job.room_ahead for slot, _ in chosen)
        patience = max(self.drafter.patience(slot.job) for slot, _ in chosen)
        repeats = min(decodes - 1, _MOST_REPEATS, spare_cells, room, patience)
        for slot, span in chosen if repeats > 0 else ():
            assert slot.job.goal
            span.repeats, span.end_tokens = repeats, slot.job.goal.end_tokens

    def _choose_adapters(self, running: list[Slot]) -> None:
        """Adapters apply to a whole batch, so requests that differ in them take turns."""
        if others := [slot for slot in running if slot.job.adapters != self.adapters and not slot.awaits_encoder]:
            longest = max(others, key=lambda slot: slot.passed_over)
            if longest.passed_over >= ADAPTER_TURN or len(others) == sum(not slot.awaits_encoder for slot in running):
                self.adapters = longest.job.adapters

    def _next_span(self, slot: Slot, budget: int, outputs: int, alone: bool) -> Span | None:
        job, request, start = slot.job, slot.job.request, len(slot.sequence.cache)
        embed = request.goal if isinstance(request.goal, Embed) else None
        if slot.awaits_encoder:
            return None
        if request.unsplit_from is not None and start >= request.unsplit_from:
            end = len(job.tokens)
            if not alone and (request.marks or end - start > budget or (not embed and len(request.queries) > outputs)):
                return None
            queries = job.next_queries(end - start)
        else:
            end = self._chunk_end(slot, budget)
            queries = [query for query in job.next_queries(end - start) if query.index < end]
            if not embed and len(queries) > outputs:
                queries, end = queries[:outputs], queries[outputs].index
            if end == start:
                return None
        span = Span(slot.sequence.id, slot.sequence.cache.pos_next, job.tokens.slice(start, end), embed=embed)
        span.queries = [replace(query, index=query.index - start) for query in queries]
        span.encoded = job.encoded
        if end < len(job.tokens):
            span.embed = embed and Embed()  # pooled and leading rows are read at the end only
        elif job.goal and job.goal.max_tokens != 0:
            span.sampler = job.goal.sampler
        elif request.marks:
            span.marks = replace(request.marks, values=request.marks.values[start:])
        return span

    def _chunk_end(self, slot: Slot, budget: int) -> int:
        job, start = slot.job, len(slot.sequence.cache)
        if media := job.tokens.media.get(start):
            return start + media.cells  # the engine takes it whole, in batches of its own
        breaks = [*job.tokens.media, job.request.unsplit_from or 0, *(() if self.limits.rewinds else job.checkpoints)]
        return min(len(job.tokens), start + budget, *(at for at in breaks if at > start))
