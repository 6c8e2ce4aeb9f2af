"""Which requests are let in, and in what order they get a slot."""

import heapq
from collections.abc import Callable

from slotwise.slots.job import Job
from slotwise.slots.request import Request
from slotwise.slots.slot import KvSequence
from slotwise.slots.step import Limits
from slotwise.slots.tokens import MEDIA


class Unservable(ValueError):
    """A request that could never be served."""


class PromptTooLong(Unservable):
    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(f"the prompt has {tokens} tokens and the window is {window}")
        self.tokens = tokens
        self.window = window


class Overloaded(Exception):
    """The queue is full."""


class Stopped(Exception):
    """The scheduler takes no more work."""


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


class Line:
    """Jobs that wait for one of a set of sequences, best rank first."""

    def __init__(self, sequences: list[KvSequence]) -> None:
        self.vacant = {sequence.id: sequence for sequence in sequences}  # longest vacant first
        self._waiting: list[tuple[float, int, Job]] = []

    @property
    def jobs(self) -> list[Job]:
        return [job for *_, job in self._waiting if not job.over]

    @property
    def first(self) -> Job | None:
        while self._waiting and self._waiting[0][2].over:
            heapq.heappop(self._waiting)
        return self._waiting[0][2] if self._waiting else None

    def join(self, job: Job) -> None:
        heapq.heappush(self._waiting, (job.rank, job.id, job))

    def drop_cancelled(self) -> None:
        self._waiting = [entry for entry in self._waiting if not entry[2].over]
        heapq.heapify(self._waiting)

    def admit(self, seat: Callable[[Job, KvSequence], None]) -> None:
        particular = []  # they want a slot that is taken, and hold up no one meanwhile
        while self.vacant and (job := self.first):
            heapq.heappop(self._waiting)
            wanted = next(iter(self.vacant)) if job.request.slot is None else job.request.slot
            if wanted in self.vacant:
                seat(job, self.vacant.pop(wanted))
            else:
                particular.append(job)
        for job in particular:
            self.join(job)
