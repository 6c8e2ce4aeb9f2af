"""The loop: admit, plan, run, commit. The event loop owns all slot state; one thread owns the engine."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from slotwise.slots.admission import check
from slotwise.slots.totals import Totals
from slotwise.slots.cache.pool import Pool
from slotwise.slots.job import Job
from slotwise.slots.planner import Planner
from slotwise.slots.request import Request
from slotwise.slots.slot import Slot
from slotwise.slots.step import Backend, Span, SpanResult, StepError, StepPlan
from slotwise.slots.stream import Stream
from slotwise.slots.tokens import MEDIA, Media

log = logging.getLogger("slotwise")


class Scheduler:
    def __init__(self, backend: Backend, adapters: tuple[float, ...] = ()) -> None:
        self.limits = backend.limits
        self.pool = Pool(self.limits)
        self.planner = Planner(self.pool)
        self.slots: list[Slot] = []  # the occupied ones, oldest first
        self.totals = Totals()
        self.adapters = adapters  # for requests that name none
        self._backend = backend
        # Scoring has lanes of its own, so that it neither waits for a slot nor takes one.
        self._queues: tuple[deque[Job], deque[Job]] = (deque(), deque())
        self._vacant = (self.pool.working[: self.limits.slots], self.pool.working[self.limits.slots :])
        self._encoder = ThreadPoolExecutor(1, "encoder")
        self._wake = asyncio.Event()
        self._failure: Exception | None = None

    @property
    def queued(self) -> int:
        return sum(not job.over for queue in self._queues for job in queue)

    def submit(self, requests: Sequence[Request]) -> Stream:
        """Queue the requests, or raise before queuing any. Read the stream inside a `with` block."""
        if self._failure:
            raise self._failure
        if not self.limits.caches:
            requests = [replace(request, unsplit_from=0) for request in requests]
        for request in requests:
            check(request, self.limits)
        stream = Stream(len(requests), self._wake.set)
        for index, request in enumerate(requests):
            job = Job(request, index, stream, self.limits.window, self.adapters)
            self._queues[job.goal is None].append(job)
        self._wake.set()
        return stream

    async def run(self) -> None:
        """Serve until cancelled."""
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1, "engine") as engine, self._encoder:
            try:
                while True:
                    self._wake.clear()
                    self._admit()
                    chosen = self.planner.plan(self.slots)
                    self._start_encoding()
                    if not chosen and not self.pool.operations:
                        await self._wake.wait()
                        continue
                    plan = StepPlan(self.pool.operations, [span for _, span in chosen], self.planner.adapters)
                    self.pool.operations = []
                    try:
                        results = await loop.run_in_executor(engine, self._run_step, plan)
                    except StepError as error:
                        self._fail(chosen, error)
                    else:
                        self._commit(chosen, results)
            finally:
                self._failure = StepError("the scheduler has stopped")
                for job in [*(slot.job for slot in self.slots), *self._queues[0], *self._queues[1]]:
                    job.stream.fail(self._failure)

    def _run_step(self, plan: StepPlan) -> list[SpanResult]:
        started = time.perf_counter()
        results = self._backend.run(plan)
        self.totals.engine_seconds += time.perf_counter() - started
        return results

    def _start_encoding(self) -> None:
        for slot in self.slots:
            if (media := slot.next_media) and slot.awaits_encoder and not slot.job.encoding:
                self._encode(slot, media)

    def _encode(self, slot: Slot, media: Media) -> None:
        def done(future: asyncio.Future[object]) -> None:
            slot.job.encoding = False
            if isinstance(error := future.exception(), Exception):
                slot.job.stream.fail(error)
            elif slot.next_media == media:  # it may have been preempted meanwhile
                slot.job.encoded = future.result()
            self._wake.set()

        slot.job.encoding = True
        asyncio.get_running_loop().run_in_executor(self._encoder, self._backend.encode, media).add_done_callback(done)

    def _admit(self) -> None:
        for slot in [slot for slot in self.slots if slot.job.over]:
            self._release(slot)
        for queue, vacant in zip(self._queues, self._vacant, strict=True):
            while queue and (vacant or queue[0].over):
                if not (job := queue.popleft()).over:
                    self.slots.append(Slot(vacant.pop(0), job))

    def _release(self, slot: Slot) -> None:
        self.pool.vacate(slot.sequence, slot.job.request.keep)
        slot.running = False
        self.slots.remove(slot)
        self._vacant[slot.job.goal is None].append(slot.sequence)
        usage, totals = slot.job.usage, self.totals
        if slot.job.prefilled:
            totals.prompt_tokens += usage.prompt_tokens - usage.cached_tokens
            totals.hits["pool"] += usage.cached_tokens
            totals.prompt_seconds += usage.prompt_seconds
            totals.generated_tokens += usage.generated_tokens
            totals.generation_seconds += usage.generation_seconds
            totals.shifts += usage.shifts

    def _commit(self, chosen: list[tuple[Slot, Span]], results: list[SpanResult]) -> None:
        self.totals.steps += bool(chosen)
        self.totals.spans += len(chosen)
        for (slot, span), result in zip(chosen, results, strict=True):
            job, cache = slot.job, slot.sequence.cache
            cache.extend(span.content)
            job.encoded = None
            self.totals.longest_sequence = max(self.totals.longest_sequence, len(cache))
            if not self.limits.rewinds and len(cache) in job.checkpoints:
                self.pool.remember(slot.sequence)
            job.record(result.readings, len(cache))
            if result.error:
                job.stream.fail(result.error)
            elif slot.pending == 0:
                job.advance(result.picks)

    def _fail(self, chosen: list[tuple[Slot, Span]], error: StepError) -> None:
        log.error("a step failed, and with it %d requests: %s", len(chosen), error)
        for slot, _ in chosen:
            self.pool.truncate(slot.sequence, 0)
            slot.job.stream.fail(error)
