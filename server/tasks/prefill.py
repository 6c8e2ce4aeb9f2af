"""Runs requests that only read the model's output for a prompt, and generate nothing."""

from collections.abc import Sequence

from slotwise.server.runtime import Runtime
from slotwise.slots.request import LogprobResult, Prefilled, Request


async def prefill_all(runtime: Runtime, requests: Sequence[Request]) -> list[Prefilled]:
    """The results and usage of each request. Cancelling this cancels them."""
    with runtime.scheduler.submit(requests) as submission:
        done = [event async for events in submission for event in events if isinstance(event, Prefilled)]
    return sorted(done, key=lambda event: event.index)


async def read_all(runtime: Runtime, requests: Sequence[Request]) -> list[Sequence[LogprobResult]]:
    return [event.query_results for event in await prefill_all(runtime, requests)]
