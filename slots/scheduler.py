"""The loop, and the only way in to the slots. The event loop owns all slot state; one thread owns the engine."""

import asyncio
import contextlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from slotwise.slots.admission import Admission, check
from slotwise.slots.batcher import Batch, Batcher, shape_of
from slotwise.slots.cache.pool import Pool
from slotwise.slots.cache.store import Store
from slotwise.slots.client import current_client
from slotwise.slots.cost import CostCurve
from slotwise.slots.errors import Overloaded, Stopped
from slotwise.slots.info import PoolInfo, SlotInfo
from slotwise.slots.job import Job
from slotwise.slots.planner import Planner
from slotwise.slots.policy import Policy
from slotwise.slots.quarantine import quarantine
from slotwise.slots.request import Request, Scope
from slotwise.slots.stats import Stats
from slotwise.slots.status import Status
from slotwise.slots.step import Backend, NotFinite, State, StepError, StepPlan, StepResult
from slotwise.slots.submission import Submission
from slotwise.slots.tokens import TokenCache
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
        self.stats = Stats()
        self.curve = curve or CostCurve()
        self._backend = backend
        self._policy = policy
        self._store = store or Store()
        self._pool = Pool(self.limits, self._store)
        self._planner = Planner(self._pool, policy, self.stats)
        self._batcher = Batcher(self._pool, policy, self.curve)
        self._admission = Admission(self._pool, self._planner, self._batcher.drafter, self.stats)
        self._transfers = Transfers(self._pool, backend, self._alert)
        self._slots, self._latest = self._admission.slots, self._admission.latest
        self.draft_types = self._batcher.draft_types
        self._jobs: dict[Submission, list[Job]] = {}  # of each submission that is not over
        self._wake = asyncio.Event()
        self._interrupt = threading.Event()
        self._failure: Exception | None = None
        self._expected = 0  # requests that are being prepared
        self._worked_at = 0.0

    @property
    def queued(self) -> int:
        return self._admission.queued

    def submit(self, requests: Sequence[Request]) -> Submission:
        """Queue the requests, or raise before queuing any. Read the submission inside a `with` block."""
        if self._failure:
            raise self._failure
        if not self.limits.caches:
            requests = [replace(request, unsplit_from=0) for request in requests]
        if self._policy.deterministic:
            requests = [replace(request, reuse_cache=False, keep=0, checkpoints=()) for request in requests]
        for request in requests:
            check(request, self.limits)
        client = current_client()
        if not client.admitted and self._is_full_for(client.owner):
            raise Overloaded(f"the queue is full, with {len(self._jobs)} requests running or waiting")
        client.admitted = True
        submission = Submission(len(requests), self._on_change, client.owner, client.stopwatch)
        for index, request in enumerate(requests):
            job = Job(request, index, submission, self.limits.window, self.adapters, self.stats)
            self._jobs.setdefault(submission, []).append(job)
            submission.usages.append(job.usage)
            self._admission.enqueue(job)
        self._alert()
        return submission

    def _is_full_for(self, owner: str) -> bool:
        """A full queue still takes an API key that has less than an equal share of it."""
        capacity = self.limits.slots + self._policy.max_queue
        if len(self._jobs) < capacity:
            return False
        counts = Counter(submission.owner for submission in self._jobs)
        return counts[owner] >= capacity / len({owner, *counts})

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        """Wraps the preparing of a request. An idle engine waits a moment for it, so that a burst starts together."""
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

    def slot_info(self, id: int) -> SlotInfo | None:
        """None if the slot has had no request yet."""
        if (job := self._latest.get(id)) is None:
            return None
        assert job.goal
        info = SlotInfo(job.id, False, job.scope, job.goal, job.usage, job.tokens, len(job.tokens), job.tokens.pos_next)
        if slot := next((slot for slot in self._slots if slot.job is job and slot.sequence.id == id), None):
            cache, shared = slot.sequence.cache, self._pool.ledger.count_shared(slot.sequence.cells)
            return replace(info, busy=True, length=len(cache), pos_next=cache.pos_next, shared=shared)
        return info

    def pool_info(self) -> PoolInfo:
        ledger, scoring = self._pool.ledger, sum(slot.job.goal is None for slot in self._slots)
        return PoolInfo(
            cells=ledger.size,
            free=ledger.free,
            pinned=ledger.pinned,
            idle_sequences=len(self._pool.idle),
            stored_bytes=self._store.sizes(),
            generating=len(self._slots) - scoring,
            scoring=scoring,
            queued=self.queued,
        )

    async def export_prefix(self, tokens: TokenCache, scope: Scope) -> State | None:
        """The engine's state for these tokens, or None if the pool does not hold them all."""
        sequence, length = self._pool.longest_prefix(tokens, scope, len(tokens))
        return await self._transfers.export(sequence, length) if sequence and length == len(tokens) else None

    async def import_prefix(self, tokens: TokenCache, scope: Scope, state: State) -> bool:
        """Put an exported state in the cache. False if there is no room, or the engine refuses it."""
        return bool(await self._transfers.restore(tokens, scope, state))

    def erase_prefix(self, tokens: TokenCache, scope: Scope) -> None:
        """Forget every cached sequence that these tokens begin with, in the pool, in RAM and on disk."""
        self._pool.erase(tokens, scope)

    async def drain(self, reason: str = "the server is shutting down") -> None:
        """Fail whatever is still running, and write the cache to disk. The loop must be running."""
        self._stop(reason)
        while self._slots:  # noqa: ASYNC110 (they go within a step)
            await asyncio.sleep(0.01)
        await self._transfers.save_all()

    async def run(self) -> None:
        """Serve until cancelled."""
        with ThreadPoolExecutor(1, "engine") as engine, self._transfers:
            try:
                while True:
                    started = time.perf_counter()
                    chosen, plan = self._schedule()
                    if plan.spans or plan.operations:
                        result = await self._run_step(engine, plan)
                        self._update(chosen, plan, result)
                        self.stats.step_seconds += time.perf_counter() - started
                    else:
                        await self._rest()
                        await self._gather()
            finally:
                self._stop("the engine has stopped")

    def _schedule(self) -> tuple[Batch, StepPlan]:
        self._wake.clear()
        self._interrupt.clear()
        self._admission.assign_slots()
        running = self._planner.choose_running(self._slots)
        chosen = self._batcher.fill(running)
        self._transfers.start_for(self._slots)
        operations, self._pool.operations = self._pool.operations, []
        spans, room = [span for _, span in chosen], self._pool.make_archive_room()
        return chosen, StepPlan(operations, spans, self._batcher.adapters, self._interrupt, room)

    async def _run_step(self, engine: ThreadPoolExecutor, plan: StepPlan) -> StepResult | StepError:
        try:
            return await self._send_to_engine(engine, plan)
        except StepError as error:
            return error

    def _update(self, chosen: Batch, plan: StepPlan, result: StepResult | StepError) -> None:
        if isinstance(result, StepError):
            log.error("a step failed, and with it %d requests: %s", len(chosen), result)
            self.stats.failed_steps += 1
            for slot, _ in chosen:
                self._pool.truncate(slot.sequence, 0)
                slot.job.submission.fail(result)
        else:
            self._measure(chosen, result)
            self._commit(chosen, result)
            self._batcher.rest_costly(chosen, result)
        self._transfers.settle(plan.operations, result.transferred)
        if isinstance(result, StepResult):
            pairs = zip(chosen, result.spans, strict=True)
            if spoiled := [slot for (slot, _), span in pairs if isinstance(span.error, NotFinite)]:
                quarantine(spoiled, self._slots, self._pool, self._planner)
        if chosen:
            self._worked_at = time.perf_counter()

    def _send_to_engine(self, engine: ThreadPoolExecutor, plan: StepPlan) -> asyncio.Future[StepResult]:
        """Block until the engine thread has started. Otherwise it would wait for the GIL while replies are sent."""
        taken = threading.Lock()
        taken.acquire()

        def run() -> StepResult:
            taken.release()
            return self._backend.run(plan)

        result = asyncio.get_running_loop().run_in_executor(engine, run)
        taken.acquire()
        return result

    async def _rest(self) -> None:
        if not (self._policy.archive_when_idle and self._transfers.worth_archiving()):
            await self._wake.wait()
            return
        writing = self._store.writing  # one copy at a time bounds the memory that they take
        until_quiet = self._worked_at + QUIET_SECONDS - time.perf_counter()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(until_quiet, _WRITING_TICK if writing else 0)):
                await self._wake.wait()
        if not (writing or self._wake.is_set()):
            self._transfers.archive_one()

    async def _gather(self) -> None:
        deadline = time.perf_counter() + GATHER_SECONDS
        while self._expected and 0 < self.queued < self.limits.slots and time.perf_counter() < deadline:
            await asyncio.sleep(_GATHER_TICK)
            if not self._expected:
                await asyncio.sleep(0)  # a request is submitted a turn after it is prepared

    def _measure(self, chosen: Batch, result: StepResult) -> None:
        if chosen and not any(span.content.media for _, span in chosen):
            self.curve.observe(
                shape_of(chosen, [span.drafted for span in result.spans]), result.seconds / result.decodes
            )
        if result.seconds_a_drafted_token:
            self._batcher.drafter.learn_model_cost(result.seconds_a_drafted_token)
        self.stats.engine_seconds += result.seconds
        self.stats.steps += bool(chosen) * result.decodes
        self.stats.spans += len(chosen) * result.decodes

    def _commit(self, chosen: Batch, results: StepResult) -> None:
        for (slot, span), result in zip(chosen, results.spans, strict=True):
            job, cache = slot.job, slot.sequence.cache
            cache.extend(span.content)
            if not self.limits.rewinds and len(cache) in job.checkpoints and not span.extra_cells:
                self._pool.remember(slot.sequence)
            job.record(span, result, len(cache))
            caught_up = slot.pending == 0
            if span.extra_cells:
                cache.tokens.extend(sample.token for sample in result.samples[: result.accepted])
                self._pool.truncate(slot.sequence, len(cache))
            self.stats.longest_sequence = max(self.stats.longest_sequence, len(cache))
            if isinstance(result.error, NotFinite):
                if result.samples and not job.over:  # from earlier rows, and the sampler is past them
                    job.advance(result.samples)
            elif result.error:
                if not self.limits.rewinds:  # its state may be past the tokens that it has
                    self._pool.truncate(slot.sequence, 0)
                job.submission.fail(result.error)
            elif caught_up and not job.over:
                self._batcher.drafter.learn(job, span, result)
                job.advance(result.samples)

    def _on_change(self, submission: Submission) -> None:
        """A submission has finished or been closed, or its reader has caught up."""
        for job in self._jobs.get(submission, ()):
            if submission.closed and not job.over:
                job.move_to(Status.CANCELLED)
            elif job.status is Status.PAUSED:
                self._admission.enqueue(job)
        if submission.closed or not submission.unfinished:
            self._jobs.pop(submission, None)
        if submission.closed:
            self._admission.drop_cancelled()
        self._alert()

    def _stop(self, reason: str) -> None:
        self._failure = Stopped(reason)
        for submission in list(self._jobs):
            submission.fail(self._failure)

    def _alert(self) -> None:
        self._interrupt.set()
        self._wake.set()
