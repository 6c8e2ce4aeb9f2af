"""Requests that wait for a slot."""

import heapq
from collections.abc import Callable

from slotwise.slots.job import Job
from slotwise.slots.slot import KvSequence


class WaitQueue:
    """Jobs that wait for one of a set of sequences, best rank first."""

    def __init__(self, sequences: list[KvSequence]) -> None:
        self.vacant = {sequence.id: sequence for sequence in sequences}  # longest vacant first
        self._waiting: list[tuple[float, int, Job]] = []

    @property
    def jobs(self) -> list[Job]:
        return [job for *_, job in self._waiting]

    @property
    def first(self) -> Job | None:
        return self._waiting[0][2] if self._waiting else None

    def join(self, job: Job) -> None:
        heapq.heappush(self._waiting, (job.rank, job.id, job))

    def drop_cancelled(self) -> None:
        """Call this as soon as a waiting job is cancelled: nothing else takes it out."""
        self._waiting = [entry for entry in self._waiting if not entry[2].over]
        heapq.heapify(self._waiting)

    def admit(self, assign: Callable[[Job, KvSequence], None]) -> None:
        skipped = []  # each wants one particular slot, which is taken; those behind it may pass
        while self.vacant and (job := self.first):
            heapq.heappop(self._waiting)
            wanted = next(iter(self.vacant)) if job.request.slot is None else job.request.slot
            if wanted in self.vacant:
                assign(job, self.vacant.pop(wanted))
            else:
                skipped.append(job)
        for job in skipped:
            self.join(job)
