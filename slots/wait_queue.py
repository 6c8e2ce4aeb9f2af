"""Requests that wait for a slot, and whose turn is next."""

import time
from bisect import insort
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

from slotwise.slots.job import Job
from slotwise.slots.slot import KvSequence
from slotwise.slots.submission import Submission

_rank = attrgetter("rank")


@dataclass(slots=True)
class _Group:
    """Waiting jobs of one submission. Only a few have a place in the order; the next few get theirs when those go."""

    entered: list[Job] = field(default_factory=list)  # best rank first
    backlog: deque[Job] = field(default_factory=deque)


class WaitQueue:
    """Jobs that wait for one of a set of sequences. API keys take turns, and one key's jobs go by rank."""

    def __init__(self, sequences: list[KvSequence]) -> None:
        self.vacant = {sequence.id: sequence for sequence in sequences}  # longest vacant first
        self.held_by_owner: Counter[str] = Counter()
        self._few = max(1, len(sequences))
        self._groups: dict[tuple[Submission, int | None], _Group] = {}  # also by the slot that they insist on
        self._served_at: dict[str, float] = {}  # by owner

    def __len__(self) -> int:
        return sum(len(group.entered) + len(group.backlog) for group in self._groups.values())

    @property
    def jobs(self) -> list[Job]:
        return [job for group in self._groups.values() for job in (*group.entered, *group.backlog)]

    @property
    def leaders(self) -> list[Job]:
        """The next job of each submission."""
        return [group.entered[0] for group in self._groups.values()]

    @property
    def first(self) -> Job | None:
        return self._next_of(self.leaders)

    def has_backlog(self, job: Job) -> bool:
        """Whether the job is one of more than fit at once."""
        group = self._groups.get((job.submission, job.request.slot))
        return group is not None and bool(group.backlog)

    def join(self, job: Job) -> None:
        group = self._groups.setdefault((job.submission, job.request.slot), _Group())
        if job.assigned or len(group.entered) < self._few:
            insort(group.entered, job, key=_rank)
        else:
            group.backlog.append(job)

    def drop_cancelled(self) -> None:
        """Call this as soon as a submission is cancelled: nothing else takes its jobs out."""
        self._groups = {key: group for key, group in self._groups.items() if not group.entered[0].over}

    def admit(self, assign: Callable[[Job, KvSequence], None]) -> None:
        while self.vacant:
            usable = {None, *self.vacant}
            job = self._next_of([job for job in self.leaders if job.request.slot in usable])
            if job is None:
                return
            assign(job, self.take(job, next(iter(self.vacant)) if job.request.slot is None else job.request.slot))

    def take(self, job: Job, id: int) -> KvSequence:
        """Let a waiting job out, to a vacant sequence."""
        key, now = (job.submission, job.request.slot), time.perf_counter()
        group = self._groups[key]
        group.entered.remove(job)
        if not group.entered:
            for _ in range(min(self._few, len(group.backlog))):
                group.backlog[0].rank_from(now)
                insort(group.entered, group.backlog.popleft(), key=_rank)
        if not group.entered:
            del self._groups[key]
        job.assigned = True
        self.held_by_owner[job.owner] += 1
        self._served_at[job.owner] = now
        return self.vacant.pop(id)

    def give_back(self, job: Job, sequence: KvSequence) -> None:
        self.held_by_owner[job.owner] -= 1
        self.vacant[sequence.id] = sequence

    def _next_of(self, jobs: list[Job]) -> Job | None:
        best = {job.owner: job for job in sorted(jobs, key=_rank, reverse=True)}.values()
        rivals = [job for job in best if not any(other.outranks(job) for other in best)]
        return min(rivals, key=self._turn, default=None)

    def _turn(self, job: Job) -> tuple[int, float, float]:
        return self.held_by_owner[job.owner], self._served_at.get(job.owner, 0), job.rank
