"""How the scheduler's own cost grows with the queue, the cache and the length of a conversation.

The engine is replaced by one that answers at once, so all of the time is admitting, planning and committing.
"""

import asyncio
import time
from itertools import pairwise
from random import Random
from statistics import median

from slotwise.slots.policy import Policy
from slotwise.slots.request import Generate, Request, SampledToken
from slotwise.slots.scheduler import Scheduler
from slotwise.slots.step import Limits, SpanResult, StepPlan, StepResult
from slotwise.slots.tokens import TokenCache

RNG = Random(0)
PIECES = [b"x"] * 50_000


class InstantBackend:
    limits = Limits(cells=1 << 20, window=1 << 17, slots=8, lanes=1, sequences=256, batch=1 << 17)

    def __init__(self) -> None:
        self.times: list[float] = []

    def run(self, plan: StepPlan) -> StepResult:
        self.times.append(time.perf_counter())
        return StepResult([SpanResult(samples=[SampledToken(RNG.randrange(len(PIECES)))]) for _ in plan.spans], 0.01)


def request(length: int, max_tokens: int, opening: tuple[int, ...] = ()) -> Request:
    prompt = TokenCache([*opening, *RNG.choices(range(len(PIECES)), k=length)])
    return Request(prompt, Generate(object(), PIECES, frozenset(), max_tokens))


async def measure(waiting: int, cached: int, length: int) -> tuple[float, float]:
    """Microseconds for a step of eight streams, and for a whole one-token request."""
    backend, opening = InstantBackend(), tuple(range(100))
    scheduler = Scheduler(backend, Policy(max_queue=10**6))
    loop = asyncio.create_task(scheduler.run())
    for _ in range(cached):
        await scheduler.finish(request(200, 1, opening))
    alone = []
    for arrival in [request(length, 1, opening) for _ in range(5)]:
        started = time.perf_counter()
        await scheduler.finish(arrival)
        alone.append(time.perf_counter() - started)
    running = [request(length, 1000, opening) for _ in range(8)]
    queued = [request(10, 1) for _ in range(waiting)]
    tasks = [asyncio.create_task(scheduler.finish(each)) for each in running + queued]
    first = len(backend.times)
    await tasks[0]
    times = backend.times[first + 200 : first + 900]
    for task in [*tasks, loop]:
        task.cancel()
    return 1e6 * median(b - a for a, b in pairwise(times)), 1e6 * median(alone)


def main() -> None:
    print(
        "| Waiting | Cached prefixes | Prompt tokens | Step of eight streams | One-token request |\n" + "|---" * 5 + "|"
    )
    for sizes in [(100, 20, 1000), (1000, 20, 1000), (100, 200, 1000), (100, 20, 10_000), (100, 20, 65_000)]:
        step, whole = asyncio.run(measure(*sizes))
        print(f"| {' | '.join(f'{size:,}' for size in sizes)} | {step:.0f} µs | {whole:,.0f} µs |", flush=True)


if __name__ == "__main__":
    main()
