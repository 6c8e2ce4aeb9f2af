"""The cost curve, and the chunks and drafts that are sized from it."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from slotwise.slots.cost import CostCurve, Shape
from slotwise.slots.errors import Overloaded
from slotwise.slots.policy import Drafting, Policy
from tests.fakes import ScriptedSampler, generation

LARGE = {"window": 2048, "cells": 4096, "batch": 512, "outputs": 128}
TEXT = [int(token) for token in np.random.default_rng(0).integers(4, 400, 300)]


def scripted(prompt, reply, **request):
    plain = generation(prompt, len(reply), **request)
    return replace(plain, goal=replace(plain.goal, sampler=ScriptedSampler(reply), pieces=[b"x"] * 1000))


def predicted(curve, rows, context=0):
    return curve.predict(np.array([rows]), np.array([float(rows * context)]), np.array([1]))[0]


def test_the_curve_learns_a_staircase_through_noise_and_keeps_its_shape_when_the_machine_slows():
    def truth(rows, context):
        return {1: 0.010, 2: 0.024, 4: 0.033, 8: 0.040}[rows] + 3e-6 * rows * context

    rng, curve = np.random.default_rng(0), CostCurve()
    for _ in range(600):
        rows, context = int(rng.choice([1, 2, 4, 8])), rng.integers(2000)
        hiccup = 10 if rng.random() < 0.02 else 1
        curve.observe(Shape(rows, rows * context, 1), truth(rows, context) * rng.normal(1, 0.05) * hiccup)
    for rows, context in [(1, 0), (2, 0), (8, 0), (8, 1500)]:
        assert predicted(curve, rows, context) == pytest.approx(truth(rows, context), rel=0.2)
    for _ in range(100):
        curve.observe(Shape(1, 0, 1), 2 * truth(1, 0))
    assert predicted(curve, 8) == pytest.approx(2 * truth(8, 0), rel=0.25)


@pytest.mark.parametrize(("pause", "rows"), [(None, 180), (0.2, 380), (0.03, 40)])
async def test_a_prompt_beside_a_stream_keeps_to_the_pause(rig, pause, rows):
    server = rig(Policy(Drafting(ngrams=False), pause), **LARGE)
    for length in (500, 30, 200, 50, 100, 400, 40) * 3:  # the fake's steps take 10 ms, and 0.5 ms a row
        await server.finish(generation([length % 7] * length, 1, reuse_cache=False))
    assert max(len(plan.spans[0].content) for plan in server.backend.plans if plan.spans) == 500
    del server.backend.plans[:]
    with server.scheduler.submit([generation([9], 2000)]) as stream:
        await anext(stream)
        await server.finish(generation([8] * 1500, 1))
    mixed = [[len(span.content) for span in plan.spans] for plan in server.backend.plans if len(plan.spans) == 2]
    assert sum(prompt for _, prompt in mixed) == 1500
    assert max(map(sum, mixed)) == pytest.approx(rows, rel=0.25)


async def test_on_a_slow_machine_the_default_pause_yields_to_a_useful_chunk_of_prompt(rig):
    server = rig(Policy(Drafting(ngrams=False)), **LARGE)
    server.backend.seconds_for = lambda rows: 0.2 + 0.02 * rows
    with server.scheduler.submit([generation([9], 2000)]) as stream:
        await anext(stream)
        await server.finish(generation([8] * 320, 1))
    assert [len(plan.spans[1].content) for plan in server.backend.plans if len(plan.spans) == 2] == [32] * 10


@pytest.mark.parametrize(("limits", "steps"), [({}, 1), ({"rewinds": False}, 1), ({"batch": 6}, 2)])
async def test_a_forced_opening_shares_the_prompts_step_where_it_fits(rig, limits, steps):
    server = rig(**limits)
    reply, _, usage = await server.finish(generation([1] * 5, 4, opening=(2, 3, 2)))
    assert (reply[:3], usage.prompt_tokens, usage.generated_tokens, usage.drafted_tokens) == ([2, 3, 2], 5, 4, 0)
    assert sum(bool(plan.spans) for plan in server.backend.plans) == steps


async def test_quick_steps_run_several_at_a_time_until_someone_arrives(rig, monkeypatch):
    monkeypatch.setattr("slotwise.slots.batcher.STRIDE", 0.042)
    server = rig(**LARGE)
    await server.finish(generation([1], 41))
    assert [plan.spans[0].repeats for plan in server.backend.plans if plan.spans] == [0] + [3] * 10
    with server.scheduler.submit([generation([2], 100)]) as stream:
        await anext(stream)
        before, usage = server.backend.computed, server.scheduler._slots[0].job.usage
        server.backend.before_compute = lambda plan: stream.close()
        await server.ticks(20)
    assert (server.backend.computed - before, usage.generated_tokens <= 6) == (1, True)


@pytest.mark.parametrize("turns", range(6, 10))
async def test_an_idle_scheduler_waits_for_a_request_whichever_turn_its_preparation_ends_in(rig, monkeypatch, turns):
    monkeypatch.setattr("slotwise.slots.scheduler.GATHER_SECONDS", 60)
    monkeypatch.setattr("slotwise.slots.scheduler._GATHER_TICK", 0)
    server = rig(**LARGE)
    with server.scheduler.expecting():
        first = asyncio.create_task(server.finish(generation([1] * 20, 1)))
        await server.ticks(turns)
    await asyncio.gather(first, server.finish(generation([2] * 20, 1)))
    assert [len(plan.spans) for plan in server.backend.plans if plan.spans] == [2]


async def test_an_idle_scheduler_does_not_wait_out_a_slow_preparation(rig):
    server = rig(**LARGE)
    with server.scheduler.expecting():
        reply, _, _ = await server.finish(generation([1] * 20, 1))
    assert len(reply) == 1


async def test_a_short_prompt_overtakes_a_long_one(rig):
    server = rig(**LARGE | {"batch": 64})
    long = asyncio.create_task(server.finish(generation([8] * 1500, 1)))
    await server.ticks(5)
    await server.finish(generation([9] * 20, 1))
    assert server.backend.computed < 400
    await long


async def test_a_short_prompt_does_not_share_its_step_with_a_full_chunk_of_a_long_one(rig):
    server = rig(**LARGE)
    await asyncio.gather(server.finish(generation([8] * 1500, 1)), server.finish(generation([9] * 20, 1)))
    rows = [sum(len(span.content) for span in plan.spans) for plan in server.backend.plans if plan.spans]
    assert rows == [20, 512, 512, 476]


async def test_copying_is_drafted_and_takes_few_steps(rig):
    server = rig(Policy(), **LARGE)
    tokens, _, usage = await server.finish(scripted(TEXT, TEXT[20:220]))
    assert tokens == TEXT[20:220]
    assert (usage.accepted_drafts > 170, server.scheduler.stats.steps < 30) == (True, True)


@pytest.mark.parametrize("stop", ["<150>", "9><150><15", "50>"])
async def test_no_row_is_drafted_beyond_a_stop_string(rig, stop):
    server = rig(Policy(), **LARGE)
    request = scripted(range(100, 300), list(range(100, 300)))
    pieces = [b"<%d>" % token for token in range(1000)]
    *_, usage = await server.finish(replace(request, goal=replace(request.goal, pieces=pieces, stop=(stop,))))
    assert usage.drafted_tokens == usage.accepted_drafts > 30


async def test_drafts_fade_out_when_they_are_wrong(rig):
    server = rig(Policy(), **LARGE)
    echoes = [token for start in range(0, 290, 3) for token in (*TEXT[start : start + 2], 500 + start)]
    *_, usage = await server.finish(scripted(TEXT, echoes))
    assert usage.drafted_tokens < 15


async def test_drafts_stop_when_rows_are_too_dear(rig):
    server = rig(Policy(), **LARGE)
    server.backend.seconds_for = lambda rows: 0.01 * rows
    *_, usage = await server.finish(scripted(TEXT, TEXT))
    assert usage.drafted_tokens < 100


@pytest.mark.parametrize(("prompt", "reply", "drafts"), [(4, 10, True), (1200, 10, False), (1200, 800, True)])
async def test_a_draft_model_reads_a_long_prompt_only_for_a_long_reply(rig, prompt, reply, drafts):
    server = rig(Policy(Drafting(ngrams=False, model=True)), **LARGE)
    server.scheduler._batcher.drafter.learn_model_cost(0.002)
    *_, usage = await server.finish(scripted([2] * prompt, [1] * reply))  # the fake one always writes 1
    assert (usage.accepted_drafts > 0) == drafts


async def test_earlier_replies_draft_only_for_their_owner(rig):
    server = rig(Policy(), **LARGE)
    drafted = [
        (await server.finish(scripted([i], TEXT, scope=owner)))[2].accepted_drafts for i, owner in enumerate("aba")
    ]
    assert drafted[:2] == [0, 0]
    assert drafted[2] > 200


@pytest.mark.parametrize(
    ("drafting", "lengths"),
    [
        (Drafting(length=5), {5}),
        (Drafting(length=5, ngram_length=7), {7}),
        (Drafting(length=5, minimum=6), set()),
        (Drafting(length=5, ngram_hits=2), set()),
        (Drafting(length=5, ngram_size=64), set()),
    ],
)
async def test_flags_fix_the_drafts(rig, drafting, lengths):
    server = rig(Policy(drafting), **LARGE)
    await server.finish(scripted(TEXT, TEXT[:60]))
    drafts = [len(span.draft) for plan in server.backend.plans for span in plan.spans if span.draft]
    assert set(drafts[:-1]) == lengths


async def test_several_slots_draft_in_one_batch_but_not_where_memory_cannot_rewind(rig):
    for rewinds, most in ((True, 2), (False, 0)):
        server = rig(Policy(), rewinds=rewinds, **LARGE)
        await asyncio.gather(*(server.finish(scripted([i, *TEXT[:50]], TEXT[:50])) for i in range(2)))
        assert max(sum(bool(span.draft) for span in plan.spans) for plan in server.backend.plans) == most


@pytest.mark.parametrize("streams", [2, 4])
async def test_one_disturbed_measurement_does_not_make_streams_avoid_their_size_for_good(rig, streams):
    server = rig(Policy(), **LARGE | {"slots": streams})
    server.backend.seconds_for = seconds = lambda rows: 0.01 + 0.003 * rows
    for rows in (1, 1, 4, 2, 8, 3, 16, 1, 6):
        server.scheduler.curve.observe(Shape(rows, 0, rows), seconds(rows) * (3 if rows == streams else 1))
    server.scheduler.curve.distrust()
    rng = np.random.default_rng(0)
    await asyncio.gather(*(server.finish(scripted([i], rng.integers(4, 9, 200).tolist())) for i in range(streams)))
    steps = [plan.spans for plan in server.backend.plans if plan.spans][100:180]
    assert sum(len(spans) == streams and not any(span.draft for span in spans) for spans in steps) > 70


async def test_priority_orders_the_queue_and_preempts(rig):
    server, order = rig(slots=1), []

    async def client(name, priority):
        await server.finish(generation([priority + 9], 30, priority=priority))
        order.append(name)

    running = asyncio.create_task(client("running", 0))
    await server.ticks(10)
    await asyncio.gather(running, client("last", 5), client("later", 1), client("urgent", -1))
    assert (order, server.scheduler.stats.preemptions) == (["urgent", "running", "later", "last"], 1)


async def test_a_long_wait_outweighs_any_priority(rig, monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: 0.0)
    monkeypatch.setattr("slotwise.slots.job.time", clock)
    server = rig(slots=1)
    with server.scheduler.submit([generation([1], 100, priority=1000)]):
        clock.perf_counter = lambda: 121.0
        await server.finish(generation([2], 1, priority=-1000))
        assert server.scheduler.stats.generated_tokens == 101


async def test_the_queue_is_bounded(rig):
    server = rig(Policy(max_queue=2), slots=1)
    streams = [server.scheduler.submit([generation([i], 5)]) for i in range(3)]
    with pytest.raises(Overloaded):
        server.scheduler.submit([generation([9], 5)])
    streams[2].close()
    assert len((await server.finish(generation([9], 5)))[0]) == 5


async def test_adapters_take_turns(rig):
    server = rig()
    await asyncio.gather(*(server.finish(generation([1] * 9, 40, adapters=(scale,))) for scale in (0.0, 1.0)))
    used = [plan.adapters for plan in server.backend.plans if plan.spans]
    assert (len(used), server.backend.computed) == (80, 2 * 48)
    assert all(len(set(used[start : start + 10])) == 2 for start in range(60))
