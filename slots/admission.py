"""Which requests are let in, and which of them hold a slot."""

from bisect import insort
from collections import Counter

from slotwise.slots.cache.pool import Pool
from slotwise.slots.draft.drafter import Drafter
from slotwise.slots.errors import PromptTooLong, Unservable
from slotwise.slots.job import Job
from slotwise.slots.planner import Planner
from slotwise.slots.request import Embed, Request
from slotwise.slots.slot import KvSequence, Slot
from slotwise.slots.stats import Stats
from slotwise.slots.status import Status
from slotwise.slots.step import Limits
from slotwise.slots.submission import Submission
from slotwise.slots.tokens import MEDIA
from slotwise.slots.wait_queue import WaitQueue


def check(request: Request, limits: Limits) -> None:
    length = len(request.prompt)
    if length == 0:
        raise Unservable("the prompt is empty")
    if length + request.generates > limits.window:
        raise PromptTooLong(length, limits.window)
    if request.unsplit_from is not None:
        longest = max(limits.batch, limits.longest_span)
        if length - request.unsplit_from > longest:
            raise PromptTooLong(length - request.unsplit_from, longest)
        if any(start >= request.unsplit_from for start in request.prompt.media):
            raise Unservable("this model reads its prompt in one pass, which cannot hold an image")
    if request.prompt.media and isinstance(request.goal, Embed) and request.goal.averaged:
        raise Unservable("a prompt for mean pooling cannot hold an image")
    if request.prompt.tokens[-1] == MEDIA and (request.generates or request.queries):
        raise Unservable("the prompt cannot end with an image")
    if request.slot is not None and not 0 <= request.slot < limits.slots:
        raise Unservable(f"there is no slot {request.slot}; they go from 0 to {limits.slots - 1}")


def _gives_way(holder: Job, waiting: Job, queue: WaitQueue, held: Counter[Submission]) -> bool:
    """To a higher priority, or to an API key or a request that would still hold no more slots than its own."""
    if waiting.goal and waiting.outranks(holder):
        return True
    if holder.outranks(waiting):
        return False
    if holder.owner != waiting.owner:
        return queue.held_by_owner[holder.owner] > queue.held_by_owner[waiting.owner] + 1
    # A few prompts to score end soon, and sooner together, since they share a prefix.
    lasts = holder.goal is not None or queue.has_backlog(holder)
    return lasts and held[holder.submission] > held[waiting.submission] + 1


class Admission:
    """Moves jobs between the queues and the slots."""

    def __init__(self, pool: Pool, planner: Planner, drafter: Drafter, stats: Stats) -> None:
        self.slots: list[Slot] = []  # the occupied ones, best rank first
        self.latest: dict[int, Job] = {}  # the job that each generating slot has, or had last
        self._planner = planner
        self._drafter = drafter
        self._stats = stats
        self._changed = False  # someone has joined a queue or left a slot
        # Scoring has sequences of its own, called lanes, so that it neither waits for a slot nor takes one.
        self._generating = WaitQueue(pool.working[: pool.limits.slots])
        self._scoring = WaitQueue(pool.working[pool.limits.slots :])

    @property
    def queued(self) -> int:
        return len(self._generating) + len(self._scoring)

    def enqueue(self, job: Job) -> None:
        job.move_to(Status.QUEUED)
        self._queue_for(job).join(job)
        self._changed = True

    def drop_cancelled(self) -> None:
        self._generating.drop_cancelled()
        self._scoring.drop_cancelled()

    def assign_slots(self) -> None:
        """Free the slots of jobs that are over or unread, fill them, and even out who holds them."""
        for slot in [slot for slot in self.slots if slot.job.over or slot.job.submission.stalled]:
            self._vacate(slot)
            if not slot.job.over:
                slot.job.move_to(Status.PAUSED)
        if self._changed:
            for queue in (self._generating, self._scoring):
                queue.admit(self._assign)
                for _ in range(len(self.slots)):  # priorities and fair shares could chase each other for ever
                    if not self._displace_one(queue):
                        break
            self._changed = False

    def _displace_one(self, queue: WaitQueue) -> bool:
        if not (waiting := queue.leaders):
            return False
        # The last to be chosen is the first to give way, and one that has not begun loses nothing.
        holders = [slot for slot in reversed(self.slots) if self._queue_for(slot.job) is queue]
        holders.sort(key=lambda slot: slot.running)
        held = Counter(slot.job.submission for slot in holders)
        waiting.sort(key=lambda job: job.rank, reverse=True)
        # Of those with the same claim only the best is tried, which keeps a long queue cheap.
        claims = {(job.owner, job.request.priority, job.request.slot, held[job.submission]): job for job in waiting}
        for job in sorted(claims.values(), key=lambda job: job.rank):
            for slot in holders:
                if job.request.slot in (None, slot.sequence.id) and _gives_way(slot.job, job, queue, held):
                    self._stats.preemptions += slot.running
                    self._vacate(slot)
                    self._assign(job, queue.take(job, slot.sequence.id))
                    self.enqueue(slot.job)
                    return True
        return False

    def _queue_for(self, job: Job) -> WaitQueue:
        return self._generating if job.goal else self._scoring

    def _assign(self, job: Job, sequence: KvSequence) -> None:
        job.move_to(Status.ASSIGNED)
        insort(self.slots, Slot(sequence, job), key=lambda slot: slot.job.rank)
        if job.goal:
            job.usage.slot = sequence.id
            self.latest[sequence.id] = job

    def _vacate(self, slot: Slot) -> None:
        if slot.job.over:
            self._planner.release(slot)
        else:
            self._planner.suspend(slot)
        self._drafter.finish(slot.job)
        self.slots.remove(slot)
        self._queue_for(slot.job).give_back(slot.job, slot.sequence)
        self._changed = True
