"""No request, and no API key, keeps the slots or the queue from the others."""

import asyncio
from dataclasses import replace

import pytest

from slotwise.slots.client import Client, serving
from slotwise.slots.errors import Overloaded
from slotwise.slots.request import Finished, LogprobQuery, Request, Score
from slotwise.slots.tokens import TokenCache
from tests import fakes
from tests.slots.conftest import NO_DRAFTS


def submit(server, requests, owner="", client=None):
    with serving(client or Client(owner)):
        return server.scheduler.submit(requests)


def long_replies(count, **request):
    return [fakes.generation([1, 2], 40, seed, **request) for seed in range(count)]


def scorings(count, length=24):
    prompts = [TokenCache([*divmod(number, 3), *[1] * length]) for number in range(count)]
    return [Request(prompt, Score(), [LogprobQuery(length, (0,))], scope=prompt.tokens[0]) for prompt in prompts]


async def steps_until_done(server, stream):
    before = len(server.backend.plans)
    with stream:
        await server.read(stream)
    return len(server.backend.plans) - before


@pytest.mark.parametrize("owner", ["same", "other"])
async def test_many_choices_give_a_slot_to_a_newcomer_and_still_all_finish(rig, owner):
    server = rig(cells=512)
    with submit(server, long_replies(12), "same") as crowd:
        await server.ticks(10)
        assert await steps_until_done(server, submit(server, [fakes.generation([3], 1)], owner)) <= 3
        ends = [event async for events in crowd for event in events if isinstance(event, Finished)]
    assert [end.usage.generated_tokens for end in ends] == [40] * 12


async def test_one_slot_goes_round_between_requests(rig):
    server = rig(slots=1)
    with submit(server, long_replies(50)):
        await server.ticks(10)
        assert await steps_until_done(server, submit(server, [fakes.generation([3], 1)])) <= 2 * 40 + 2


@pytest.mark.parametrize(("owner", "priority", "passes"), [("b", 0, True), ("b", -1000, True), ("a", 0, False)])
async def test_separate_requests_give_way_only_to_another_key(rig, owner, priority, passes):
    server = rig()
    for request in long_replies(8, priority=priority):
        submit(server, [request], "a")
    await server.ticks(10)
    assert (await steps_until_done(server, submit(server, [fakes.generation([3], 1)], owner)) <= 3) == passes


async def test_a_priority_takes_nothing_from_another_key(rig):
    server = rig(slots=1)
    with submit(server, long_replies(1), "a"):
        await server.ticks(10)
        await steps_until_done(server, submit(server, [fakes.generation([3], 1, priority=-1000)], "b"))
    assert server.scheduler.stats.preemptions == 0


@pytest.mark.parametrize("limits", [{"lanes": 4}, {"lanes": 16, "cells": 64, "window": 64}])
async def test_many_prompts_to_score_keep_neither_lanes_nor_cells(rig, limits):
    server = rig(**limits)
    with submit(server, scorings(100)):
        await server.ticks(10)
        assert await steps_until_done(server, submit(server, scorings(1, length=2))) <= 4


async def test_a_prompt_that_fills_the_pool_lends_cells_and_computes_nothing_twice(rig):
    server = rig(cells=1024, window=1024, batch=16)
    with submit(server, [fakes.generation([1] * 1023, 1)]) as long:
        await server.ticks(10)
        assert await steps_until_done(server, submit(server, [fakes.generation([3] * 8, 2)])) <= 4
        await server.read(long)
    assert sum(len(span.content) for plan in server.backend.plans for span in plan.spans) == 1023 + 8 + 1


async def test_a_full_queue_still_takes_another_key_and_the_rest_of_an_admitted_request(rig):
    server, admitted = rig(replace(NO_DRAFTS, max_queue=2), slots=2), Client("a")
    await steps_until_done(server, submit(server, scorings(1), client=admitted))
    for owner, taken in (("a", 4), ("b", 2)):
        for request in long_replies(taken):
            submit(server, [request], owner)
        with pytest.raises(Overloaded):
            submit(server, long_replies(1), owner)
    assert await steps_until_done(server, submit(server, scorings(1), client=admitted)) > 0


async def test_a_costly_sampler_sits_out_only_while_others_run(rig):
    server, (costly, cheap) = rig(), long_replies(2)
    server.backend.reading_seconds = lambda span: 100.0 * (span.sampler is costly.goal.sampler)
    replies = await asyncio.gather(server.finish(costly), server.finish(cheap))
    assert [len(tokens) for tokens, *_ in replies] == [40, 40]
    assert sum(len(plan.spans) == 2 for plan in server.backend.plans) == 1


@pytest.mark.parametrize(("efficient_rows", "rows"), [(0, 64), (16, 16)])
async def test_a_slow_prompt_goes_in_short_steps_where_that_costs_nothing(rig, efficient_rows, rows):
    server = rig(batch=64, efficient_rows=efficient_rows)
    server.backend.seconds_for = lambda rows: 0.1 * rows
    await server.finish(fakes.generation([2], 2))
    await server.finish(fakes.generation([1] * 120, 1))
    assert max(len(span.content) for plan in server.backend.plans for span in plan.spans) == rows
