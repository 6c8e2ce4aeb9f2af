"""Which requests are let in, and which of them hold a slot."""

from bisect import insort

from slotwise.slots.cache.pool import Pool
from slotwise.slots.draft.drafter import Drafter
from slotwise.slots.errors import PromptTooLong, Unservable
from slotwise.slots.job import Job
from slotwise.slots.planner import Planner
from slotwise.slots.request import Request
from slotwise.slots.slot import KvSequence, Slot
from slotwise.slots.stats import Stats
from slotwise.slots.status import Status
from slotwise.slots.step import Limits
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
    if request.prompt.tokens[-1] == MEDIA and (request.generates or request.queries):
        raise Unservable("the prompt cannot end with an image")
    if request.slot is not None and not 0 <= request.slot < limits.slots:
        raise Unservable(f"there is no slot {request.slot}; they go from 0 to {limits.slots - 1}")


class Admission:
    """Moves jobs between the queues and the slots."""

    def __init__(self, pool: Pool, planner: Planner, drafter: Drafter, stats: Stats) -> None:
        self.slots: list[Slot] = []  # the occupied ones, best rank first
        self.latest: dict[int, Job] = {}  # the job that each generating slot has, or had last
        self._planner = planner
        self._drafter = drafter
        self._stats = stats
        # Scoring has sequences of its own, called lanes, so that it neither waits for a slot nor takes one.
        self._generating = WaitQueue(pool.working[: pool.limits.slots])
        self._scoring = WaitQueue(pool.working[pool.limits.slots :])

    @property
    def queued(self) -> int:
        return len(self._generating.jobs) + len(self._scoring.jobs)

    def enqueue(self, job: Job) -> None:
        job.move_to(Status.QUEUED)
        self._queue_for(job).join(job)

    def drop_cancelled(self) -> None:
        self._generating.drop_cancelled()
        self._scoring.drop_cancelled()

    def assign_slots(self) -> None:
        """Free the slots of jobs that are over or unread, fill them, and let urgent jobs displace others."""
        for slot in [slot for slot in self.slots if slot.job.over or slot.job.submission.stalled]:
            self._vacate(slot)
            if not slot.job.over:
                slot.job.move_to(Status.PAUSED)
        self._generating.admit(self._assign)
        self._scoring.admit(self._assign)
        while (waiting := self._generating.first) and (displaced := self._outranked_by(waiting)):
            self._vacate(displaced)
            self.enqueue(displaced.job)
            self._generating.admit(self._assign)
            self._stats.preemptions += 1

    def _outranked_by(self, job: Job) -> Slot | None:
        rivals = (
            slot for slot in reversed(self.slots) if slot.job.goal and job.request.slot in (None, slot.sequence.id)
        )
        return next((slot for slot in rivals if job.outranks(slot.job)), None)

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
        self._queue_for(slot.job).vacant[slot.sequence.id] = slot.sequence
