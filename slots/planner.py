"""Decides what the next step computes. It never calls the engine, and never waits."""

from dataclasses import replace

from slotwise.slots.cache.pool import Pool
from slotwise.slots.request import ContextShift, Embed
from slotwise.slots.slot import Slot
from slotwise.slots.step import Span

WORTH_WAITING = 4  # fewer shared tokens than this cost less than the extra step
HEADROOM = 32  # cells left to each running request when another starts, so that preemption is rare
CHUNK_BESIDE_STREAMS = 128
ADAPTER_TURN = 8  # steps that one set of adapters may run while another waits: a switch rebuilds the graph
MIN_AFTER_KEEP = 4  # as in llama-server


class Planner:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.limits = pool.limits
        self.preemptions = 0
        self.adapters: tuple[float, ...] = ()  # those of the latest step

    def plan(self, slots: list[Slot]) -> list[tuple[Slot, Span]]:
        """The spans to compute, given the occupied slots, oldest first."""
        for slot in slots:
            job = slot.job
            if job.goal and job.goal.shift and len(job.tokens) >= self.limits.window:
                self._shift(slot, job.goal.shift)
            if slot.running and job.stream.stalled:
                self._suspend(slot)
        running = [slot for slot in slots if slot.running]
        while sum(slot.pending for slot in running) > self.pool.room:
            self._suspend(running.pop())
            self.preemptions += 1
        for slot in slots:
            if not slot.running and not slot.job.stream.stalled and not self._try_start(slot, running):
                break  # no one overtakes a request that is waiting for cells
        return self._fill_batch(running)

    def _suspend(self, slot: Slot) -> None:
        """Its cells become idle cache, and it resumes from whatever is left of them."""
        self.pool.vacate(slot.sequence)
        slot.running = False
        slot.job.encoded = None

    def _shift(self, slot: Slot, shift: ContextShift) -> None:
        tokens, window = slot.job.tokens, self.limits.window
        start = tokens.floor(min(shift.keep, window - MIN_AFTER_KEEP))
        movable = len(tokens) - 1 - start
        discard = max(min(shift.discard or movable // 2, movable - 1), len(tokens) - window + 1)
        end = tokens.ceil(start + discard)
        if slot.running and not self.pool.shift(slot.sequence, start, end):
            self._suspend(slot)
        tokens.remove(start, end)
        slot.job.checkpoints = {length for length in slot.job.checkpoints if length <= start}
        slot.job.usage.shifts += 1

    def _try_start(self, slot: Slot, running: list[Slot]) -> bool:
        """Start the job from the longest prefix there is, or will be. False if the pool has no room."""
        if slot.leader:
            leader, length = slot.leader
            if leader.running and len(leader.sequence.cache) < length <= len(leader.job.tokens):
                return True
        job = slot.job
        source, cached = self.pool.longest_prefix(job.tokens, job.scope, job.reusable)
        slot.leader = self._find_leader(slot, running, cached)
        if slot.leader:
            return True
        needed = len(job.tokens) - cached + sum(other.pending for other in running)
        needed += HEADROOM * sum(other.job.goal is not None for other in running)
        if source:
            needed += self.pool.ledger.count_unpinned(source.cells[:cached])
        if needed > self.pool.room:
            return False
        if source:
            self.pool.fork(source, slot.sequence, cached)
        slot.sequence.scope = job.scope
        slot.running = True
        job.start(cached)
        running.append(slot)
        return True

    def _find_leader(self, slot: Slot, running: list[Slot], cached: int) -> tuple[Slot, int] | None:
        """The running slot that is about to compute the most of this job's prefix."""
        job = slot.job
        best, longest = None, cached + WORTH_WAITING - 1
        for other in running:
            if other.sequence.scope != job.scope or other.sequence.shifted_at is not None:
                continue
            length = job.tokens.common_prefix(other.job.tokens, job.reusable)
            if length > max(longest, len(other.sequence.cache)):
                best, longest = other, length
        if best is None:
            return None
        best.job.checkpoints.add(longest)
        return best, longest

    def _fill_batch(self, running: list[Slot]) -> list[tuple[Slot, Span]]:
        """Shortest first, so streams and short prompts never wait behind a long one."""
        streams = sum(slot.job.prefilled and slot.pending == 1 for slot in running)
        budget = min(self.limits.batch, streams + CHUNK_BESIDE_STREAMS) if streams else self.limits.batch
        outputs = self.limits.outputs
        chosen: list[tuple[Slot, Span]] = []
        # A slot counts as half as long for each step that passed it over, so that none starves.
        order = sorted(running, key=lambda slot: (slot.pending >> slot.passed_over, slot.sequence.id))
        self._choose_adapters(order)
        for slot in order:
            fits = budget > 0 and slot.job.adapters == self.adapters
            span = self._next_span(slot, budget, outputs, alone=not chosen) if fits else None
            slot.passed_over = 0 if span else slot.passed_over + 1
            if span:
                self.pool.grow(slot.sequence, len(span.content))
                budget = 0 if span.marks else budget - (0 if span.content.media else len(span.content))
                outputs -= 0 if span.embed else len(span.probes)
                chosen.append((slot, span))
        return chosen

    def _choose_adapters(self, running: list[Slot]) -> None:
        """Adapters apply to a whole batch, so requests that differ in them take turns."""
        ready = [slot for slot in running if not slot.awaits_encoder]
        others = [slot for slot in ready if slot.job.adapters != self.adapters]
        if others:
            longest = max(others, key=lambda slot: slot.passed_over)
            if len(others) == len(ready) or longest.passed_over >= ADAPTER_TURN:
                self.adapters = longest.job.adapters

    def _next_span(self, slot: Slot, budget: int, outputs: int, alone: bool) -> Span | None:
        job, request, start = slot.job, slot.job.request, len(slot.sequence.cache)
        embed = request.goal if isinstance(request.goal, Embed) else None
        if slot.awaits_encoder:
            return None
        if request.unsplit_from is not None and start >= request.unsplit_from:
            end = len(job.tokens)
            if not alone and (request.marks or end - start > budget or (not embed and len(request.probes) > outputs)):
                return None
            probes = job.next_probes(end - start)
        else:
            end = self._chunk_end(slot, budget)
            probes = [probe for probe in job.next_probes(end - start) if probe.index < end]
            if not embed and len(probes) > outputs:
                probes, end = probes[:outputs], probes[outputs].index
            if end == start:
                return None
        span = Span(slot.sequence.id, slot.sequence.cache.pos_next, job.tokens.slice(start, end), embed=embed)
        span.probes = [replace(probe, index=probe.index - start) for probe in probes]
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
