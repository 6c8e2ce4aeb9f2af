"""Fills a step from the running slots: replies first, then as much prompt or draft as the cost curve allows."""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from slotwise.slots.cache.pool import Pool
from slotwise.slots.cost import CostCurve, Shape
from slotwise.slots.draft.drafter import Drafter
from slotwise.slots.policy import Policy
from slotwise.slots.request import Embed
from slotwise.slots.slot import Slot
from slotwise.slots.step import COSTLY_READING, Span, StepResult
from slotwise.slots.submission import Submission

DEFAULT_PAUSE = 0.1  # seconds that a step with prompt in it may keep the replies waiting
_LEAST_CHUNK = 32  # prompt tokens in a step, unless --stream-pause is set: a smaller chunk takes nearly as long
_LONGEST_STEP = 0.3  # seconds with no one streaming, where shorter steps cost nothing
STRIDE = 0.1  # seconds of decoding between two returns to the loop
_MOST_REPEATS = 11
ADAPTER_TURN = 8  # steps that one set of adapters may run while another waits: a switch rebuilds the graph
_FORCED_RUN = 32  # a reply with more than this pending is being recomputed, and counts as a prompt
_REST = 4  # times what a costly sampler took, so that it has at most a fifth of the engine thread

Batch = list[tuple[Slot, Span]]


def shape_of(chosen: Batch, drafted: list[int] | None = None) -> Shape:
    rows = outputs = 0
    attention = 0.0
    for (slot, span), extra in zip(chosen, drafted or [0] * len(chosen), strict=True):
        length = len(span.content) + len(span.opening) + extra
        rows += length
        attention += length * (len(slot.sequence.cache) + length / 2)
        outputs += len(span.queries) + (span.sampler is not None) + extra
    return Shape(rows, attention, outputs)


def _is_decoding(slot: Slot) -> bool:
    return slot.job.prefilled and slot.pending <= _FORCED_RUN


class Batcher:
    def __init__(self, pool: Pool, policy: Policy, curve: CostCurve) -> None:
        self.limits = pool.limits
        self.adapters: tuple[float, ...] = ()  # those of the latest step
        self.drafter = Drafter(policy.drafting, curve, None if self.limits.rewinds else self.limits.rollback)
        kinds = {
            "ngram-map-k4v": policy.drafting.ngrams,
            "draft-mtp" if policy.drafting.head else "draft-simple": policy.drafting.model,
        }
        possible = self.limits.drafts and not policy.deterministic
        self.draft_types = [name for name, wanted in kinds.items() if wanted and possible]
        self._pool = pool
        self._pause = policy.stream_pause
        self._curve = curve
        self._least_rows = 0 if policy.deterministic else self.limits.efficient_rows  # timing would change the steps

    def fill(self, running: list[Slot]) -> Batch:
        """The next step's spans, with their KV cells reserved."""
        spare_cells, now = max(0, self._pool.room - sum(slot.pending for slot in running)), time.perf_counter()
        running = [slot for slot in running if slot.job.submission.rests_until <= now] or running
        self._choose_adapters(running)
        chosen, spare_rows, spare_outputs = self._take_pending(running)
        self._add_openings(chosen, min(spare_rows, spare_cells))
        if chosen and all(map(_is_decoding, running)):
            shape = shape_of(chosen)
            self._add_drafts(chosen, shape, min(spare_rows, spare_outputs, spare_cells))
            self._add_repeats(chosen, shape, spare_cells // len(chosen))
        self._reserve_cells(chosen)
        return chosen

    def rest_costly(self, chosen: Batch, result: StepResult) -> None:
        """Everyone in a step waits for its samplers. A request whose own were slower than the model sits out."""
        spent: defaultdict[Submission, float] = defaultdict(float)
        for (slot, _), span in zip(chosen, result.spans, strict=True):
            spent[slot.job.submission] += span.reading_seconds
        for submission, seconds in spent.items():
            if seconds > max(COSTLY_READING * result.decodes, result.seconds):
                submission.rests_until = time.perf_counter() + _REST * seconds

    def _take_pending(self, running: list[Slot]) -> tuple[Batch, int, int]:
        """Shortest first, so that nothing waits behind a long prompt. Also returns the rows and outputs left over."""
        budget, outputs = self._budget(running), self.limits.outputs
        chosen: Batch = []
        paced, answers = any(map(_is_decoding, running)), False
        unreserved = self._pool.room - sum(slot.reserved for slot in running)
        for slot in sorted(running, key=self._turn):
            # A prompt that ends in this step would wait for its first token behind a full-size chunk of this one.
            delays = answers and not paced and slot.pending > budget
            fits = budget > 0 and len(chosen) < self.limits.spans and slot.job.adapters == self.adapters and not delays
            if chosen and isinstance(slot.job.request.goal, Embed) != (chosen[0][1].embed is not None):
                fits = False  # a step gives either vectors or logits
            rows = min(budget, slot.reserved + unreserved)
            span = self._next_span(slot, rows, outputs, alone=not chosen) if fits else None
            if span:
                unreserved -= max(0, len(span.content) - slot.reserved)
                budget = 0 if span.marks else budget - (0 if span.content.media else len(span.content))
                outputs -= 0 if span.embed else len(span.queries)
                answers |= span.sampler is not None
                chosen.append((slot, span))
        served = {slot.job.submission for slot, _ in chosen}
        for slot in running:  # counted by request, or one of many parts would always have some that waited longest
            slot.passed_over = 0 if slot.job.submission in served else slot.passed_over + 1
        return chosen, budget, outputs

    def _add_drafts(self, chosen: Batch, shape: Shape, spare_rows: int) -> None:
        if self.limits.longest_span and not self.limits.rewinds:  # only the engine's last pass can be taken back
            spare_rows = min(spare_rows, max(0, self.limits.longest_span - shape.rows))
        if self.draft_types:
            self.drafter.add_drafts([(slot.job, span) for slot, span in chosen], shape, spare_rows)

    def _reserve_cells(self, chosen: Batch) -> None:
        for slot, span in chosen:
            self._pool.grow(slot.sequence, len(span.content) + span.extra_cells)

    @staticmethod
    def _turn(slot: Slot) -> tuple[bool, int, int]:
        # Shorter prompts go first. Each step that skips a prompt halves its length here, so that none waits for ever.
        weight = slot.pending >> slot.passed_over
        return not _is_decoding(slot) and weight > 0, weight, -slot.passed_over

    def _budget(self, running: list[Slot]) -> int:
        """Rows in this step. A step cannot be interrupted, so its length is what replies and newcomers must wait."""
        prompts = [slot for slot in running if not _is_decoding(slot)]
        decoding = sum(slot.pending for slot in running if _is_decoding(slot))
        if prompts and decoding:
            fitting = self._rows_within(self._pause or DEFAULT_PAUSE, prompts, len(running))
            return min(self.limits.batch, max(fitting, decoding + (1 if self._pause else _LEAST_CHUNK)))
        if self._least_rows and sum(slot.pending for slot in prompts) > self._least_rows:
            fitting = self._rows_within(_LONGEST_STEP, prompts, len(running))
            return min(self.limits.batch, max(fitting - fitting % self._least_rows, self._least_rows))
        return self.limits.batch

    def _rows_within(self, seconds: float, prompts: list[Slot], outputs: int) -> int:
        rows = np.arange(1, self.limits.batch + 1)
        context = max(len(slot.sequence.cache) for slot in prompts)
        predicted = self._curve.predict(rows, rows * (context + rows / 2), np.full(len(rows), outputs))
        return int(rows[predicted <= seconds].max(initial=0))

    def _add_openings(self, chosen: Batch, spare_rows: int) -> None:
        """Text that a reply must start with needs no step of its own."""
        for slot, span in chosen:
            job = slot.job
            if job.prefilled or not (span.sampler and job.goal):
                continue
            stops_here = not self.limits.rewinds and len(job.tokens) in job.checkpoints
            if not stops_here and len(job.goal.opening) <= min(spare_rows, job.room_ahead):
                span.opening = job.goal.opening
                spare_rows -= len(span.opening)

    def _add_repeats(self, chosen: Batch, shape: Shape, spare_cells: int) -> None:
        """Let quick steps run several at a time, for no longer than a reader would notice."""
        if any(len(span.content) > 1 or span.extra_cells or not span.sampler for _, span in chosen):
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
        span.layers = job.layer_queries(start, end)
        span.encoded = job.encoded
        if end < len(job.tokens):
            span.embed = embed and (embed if embed.averaged else Embed())  # the rest is read at the end only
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
