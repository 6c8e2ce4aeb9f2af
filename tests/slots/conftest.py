import asyncio

import pytest

from slotwise.slots.policy import Drafting, Policy
from slotwise.slots.request import PUBLIC, Output, Prefilled
from slotwise.slots.scheduler import Scheduler
from slotwise.slots.status import Status
from tests import fakes

NO_DRAFTS = Policy(Drafting(ngrams=False))


class Rig:
    """A running scheduler on the fake backend, whose invariants are checked at every step."""

    def __init__(self, policy=NO_DRAFTS, store=None, **limits):
        self.backend = fakes.FakeBackend(fakes.limits(**limits))
        self.scheduler = Scheduler(self.backend, policy, store)
        self.backend.before_compute = self._check
        self.task = asyncio.create_task(self.scheduler.run())

    def _check_statuses(self):
        """A job's status says where it is, and whether it holds KV cells."""
        admission = self.scheduler._admission
        slots = {slot.job: slot for slot in admission.slots}
        queued = {*admission._generating.jobs, *admission._scoring.jobs}
        for job in (job for jobs in self.scheduler._jobs.values() for job in jobs if not job.over):
            assert (job in queued) == (job.status is Status.QUEUED)
            assert (job in slots) == (job.status not in (Status.QUEUED, Status.PAUSED))
            assert (job in slots and len(slots[job].sequence.cells) > 0) <= (job.status is Status.RUNNING)

    def _check(self, plan):
        self._check_statuses()
        if self.backend.refuses_imports:
            return
        pool = self.scheduler._pool
        known = {sequence.id: sequence for sequence in pool.sequences()}
        for id, cells in self.backend.sequences.items():
            assert self.backend.visible(id) == (fakes.layout(known[id].cache) if id in known else [])
            owners = {known[owner].scope for cell in cells for owner in cell.owners}
            assert len(owners) <= 1 or (PUBLIC, ()) in owners
        booked = sum(len(span.content) + span.extra_cells for span in plan.spans)
        assert pool.ledger.size - pool.ledger.free == self.backend.used + booked
        held = {
            cell
            for sequence in pool.sequences()
            if sequence.id not in pool.idle
            for cell in self.backend.sequences[sequence.id]
        }
        assert pool.ledger.pinned == len(held) + booked

    async def finish(self, request):
        """(tokens, logprobs, usage) of one request."""
        with self.scheduler.submit([request]) as stream:
            return await self.read(stream)

    @staticmethod
    async def read(stream):
        events = [event async for batch in stream for event in batch]
        tokens = [sample.token for event in events if isinstance(event, Output) for sample in event.samples]
        query_results = [r.values[0] for event in events if isinstance(event, Prefilled) for r in event.query_results]
        return tokens, query_results, events[-1].usage

    @staticmethod
    async def ticks(count):
        for _ in range(count):
            await asyncio.sleep(0)


@pytest.fixture
async def rig(monkeypatch):
    for module in ("scheduler", "transfers", "cache.store"):
        monkeypatch.setattr(f"slotwise.slots.{module}.ThreadPoolExecutor", fakes.InlineExecutor)
    monkeypatch.setattr("slotwise.slots.batcher.STRIDE", 0)  # one decode a step, unless a test says otherwise
    rigs = []

    def start(*arguments, **limits):
        rigs.append(Rig(*arguments, **limits))
        return rigs[-1]

    yield start
    for started in rigs:
        if started.task.done():
            started.task.result()  # a broken invariant surfaces here
        started.task.cancel()
