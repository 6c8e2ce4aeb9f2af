"""Decides which slots run, and from what prefix. It never calls the engine, and never waits."""

from itertools import pairwise

from slotwise.slots.cache.match import later_runs
from slotwise.slots.cache.misses import Misses
from slotwise.slots.cache.pool import Pool
from slotwise.slots.cache.store import SHORTEST
from slotwise.slots.policy import Policy
from slotwise.slots.request import ContextShift
from slotwise.slots.slot import KvSequence, Slot
from slotwise.slots.stats import Stats
from slotwise.slots.status import Status
from slotwise.slots.submission import Submission

WORTH_WAITING = 4  # fewer shared tokens than this cost less than the extra step
HEADROOM = 32  # cells left to each running request when another starts, so that preemption is rare
MIN_AFTER_KEEP = 4  # as in llama-server
_COPIES_PER_COMPUTE = 32  # cells fetched from a tier that cost as much as computing one, with a wide margin
_SPLICE_SOURCES = 8
_LENDER_TIMES = 4  # a request borrows cells only from a prompt with this many times as much left to compute


class Planner:
    def __init__(self, pool: Pool, policy: Policy, stats: Stats) -> None:
        self.pool = pool
        self.limits = pool.limits
        self._policy = policy
        self._stats = stats
        self._misses = Misses(pool)

    def choose_running(self, slots: list[Slot]) -> list[Slot]:
        """Start and preempt `slots`, which come in order of rank. Returns those that run, which all fit the pool."""
        if suspects := [slot for slot in slots if slot.job.suspect]:
            slots = self._isolate(suspects, slots)
        elif self._policy.deterministic:
            slots = [slot for slot in slots if slot.running] or slots[:1]
        for slot in slots:
            job = slot.job
            if job.goal and job.goal.shift and len(job.tokens) >= self.limits.window:
                self._shift(slot, job.goal.shift)
        running = [slot for slot in slots if slot.running]
        while sum(slot.reserved for slot in running) > self.pool.room:
            self._preempt_last(running)
        if not self._policy.continuous and any(slot.job.prefilled for slot in running):
            return running
        deferred: set[Submission] = set()
        for slot in slots:
            if slot.running or slot.awaits_prefix or slot.job.submission in deferred or self._start(slot, running):
                continue
            # No one overtakes a request that is waiting for cells, unless a part of it is running already.
            if not any(other.job.submission is slot.job.submission for other in running):
                break
            deferred.add(slot.job.submission)
        return running

    def _start(self, slot: Slot, running: list[Slot]) -> bool:
        """Add the slot to those `running`, or set it waiting for a prefix. False if the pool has no room for it."""
        slot.job.move_to(Status.ASSIGNED)
        while (status := self._find_prefix(slot, running)) is Status.ASSIGNED:
            if not any(slot.job.outranks(other.job) for other in running):
                return False
            self._preempt_last(running)
        slot.job.move_to(status)
        if status is Status.RUNNING:
            self._count_hits(slot)
            slot.job.start(len(slot.sequence.cache))
            running.append(slot)
        return True

    def _isolate(self, suspects: list[Slot], slots: list[Slot]) -> list[Slot]:
        """Leave one suspect to run alone. Scales that a client chose are the likeliest cause, so they go first."""
        chosen = max(suspects, key=lambda slot: (slot.running, slot.job.request.adapters is not None))
        for slot in slots:
            if slot.running and slot is not chosen:
                self.suspend(slot)
        return [chosen]

    def _preempt_last(self, running: list[Slot]) -> None:
        last = max(running, key=lambda slot: slot.job.rank)
        running.remove(last)
        self.suspend(last)
        self._stats.preemptions += 1

    def suspend(self, slot: Slot) -> None:
        """Its cells become idle cache, and it resumes from whatever is left of them."""
        self.pool.vacate(slot.sequence, 0 if self._policy.deterministic else None)
        slot.job.move_to(Status.ASSIGNED)
        slot.looked_in_store = False
        slot.job.encoded = None

    def release(self, slot: Slot) -> None:
        sequence = slot.sequence
        self._misses.remember(slot.job, sequence)
        if self._reuse_minimum(slot) and sequence.shifted_at is not None and slot.job.finished:
            # Shifted cells are no exact prefix, but --cache-reuse can use them.
            self.pool.keep(sequence, len(sequence.cache))
        self.pool.vacate(sequence, slot.job.request.keep)

    def _shift(self, slot: Slot, shift: ContextShift) -> None:
        tokens, window = slot.job.tokens, self.limits.window
        start = tokens.floor(min(shift.keep, window - MIN_AFTER_KEEP))
        movable = len(tokens) - 1 - start
        discard = max(min(shift.discard or movable // 2, movable - 1), len(tokens) - window + 1)
        end = tokens.ceil(start + discard)
        if slot.running and not self.pool.shift(slot.sequence, start, end):
            self.suspend(slot)
        tokens.remove(start, end)
        slot.job.checkpoints = {length for length in slot.job.checkpoints if length <= start}
        slot.job.usage.shifts += 1
        self._stats.shifts += 1

    def _find_prefix(self, slot: Slot, running: list[Slot]) -> Status:
        """Give the slot the longest cached prefix, unless a longer one is worth waiting for.

        Returns the job's next status, which is ASSIGNED if the pool has no room for it.
        """
        job = slot.job
        source, cached = self.pool.longest_prefix(job.tokens, job.scope, job.reusable)
        slot.leader = self._find_leader(slot, running, cached)
        if slot.leader:
            return Status.FOLLOWING
        lends_from = _LENDER_TIMES * (len(job.tokens) - cached)
        room = self.pool.room - sum(
            other.reserved if other.pending > lends_from else other.pending for other in running
        )
        room -= HEADROOM * sum(other.job.goal is not None for other in running)
        spare = room - (len(job.tokens) - cached)
        if source:
            spare -= self.pool.ledger.count_unpinned(source.cells[:cached])
        if spare < 0:
            return Status.ASSIGNED
        if self._wants_stored_prefix(slot, cached, room):
            return Status.FETCHING
        if job.started_at is None:
            job.usage.cache_miss = self._misses.explain(job, source, cached)
        slot.sequence.scope = job.scope
        if source:
            self.pool.fork(source, slot.sequence, cached)
        if not self.limits.rewinds:
            self._plan_checkpoints(slot, source)
        if self._reuse_minimum(slot) and spare >= cached:  # a splice copies the prefix
            self._splice(slot)
        return Status.RUNNING

    def _plan_checkpoints(self, slot: Slot, source: KvSequence | None) -> None:
        job, cached = slot.job, len(slot.sequence.cache)
        slot.sequence.turn = job.turn
        if source and (earlier := source.turn):
            if cached >= earlier.history.stop:
                earlier.continued |= job.request.history.stop > earlier.history.stop
            elif source.id in self.pool.idle:  # the guess was right, so it is worth keeping
                source.turn, source.archived = None, False
        if job.turn and job.checkpoints:
            history = job.turn.history
            # Where this prompt parts from an earlier one, the next may well do so too.
            parting = self.pool.parting(job.tokens, job.scope, min(job.reusable, history.stop))
            kept = [cached]
            for at in sorted(at for at in {*job.checkpoints, parting} if at > cached):
                # A checkpoint costs a step and a copy, so a guess that would save only a few tokens is left out.
                if not history.start < at < history.stop or at - kept[-1] >= SHORTEST:
                    kept.append(at)
            job.checkpoints = set(kept[1:])
            job.turn.likely_from = min([at for at in kept if at < history.stop][-2:], default=0)

    def _find_leader(self, slot: Slot, running: list[Slot], cached: int) -> tuple[Slot, int] | None:
        """The running slot that is about to compute the most of this job's prefix."""
        job, limit = slot.job, slot.job.reusable
        best, longest = None, cached + WORTH_WAITING - 1
        for other in running if longest < limit else ():
            if other.sequence.scope != job.scope or other.sequence.shifted_at is not None:
                continue
            length = job.tokens.common_prefix(other.job.tokens, limit)
            if length > max(longest, len(other.sequence.cache)):
                best, longest = other, length
        if best is None:
            return None
        best.job.checkpoints.add(longest)
        return best, longest

    def _wants_stored_prefix(self, slot: Slot, cached: int, room: int) -> bool:
        job = slot.job
        if slot.looked_in_store or job.reusable - cached < SHORTEST:
            return False
        slot.looked_in_store = True
        entry, length = self.pool.store.find(job.tokens, job.scope, job.reusable)
        if entry is None or len(entry.cache) > room:
            return False
        worthwhile = max(SHORTEST, self._policy.fetch_share * len(job.tokens), len(entry.cache) / _COPIES_PER_COMPUTE)
        if length - cached < worthwhile:
            return False
        slot.fetching = entry
        slot.fetched = ("disk" if entry.state is None else "ram", cached)
        return True

    def _count_hits(self, slot: Slot) -> None:
        if slot.job.started_at is None:
            cached = len(slot.sequence.cache)
            tier, in_pool = slot.fetched or ("pool", cached)
            self._stats.hits["pool"] += min(in_pool, cached)
            self._stats.hits[tier] += max(0, cached - in_pool)

    def _reuse_minimum(self, slot: Slot) -> int:
        """--cache-reuse: the shortest run of cached tokens that is moved to a new position, or 0 if it is off."""
        request = slot.job.request
        least = self._policy.cache_reuse if request.cache_reuse is None else request.cache_reuse
        return least if self.limits.can_shift and request.generates and not slot.job.tokens.media else 0

    def _splice(self, slot: Slot) -> None:
        """Where the prompt is a cached one with parts cut out, cut them out of the cells too."""
        job, sequence, best = slot.job, slot.sequence, None
        reach = cached = len(sequence.cache)
        for source in self.pool.idle_within(job.scope)[-_SPLICE_SOURCES:]:
            if not source.cache.media:
                common = job.tokens.common_prefix(source.cache, job.reusable)
                runs = [
                    (0, common),
                    *later_runs(source.cache, job.tokens, common, job.reusable, self._reuse_minimum(slot)),
                ]
                if (total := sum(end - start for start, end in runs)) > reach:
                    best, reach = (source, runs), total
        if best is None:
            return
        source, runs = best
        self.pool.truncate(sequence, 0)
        self.pool.fork(source, sequence, runs[-1][1])
        if source.shifted_at is not None:
            self.pool.truncate(source, 0)  # only a splice can use it, and this one takes it over without a copy
        removed = 0
        for (_, gap_start), (gap_end, _) in pairwise(runs):
            if not self.pool.shift(sequence, gap_start - removed, gap_end - removed):
                self.pool.truncate(sequence, min(cached, gap_start - removed))
                return
            removed += gap_end - gap_start
