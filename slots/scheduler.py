"""The loop: admit, plan, run, commit. The event loop owns all slot state; one thread owns the engine."""

import asyncio
import contextlib
import logging
import threading
import time
from bisect import insort
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from slotwise.slots.admission import Line, Overloaded, Stopped, check
from slotwise.slots.batcher import Batcher, shape_of
from slotwise.slots.cache.pool import Pool
from slotwise.slots.cache.store import Store
from slotwise.slots.cost import CostCurve
from slotwise.slots.job import Job
from slotwise.slots.planner import Planner
from slotwise.slots.policy import Policy
from slotwise.slots.request import Request
from slotwise.slots.slot import KvSequence, Slot
from slotwise.slots.stats import Stats
from slotwise.slots.step import Backend, Span, StepError, StepPlan, StepResult
from slotwise.slots.submission import Submission, usages
from slotwise.slots.transfers import Transfers

log = logging.getLogger("slotwise")

QUIET_SECONDS = 1.0  # without work, after which idle prefixes are copied to the tiers
GATHER_SECONDS = 0.02  # the longest that an idle engine waits for requests that are about to be submitted
_GATHER_TICK = 0.001
_WRITING_TICK = 0.02


class Scheduler:
    def __init__(
        self, backend: Backend, policy: Policy = Policy(), store: Store | None = None, curve: CostCurve | None = None
    ) -> None:
        self.limits = backend.limits
        self.adapters: tuple[float, ...] = ()  # for requests that name none
        self.slots: list[Slot] = []  # the occupied ones, best rank first
        self.latest: dict[int, Job] = {}  # the job that each generating slot has, or had last
        self.stats = Stats()
        self.store = store or Store()
        self.curve = curve or CostCurve()
        self.pool = Pool(self.limits, self.store)
        self.batcher = Batcher(self.pool, policy, self.curve)
        self._wake = asyncio.Event()
        self.transfers = Transfers(self.pool, backend, self._alert)
        self._planner = Planner(self.pool, policy, self.stats)
        self._backend = backend
        self._policy = policy
        # Scoring has lanes of its own, so that it neither waits for a slot nor takes one.
        self._lines = (Line(self.pool.working[: self.limits.slots]), Line(self.pool.working[self.limits.slots :]))
        self._stalled: list[Job] = []  # their readers are behind
        self._streams: set[Submission] = set()
        self._plan = StepPlan([], [])  # the latest
        self._failure: Exception | None = None
        self._expected = 0
        self._worked_at = 0.0

    @property
    def queued(self) -> int:
        return sum(len(line.jobs) for line in self._lines)

    def submit(self, requests: Sequence[Request]) -> Submission:
        """Queue the requests, or raise before queuing any. Read the stream inside a `with` block."""
        if self._failure:
            raise self._failure
        if not self.limits.caches:
            requests = [replace(request, unsplit_from=0) for request in requests]
        if self._policy.deterministic:
            requests = [replace(request, reuse_cache=False, keep=0, checkpoints=()) for request in requests]
        for request in requests:
            check(request, self.limits)
        if len(self._streams) >= self.limits.slots + self._policy.max_queue:
            raise Overloaded(f"the queue is full, with {len(self._streams)} requests running or waiting")
        submission = Submission(len(requests), self._on_stream_change)
        if requests:
            self._streams.add(submission)
        for index, request in enumerate(requests):
            job = Job(request, index, submission, self.limits.window, self.adapters, self.stats)
            self._line_for(job).join(job)
            if (collected := usages.get()) is not None:
                collected.append(job.usage)
        self._alert()
        return submission

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        """Around the preparation of a request. Those that arrive together then start together, and stay in step."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1

    async def finish(self, request: Request) -> None:
        """Run a request for what it leaves in the cache."""
        with self.submit([request]) as submission:
            async for _ in submission:
                pass

    async def drain(self) -> None:
        """Fail whatever is still running, and write the cache to disk. The loop must be running."""
        self._stop("the server is shutting down")
        while self.slots:  # noqa: ASYNC110 (they go within a step)
            await asyncio.sleep(0.01)
        await self.transfers.save_all()

    def _stop(self, reason: str) -> None:
        self._failure = Stopped(reason)
        for submission in list(self._streams):
            submission.fail(self._failure)

    def _alert(self) -> None:
        self._plan.interrupted = True
        self._wake.set()

    def _on_stream_change(self, submission: Submission) -> None:
        if submission.closed or not submission.unfinished:
            self._streams.discard(submission)
        if submission.closed and submission.unfinished:
            for line in self._lines:
                line.drop_cancelled()
        self._alert()

    async def run(self) -> None:
        """Serve until cancelled."""
        with ThreadPoolExecutor(1, "engine") as engine, self.transfers:
            try:
                while True:
                    self._wake.clear()
                    started = time.perf_counter()
                    self._admit()
                    chosen = self.batcher.fill(self._planner.choose_running(self.slots))
                    self.transfers.start_for(self.slots)
                    if chosen or self.pool.operations:
                        await self._step(engine, chosen)
                        self.stats.step_seconds += time.perf_counter() - started
                    else:
                        await self._rest()
                        await self._gather()
            finally:
                self._stop("the engine has stopped")

    async def _step(self, engine: ThreadPoolExecutor, chosen: list[tuple[Slot, Span]]) -> None:
        self._plan = plan = StepPlan(self.pool.operations, [span for _, span in chosen], self.batcher.adapters)
        self.pool.operations = []
        try:
            result = await self._start(engine, plan)
        except StepError as error:
            log.error("a step failed, and with it %d requests: %s", len(chosen), error)
            self.stats.failed_steps += 1
            for slot, _ in chosen:
                self.pool.truncate(slot.sequence, 0)
                slot.job.submission.fail(error)
        else:
            self._measure(chosen, result)
            self._commit(chosen, result)
        self.transfers.settle(plan.operations)
        if chosen:
            self._worked_at = time.perf_counter()

    def _start(self, engine: ThreadPoolExecutor, plan: StepPlan) -> asyncio.Future[StepResult]:
        """Return only once the engine thread has the GIL, or it would wait for every stream's writer."""
        taken = threading.Lock()
        taken.acquire()

        def run() -> StepResult:
            taken.release()
            return self._backend.run(plan)

        result = asyncio.get_running_loop().run_in_executor(engine, run)
        taken.acquire()
        return result

    async def _rest(self) -> None:
        if not (self._policy.archive_when_idle and self.transfers.worth_archiving()):
            await self._wake.wait()
            return
        writing = self.store.writing  # one copy at a time bounds the memory that they take
        until_quiet = self._worked_at + QUIET_SECONDS - time.perf_counter()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(until_quiet, _WRITING_TICK if writing else 0)):
                await self._wake.wait()
        if not (writing or self._wake.is_set()):
            self.transfers.archive_one()

    async def _gather(self) -> None:
        deadline = time.perf_counter() + GATHER_SECONDS
        while self._expected and 0 < self.queued < self.limits.slots and time.perf_counter() < deadline:
            await asyncio.sleep(_GATHER_TICK)
            if not self._expected:
                await asyncio.sleep(0)  # a request is submitted a turn after it is prepared

    def _admit(self) -> None:
        for slot in [slot for slot in self.slots if slot.job.over or slot.job.submission.stalled]:
            self._unseat(slot)
            if not slot.job.over:
                self._stalled.append(slot.job)
        for job in [job for job in self._stalled if job.over or not job.submission.stalled]:
            self._stalled.remove(job)
            self._line_for(job).join(job)
        for line in self._lines:
            line.admit(self._seat)
        generating = self._lines[0]
        while (waiting := generating.first) and (last := self._outranked_by(waiting)):
            self._unseat(last)
            generating.join(last.job)
            generating.admit(self._seat)
            self.stats.preemptions += 1

    def _outranked_by(self, job: Job) -> Slot | None:
        rivals = (
            slot for slot in reversed(self.slots) if slot.job.goal and job.request.slot in (None, slot.sequence.id)
        )
        return next((slot for slot in rivals if job.outranks(slot.job)), None)

    def _line_for(self, job: Job) -> Line:
        return self._lines[job.goal is None]

    def _seat(self, job: Job, sequence: KvSequence) -> None:
        insort(self.slots, Slot(sequence, job), key=lambda slot: slot.job.rank)
        if job.goal:
            job.usage.slot = sequence.id
            self.latest[sequence.id] = job

    def _unseat(self, slot: Slot) -> None:
        if slot.job.over:
            self._planner.release(slot)
        else:
            self._planner.suspend(slot)
        self.batcher.drafter.finish(slot.job)
        self.slots.remove(slot)
        self._line_for(slot.job).vacant[slot.sequence.id] = slot.sequence

    def _measure(self, chosen: list[tuple[Slot, Span]], result: StepResult) -> None:
        if chosen and not any(span.content.media for _, span in chosen):
            self.curve.observe(
                shape_of(chosen, [span.drafted for span in result.spans]), result.seconds / result.decodes
            )
        if result.seconds_a_drafted_token:
            self.batcher.drafter.learn_model_cost(result.seconds_a_drafted_token)
        self.stats.engine_seconds += result.seconds
        self.stats.steps += bool(chosen) * result.decodes
        self.stats.spans += len(chosen) * result.decodes

    def _commit(self, chosen: list[tuple[Slot, Span]], results: StepResult) -> None:
        for (slot, span), result in zip(chosen, results.spans, strict=True):
            job, cache = slot.job, slot.sequence.cache
            cache.extend(span.content)
            if not self.limits.rewinds and len(cache) in job.checkpoints:
                self.pool.remember(slot.sequence)
            job.record(span, result, len(cache))
            caught_up = slot.pending == 0
            if span.extra_cells:
                cache.tokens.extend(sample.token for sample in result.samples[: result.accepted])
                self.pool.truncate(slot.sequence, len(cache))
            self.stats.longest_sequence = max(self.stats.longest_sequence, len(cache))
            if result.error:
                job.submission.fail(result.error)
            elif caught_up:
                self.batcher.drafter.learn(job, span, result)
                job.advance(result.samples)
